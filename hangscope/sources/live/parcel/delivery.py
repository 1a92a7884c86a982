"""Sending a parcel to the nodes of one link. receive.sh is the other side."""

import math
import platform
import re
import secrets
import tempfile
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from hangscope.model.verbose import Attempt, log
from hangscope.model.wire import NO_MEMORY, Request
from hangscope.sources.live.parcel import scripts
from hangscope.sources.live.transports.base import Broadcaster, Link, Transport

if TYPE_CHECKING:
    from hangscope.sources.live.parcel.packing import Parcel

READY = "@hangscope-ready"
TOO_SLOW = "sending it took too long"
CHUNK_BYTES = 256 << 10
TICK_SECONDS = 0.02
STRAGGLER_SECONDS = 4
PATIENCE = 4  # how long a node waits for its parcel, as a multiple of the time for a sample
OTHER_CPU = "its CPU is"
_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279, "ppc64le": 360}
_REMEDIES = {
    TOO_SLOW: "Attach again with a longer --deadline, or from a machine that is nearer to the job.",
    OTHER_CPU: "Install hangscope on a machine with the node's CPU, and run it there.",
    NO_MEMORY: "Give the job more memory than it uses, to leave room for the collector.",
    "nowhere to run from": "Give the job a writable /tmp that is not mounted with noexec.",
}
_packing = threading.Lock()


class Sender:
    """Sends the collector that one request needs."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._has_begun = False

    def pack_ahead(self) -> None:
        """Begin to pack, for a node that will probably need it."""

        def pack() -> None:
            with Attempt("pack the collector ahead", Exception):
                _parcel(self._request.light)

        if not self._has_begun:
            self._has_begun = True
            threading.Thread(target=pack, daemon=True).start()

    def delivery_to(self, transport: Transport, hosts: list[str]) -> "Delivery":
        """Pack the parcel, unless this process has done so before."""
        return Delivery(_parcel(self._request.light), self._request, transport, hosts)


class Delivery:
    def __init__(
        self, parcel: "Parcel", request: Request, transport: Transport, hosts: list[str]
    ) -> None:
        self._parcel, self._seconds = parcel, math.ceil(PATIENCE * request.seconds)
        self.share_sent = 0.0
        self._offers: dict[str, tuple[str, str]] = {}
        self._tree = transport if isinstance(transport, Broadcaster) and len(hosts) > 1 else None
        self._folder = f"/tmp/hangscope-{secrets.token_hex(12)}" if self._tree else ""
        self._working_bytes = scripts.PROBE_BYTES if request.light else scripts.CAPTURE_BYTES

    def add_offer(self, host: str, text: str) -> None:
        """Note that a node is ready: whether it has gzip, and its step if it can take a file."""
        decoder, _, step = text.partition(" ")
        self._offers[host] = decoder, step

    def send(
        self, link: Link, still_waiting: Callable[[], list[str]], note_progress: Callable[[], None]
    ) -> bool:
        """Send the parcel once the nodes are ready. Return False if none waits for it any more."""
        everyone = still_waiting()
        link.send(self._script())
        offers = self._await_offers(still_waiting)
        log.debug("%d of %d nodes are ready for the collector", len(offers), len(everyone))
        has_gzip = all(decoder == "gzip" for decoder, _ in offers)
        data = self._parcel.with_gzip if has_gzip else self._parcel.without_gzip
        # On a node that has not made the folder, someone else could have.
        steps = {step for _, step in offers} if len(offers) == len(everyone) else set()
        if len(steps) == 1 and self._broadcast(data, steps.pop(), still_waiting, note_progress):
            self.share_sent = 1.0
            link.send(b"broadcast\n")
            return True
        link.send(b"stream\n")
        for start in range(0, len(data), CHUNK_BYTES):
            if not still_waiting():
                return False
            link.send(data[start : start + CHUNK_BYTES])
            self.share_sent = min(1.0, (start + CHUNK_BYTES) / len(data))
            note_progress()
        return True

    def _await_offers(self, still_waiting: Callable[[], list[str]]) -> list[tuple[str, str]]:
        """Wait until every node is ready, or for a while after the first. Input waits for any."""
        end = math.inf
        while not self._offers.keys() >= set(still_waiting()) and time.monotonic() < end:
            if self._offers:
                end = min(end, time.monotonic() + STRAGGLER_SECONDS)
            time.sleep(TICK_SECONDS)
        return list(self._offers.values())

    def _script(self) -> bytes:
        parcel = self._parcel
        settings = {
            "module": scripts.COLLECTOR,
            "memfd_create": _MEMFD_CREATE.get(platform.machine(), -1),
            "seconds": self._seconds,
            "files": parcel.file_count,
            "preloaded": parcel.preloaded_count,
            "first_kb": parcel.first_bytes >> 10,
            "parcel_kb": len(parcel.without_gzip) >> 10,
            "folder": self._folder,
        }
        # /tmp may lie in memory too.
        held = parcel.memory_bytes + (len(parcel.without_gzip) if self._tree else 0)
        body = scripts.shell_source("receive.sh")
        return scripts.script(settings, held + self._working_bytes, body)

    def _broadcast(
        self,
        data: bytes,
        step: str,
        still_waiting: Callable[[], list[str]],
        note_progress: Callable[[], None],
    ) -> bool:
        if not self._tree or not re.fullmatch(r"[0-9]+\.[0-9]+", step):
            return False

        def is_wanted() -> bool:
            note_progress()
            return bool(still_waiting())

        with Attempt("broadcast the collector", OSError), tempfile.TemporaryFile() as file:
            file.write(data)
            file.flush()
            self._tree.broadcast(file, step, f"{self._folder}/parcel", is_wanted)
            log.debug("broadcast the collector to step %s", step)
            return True
        return False


def remedy_for(failure: str, otherwise: str) -> str:
    """Return what a user can do about a collector that has failed for this reason."""
    remedies = (remedy for start, remedy in _REMEDIES.items() if failure.startswith(start))
    return next(remedies, otherwise)


def is_cured_by_sending(failure: str) -> bool:
    return not failure.startswith((OTHER_CPU, NO_MEMORY))


def _parcel(is_probe: bool) -> "Parcel":
    with _packing:
        return _packed(is_probe)


@cache
def _packed(is_probe: bool) -> "Parcel":
    from hangscope.sources.live.parcel.packing import Parcel  # most captures never need it

    parcel = Parcel(is_probe)
    log.debug("packed the collector into %.1f MB", len(parcel.with_gzip) / 1e6)
    return parcel
