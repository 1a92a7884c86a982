"""Talking to all the nodes at once, each by the first route that works, within one deadline."""

import math
import resource
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import get_args

from hangscope.hosts import fold_hosts
from hangscope.model.capture import Node
from hangscope.model.folding import pack
from hangscope.model.verbose import log
from hangscope.model.wire import FINISH, Daemon, DamagedReportError, RankTraffic, Report, Stage
from hangscope.sources.live.layout_relay import LayoutRelay, Outbox
from hangscope.sources.live.parcel.delivery import READY, TOO_SLOW, Delivery, is_cured_by_sending
from hangscope.sources.live.programs import EXITED, LOGGED_IN, Program, Reader
from hangscope.sources.live.transports.base import (
    EXIT_SECONDS,
    Link,
    Transport,
    UnreachableError,
    failure_of,
)
from hangscope.sources.live.transports.local import Local

MAX_LOGINS_AT_ONCE = 64
TICK_SECONDS = 0.1
BATCH_SECONDS = 1.0
TREE_FROM_NODES = 3  # in a job of so many, the collector is sent by the scheduler if it can

OnProgress = Callable[[str, float, float], None]  # what is going on, how much is done, of how much


@dataclass
class Connection:
    """One attempt to run one program on one link."""

    transport: Transport
    program: Program
    began: float | None = None  # or when its parcel last moved
    delivery: Delivery | None = None
    outbox: Outbox = field(default_factory=Outbox)  # what is to follow the program's input


@dataclass
class Peer:
    host: str
    routes: list[Transport]
    programs: list[Program]
    attempt: Connection | None = None
    logged_in: bool = False
    stage: Stage | None = None
    node: Node | None = None
    packed: bytes = b""  # the node in full, if it came folded
    traffic: list[RankTraffic] = field(default_factory=list)
    daemons: list[Daemon] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # by transport
    collector_failure: str | None = None
    silent: bool = False
    lost_a_report: bool = False  # the collector's latest was damaged on the way
    idle_since: float = 0.0

    @property
    def is_over(self) -> bool:
        return self.stage == "done" or (not self.attempt and not (self.routes and self.programs))

    def forgo_sending(self) -> None:
        self.programs = [program for program in self.programs if not program.sender]


class Fanout:
    """Tries each of `programs` on a node, until one starts.

    A parcel that has not arrived by the time `sending_ends` gives way to the next program."""

    def __init__(
        self,
        routes: Mapping[str, list[Transport]],
        programs: list[Program],
        start_seconds: float,
        sending_ends: float = math.inf,
    ) -> None:
        self.peers = {h: Peer(h, list(route), list(programs)) for h, route in routes.items()}
        for peer in self.peers.values():
            if isinstance(peer.routes[0], Local):
                peer.forgo_sending()
        self._start_seconds, self._sending_ends = start_seconds, sending_ends
        self.relay = LayoutRelay()
        self._changed = threading.Condition()
        self._logins = threading.Semaphore(MAX_LOGINS_AT_ONCE)
        self._links: list[Link] = []
        self._closed = False
        self._reached = {stage: threading.Event() for stage in get_args(Stage)}
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def await_listings(self, end: float, on_progress: OnProgress) -> None:
        def listed(peer: Peer) -> bool:
            return peer.stage not in (None, "started") or peer.is_over

        self._await("Finding the ranks", listed, end, on_progress, self._start_attempts)

    def await_first_samples(self, end: float, on_progress: OnProgress) -> None:
        def sampled(peer: Peer) -> bool:
            return peer.stage == "sampled" or peer.is_over

        self._await("Sampling the nodes", sampled, end, on_progress, self._start_attempts)

    def once_at(self, stage: Stage, work: Callable[[], None]) -> None:
        """Wait until any node reports `stage`, and then do `work`."""
        self._reached[stage].wait()
        if not self._closed:
            work()

    def finish(self, end: float, on_progress: OnProgress) -> None:
        """Tell the nodes to end the window, and wait for their last reports.

        A node that was late for its first sample shares no window with the others, and gets
        none."""
        late = {peer.host for peer in self.peers.values() if peer.stage != "sampled"}
        attempts = (peer.attempt for peer in self.peers.values())
        for outbox in {attempt.outbox for attempt in attempts if attempt}:
            outbox.put(FINISH)

        def done(peer: Peer) -> bool:
            return peer.host in late or peer.stage == "done" or not peer.attempt

        self._await("Sampling again", done, end, on_progress, lambda: None)
        with self._changed:
            self._closed = True
            for peer in self.peers.values():
                if peer.host in late and peer.node:
                    peer.node.window = 0

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for event in self._reached.values():
                event.set()
            closers = [threading.Thread(target=link.close, daemon=True) for link in self._links]
        end = time.monotonic() + EXIT_SECONDS
        for closer in closers:
            closer.start()
        for closer in closers:
            closer.join(max(0, end - time.monotonic()))

    def _await(
        self,
        what: str,
        is_ready: Callable[[Peer], bool],
        end: float,
        on_progress: OnProgress,
        advance: Callable[[], None],
    ) -> None:
        with self._changed:
            while True:
                advance()
                ready = sum(map(is_ready, self.peers.values()))
                on_progress(*self._sending() or (what, ready, len(self.peers)))
                if ready == len(self.peers) or time.monotonic() > end:
                    return
                self._changed.wait(TICK_SECONDS)

    def _sending(self) -> tuple[str, float, float] | None:
        """Return the progress of the parcels that are on their way, if there are any."""
        shares = [
            peer.attempt.delivery.share_sent if peer.attempt.delivery else 0.0
            for peer in self.peers.values()
            if peer.attempt and peer.attempt.program.sender and not peer.stage
        ]
        return ("Sending the collector", sum(shares), len(shares)) if shares else None

    def _start_attempts(self) -> None:
        now = time.monotonic()
        batches: dict[tuple[Transport, int], list[Peer]] = defaultdict(list)
        for peer in self.peers.values():
            if peer.attempt and not peer.stage:
                self._check_time(peer, peer.attempt, now)
            if not peer.attempt and not peer.is_over:
                batches[peer.routes[0], len(peer.programs)].append(peer)
        undecided = any(peer.attempt and not peer.stage for peer in self.peers.values())
        for (transport, _), peers in batches.items():
            if not transport.reaches_many:
                for peer in peers:
                    self._start(transport, [peer])
            # Each step costs the controller, so wait a little for other nodes that need one.
            elif not undecided or now > min(peer.idle_since for peer in peers) + BATCH_SECONDS:
                self._start(transport, peers)

    def _check_time(self, peer: Peer, attempt: Connection, now: float) -> None:
        # Little is lost by giving up on a slow install, since the collector can be sent.
        sender = next((program.sender for program in peer.programs[1:] if program.sender), None)
        patience = self._start_seconds * ((1.5 if sender else 2) if peer.logged_in else 1.2)
        if sender and peer.logged_in and now > (attempt.began or now) + patience / 2:
            sender.pack_ahead()
        if attempt.program.sender and now > self._sending_ends:
            self._give_up(peer, UnreachableError(TOO_SLOW), blames_program=True)
        elif attempt.began and now > attempt.began + patience:
            silence = UnreachableError(f"no answer in {now - attempt.began:.0f} s", silent=True)
            self._give_up(peer, silence)

    def _start(self, transport: Transport, peers: list[Peer]) -> None:
        attempt = Connection(transport, peers[0].programs[0])
        for peer in peers:
            peer.attempt, peer.logged_in = attempt, False
        threading.Thread(target=self._run_attempt, args=(attempt, peers), daemon=True).start()

    def _run_attempt(self, attempt: Connection, peers: list[Peer]) -> None:
        hosts = [peer.host for peer in peers]
        command = attempt.program.command("" if attempt.transport.reaches_many else hosts[0])
        log.debug("%s: trying %s", fold_hosts(hosts), type(attempt.transport).__name__)
        try:
            if attempt.program.sender:
                attempt.delivery = attempt.program.sender.delivery_to(attempt.transport, hosts)
            with self._logins:
                attempt.began = time.monotonic()
                link = attempt.transport.open(hosts, command, self._start_seconds)
            self._listen(attempt, link, peers)
            failure = failure_of(link, self._start_seconds)
        except UnreachableError as error:
            failure = error
        except Exception as error:  # one node must never cost the others
            failure = UnreachableError(f"{type(error).__name__}: {error}")
        attempt.outbox.put(None)
        was_not_packed = bool(attempt.program.sender and not attempt.delivery)
        with self._changed:
            for peer in peers:
                if peer.attempt is attempt and peer.stage != "done" and not self._closed:
                    self._give_up(peer, failure, blames_program=was_not_packed)
            self._changed.notify()

    def _send_input(self, attempt: Connection, link: Link, peers: list[Peer]) -> None:
        def still_waiting() -> list[str]:
            return [] if self._closed else [p.host for p in peers if p.attempt is attempt]

        def note_progress() -> None:
            attempt.began = time.monotonic()

        if attempt.delivery and not attempt.delivery.send(link, still_waiting, note_progress):
            link.close()
            return
        link.send(attempt.program.whole_input(self.relay.layouts))
        while line := attempt.outbox.get():
            link.send(line)

    def _listen(self, attempt: Connection, link: Link, peers: list[Peer]) -> None:
        with self._changed:
            self._links.append(link)
            if self._closed:
                link.close()
        threading.Thread(target=self._send_input, args=(attempt, link, peers), daemon=True).start()
        reader = attempt.program.reader()
        for line in link.lines():
            report = self._report_in(line, reader)
            word, name, rest, *_ = *line.decode(errors="replace").strip().split(" ", 2), "", ""
            peer = self.peers.get(report.node.host if report else name)
            if not peer or not (report or word in (LOGGED_IN, READY, EXITED)):
                continue
            with self._changed:
                if peer.attempt is not attempt or self._closed:
                    continue
                peer.logged_in = True
                if report and report.learning:
                    self.relay.hear(peer.host, report.learning, attempt.outbox)
                elif report:
                    peer.stage, peer.node, peer.traffic = report.stage, report.node, report.traffic
                    peer.lost_a_report = False
                    peer.packed = pack(bytes(report.folded)) if report.folded else b""
                    peer.daemons = report.daemons or peer.daemons
                    self.relay.add(report.layouts)
                    self._reached[report.stage].set()
                    for text in (*report.log, f"reached the stage {report.stage}"):
                        log.debug("%s: %s", peer.host, text)
                elif word == READY and attempt.delivery:
                    attempt.delivery.add_offer(peer.host, rest)
                elif word == EXITED and peer.stage != "done":
                    self._give_up(peer, UnreachableError(rest.rstrip(".") or "it was ended"))
                self._changed.notify()

    def _report_in(self, line: bytes, reader: Reader) -> Report | None:
        """A damaged report does not end the attempt, since the next one replaces it."""
        try:
            return reader.feed(line)
        except DamagedReportError as error:
            if peer := self.peers.get(error.host):
                peer.lost_a_report = True
            return None

    def _give_up(self, peer: Peer, failure: UnreachableError, blames_program: bool = False) -> None:
        log.debug("%s: gave up on this attempt: %s", peer.host, failure)
        peer.attempt, peer.idle_since = None, time.monotonic()
        if peer.stage not in (None, "started"):
            peer.collector_failure, peer.programs = str(failure), []
        elif peer.logged_in or blames_program:
            failed_program = peer.programs.pop(0)
            peer.stage, peer.node = None, None
            if not is_cured_by_sending(str(failure)):
                peer.forgo_sending()
            if peer.programs and peer.programs[0].sender:
                if len(self.peers) >= TREE_FROM_NODES:
                    peer.routes.sort(key=lambda route: not route.reaches_many)
            elif failed_program.sender or not peer.collector_failure:
                peer.collector_failure = str(failure)
        else:
            failed = peer.routes.pop(0)
            peer.failures[failed.name] = str(failure)
            if failure.silent and not failed.reaches_many:
                peer.silent = True
                peer.routes = [route for route in peer.routes if route.reaches_many]


def run_once(
    routes: Mapping[str, list[Transport]], programs: Program | list[Program], seconds: float
) -> list[Peer]:
    """Run a program that answers once on every node. A peer that answered has the stage `done`."""
    fanout = Fanout(routes, programs if isinstance(programs, list) else [programs], seconds / 3)
    try:
        fanout.await_first_samples(time.monotonic() + seconds, lambda *_: None)
    finally:
        fanout.close()
    return list(fanout.peers.values())
