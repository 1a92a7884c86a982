"""Keeps what the collectors have learned of libraries, from one attach to the next.

The entries are never opened here. They go back only to collectors of the user that they came from.
"""

import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import msgspec

from hangscope.model.verbose import Attempt
from hangscope.version import VERSION

SECONDS = 0.5  # the home folder may be on the filesystem that hangs
MAX_BYTES = 48 << 10  # since every node is sent all of them


def load(uid: int) -> dict[str, bytes]:
    """Return the entries for a user's jobs, which are none if the cache cannot be read."""
    found: dict[str, bytes] = {}
    _try_briefly("read", lambda: found.update(_read(uid)))
    return dict(found)


def save(uid: int, news: dict[str, bytes]) -> None:
    """Add what the nodes have learned. The oldest entries make room for it."""
    if news:
        entries = news | {key: value for key, value in load(uid).items() if key not in news}
        _try_briefly("write", lambda: _write(uid, first_that_fit(entries)))


def _try_briefly(verb: str, work: Callable[[], None]) -> None:
    def attempt() -> None:
        with Attempt(f"{verb} the cache of layouts", OSError, ValueError):
            work()

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(SECONDS)


def first_that_fit(entries: dict[str, bytes]) -> dict[str, bytes]:
    kept, room = {}, MAX_BYTES
    for key, value in entries.items():
        room -= len(key) + len(value)
        if room >= 0:
            kept[key] = value
    return kept


def _read(uid: int) -> dict[str, bytes]:
    with _path(uid).open("rb") as file:
        data = file.read(2 * MAX_BYTES)
    install, entries = msgspec.msgpack.decode(data, type=tuple[str, dict[str, bytes]])
    return entries if install == _install() else {}


def _write(uid: int, entries: dict[str, bytes]) -> None:
    path = _path(uid)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(msgspec.msgpack.encode((_install(), entries)))
    os.replace(file.name, path)


def _path(uid: int) -> Path:
    caches = os.getenv("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(caches, "hangscope", f"layouts-{uid}")


def _install() -> str:
    """Name this install, since another may give the same entries another meaning."""
    return f"{VERSION} {__file__} {os.stat(__file__).st_mtime_ns}"
