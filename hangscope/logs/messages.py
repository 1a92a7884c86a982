"""The table of known messages: what runtimes, launchers and schedulers write into a job's log.

Each file in `known/` lists one framework's messages as templates with typed slots. `analyze` reads
the events in them, and `share` publishes nothing of a log but them. See docs/extending.md.
"""

import errno
import os
import re
import signal
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources
from typing import Literal, NamedTuple

import msgspec

from hangscope.model.capture import Event

_SLOT = re.compile(r"\{(?:(\w+)=)?([^{}]*)\}")
_REASONS = {*map(os.strerror, errno.errorcode), *map(signal.strsignal, signal.Signals)}
# What each type of slot matches. sharing/known_text.py says what is published of it.
SLOT_TYPES = {
    "number": r"-?[0-9]{1,15}(?![0-9])",
    "numbers": r"[0-9]{1,15}(?:(?:, ?|[-.:_ ])[0-9]{1,15}){0,4096}",
    "reason": "|".join(map(re.escape, sorted(filter(None, _REASONS), key=len, reverse=True))),
    # The names in c10d's OpType.
    "operation": r"_?(?:ALLREDUCE|ALLGATHER|REDUCE_SCATTER|ALLTOALL|BROADCAST|REDUCE|GATHER|SCATTER"
    r"|SEND|RECV|RECVANYSOURCE|BARRIER|COALESCED|UNKNOWN)"
    r"(?:_(?:BASE|COALESCED|SPARSE|INTO|TENSOR)){0,3}\b",
    "term": r"[A-Za-z_]\w{0,80}",
    "value": r"\S{1,2000}",
    "name": r"[^()\[\]]{0,80}",
    "host": r"[\w:][\w.:-]{0,252}(?<![.:])",
    "path": r"""[^\s"']{1,1000}""",
    "source": r'[^"]{1,1000}',
    "function": r"[\w.<>]{1,200}",
    "exception": r"[\w.]{1,200}(?:Error|Exception|Interrupt|Exit|Iteration|Timeout|Empty)(?=:|$)",
    "text": r".{0,400}?",
}


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    text: str
    # The last three only help to read other messages, and are not recorded themselves.
    event: Event | Literal["recovered", "identity", "detail"] | None = None
    operation: str = ""
    starts_line: bool = False
    heading: str = ""  # names this message, for the lines that follow it
    follows: str = ""  # it counts only in the lines after the message with this heading


class _Framework(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    message: list[_Entry] = []
    plain: list[str] = []  # messages that report no event


class Slot(NamedTuple):
    role: str  # such as `speaker` or `awaited`; empty if analysis has no use for it
    type: str  # a key of SLOT_TYPES, or a choice of fixed words such as `Rank|Ranks`


@dataclass(frozen=True, eq=False)
class Message:
    framework: str
    entry: _Entry

    @cached_property
    def slots(self) -> list[Slot]:
        return [Slot(*found) for found in _SLOT.findall(self.entry.text)]

    @cached_property
    def literals(self) -> list[str]:
        """The fixed text before, between and after the slots."""
        return _SLOT.split(self.entry.text)[::3]

    @cached_property
    def keyword(self) -> str:
        """A word that every instance has. Looking for it is much quicker than matching."""
        return max(" ".join(self.literals).split(), key=len, default="")

    @cached_property
    def phrase(self) -> str:
        """The longest fixed text, which every instance has once its spaces are evened out."""
        return max(map(str.strip, self.literals), key=len)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """It has one group for each slot."""
        groups = [f"({SLOT_TYPES.get(slot.type) or _choice(slot.type)})" for slot in self.slots]
        parts = zip(self.literals, [*groups, ""], strict=True)
        start = r"^\s*" if self.entry.starts_line else ""
        return re.compile(start + "".join(_spaced(fixed) + group for fixed, group in parts))


class Found(NamedTuple):
    """One instance of a message in a line."""

    message: Message
    match: re.Match[str]

    @property
    def values(self) -> dict[str, str]:
        """The text of each slot that has a role."""
        pairs = zip(self.message.slots, self.match.groups(), strict=True)
        return {slot.role: text for slot, text in pairs if slot.role}


@cache
def known_messages() -> list[Message]:
    files = sorted(resources.files(__package__).joinpath("known").iterdir(), key=str)
    tables = (tomllib.loads(f.read_text("utf-8")) for f in files if f.name.endswith(".toml"))
    return [
        Message(framework.name, entry)
        for framework in (msgspec.convert(table, _Framework) for table in tables)
        for entry in (*framework.message, *map(_Entry, framework.plain))
    ]


def find_messages(line: str, among: Iterable[Message], heading: str = "") -> Iterator[Found]:
    """Yield every message in a line. A long line of a runtime is often several of them."""
    for message in among:
        if message.keyword in line and message.entry.follows in ("", heading):
            yield from (Found(message, match) for match in message.pattern.finditer(line))


def _choice(words: str) -> str:
    if "|" not in words:
        raise ValueError(f"{words!r} is no type of slot")
    return "|".join(map(_spaced, sorted(words.split("|"), key=len, reverse=True)))


def _spaced(fixed: str) -> str:
    return r"\s+".join(map(re.escape, fixed.split(" ")))
