"""Turning the known messages in a log's lines into reports of who waited for whom."""

import re
import zlib
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cache
from typing import Any

from msgspec.structs import replace

from hangscope.logs.messages import Found, Message, find_messages, known_messages
from hangscope.model.capture import MAX_RANKS, Report
from hangscope.sources.text.evidence import Evidence
from hangscope.sources.text.records import Origin
from hangscope.sources.text.stream import Stream
from hangscope.sources.text.watchdog_records import is_watchdogs

MAX_QUOTED = 300  # characters of a line
QUOTES_A_KIND = 4
LINES_AFTER_RECOVERY = 30  # a job that prints more than this after a warning has gone on
_STILL_WAITING = ("waiting", "missing")
_COUNTS = ("count", "size", "sequence", "enqueued", "completed", "elements")


class ReportReader:
    """Reads the messages of one file."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._candidates: list[Message] = []
        self._headings: dict[Stream, str] = {}  # of the lists that are open
        self._last: Stream | None = None
        self._warnings: dict[Hashable, Report] = {}  # of waits that may yet end
        self._lines_since_warning = 0
        self._timeouts: dict[Hashable, Hashable] = {}  # the key of each writer's latest
        self._quotes: Counter[Hashable] = Counter()

    @staticmethod
    def may_be_in(block: str) -> bool:
        return any(keyword in block for keyword in _keywords())

    def begin_block(self, text: str) -> None:
        """Choose the messages that the block's lines need to be matched against."""
        evened = " ".join(text.split()) if self._headings or self.may_be_in(text) else ""
        found = [message for message in _messages() if evened and message.phrase in evened]
        has_any = self._headings or any(map(_reports_by_itself, found))
        self._candidates = found if has_any else []

    def count_other_lines(self, count: int) -> None:
        self._lines_since_warning += count

    def read(self, stream: Stream, line: str) -> None:
        if stream.events:
            stream.events = set()
        if not self._candidates:
            return
        stream, line = self._with_label_put_back(stream, line)
        heading = self._headings.pop(stream, "")
        found = sorted(find_messages(line, self._candidates, heading), key=_position)
        found = [f for f in found if not f.message.entry.follows or _is_item(f)]
        self._last = stream
        if not found:
            return
        for entry in (f.message.entry for f in found):
            if entry.heading or entry.follows:
                self._headings[stream] = entry.heading or entry.follows
            stream.events.add(entry.event or "")
        stream.events.discard("detail")
        for message, values in _events(found):
            self._add(stream, message, values, line)

    def finish(self) -> None:
        if self._lines_since_warning > LINES_AFTER_RECOVERY:
            for key in self._warnings:
                self._evidence.reports.pop(key, None)

    def _with_label_put_back(self, stream: Stream, line: str) -> tuple[Stream, str]:
        """Return the stream and the text that a line really has."""
        # An item of an unlabelled list, such as Horovod's `5: [...]`, looks like srun's label.
        last = self._last
        if last in self._headings and last and not last.origin.ranks and stream.origin.ranks:
            whole = f"{stream.origin.ranks[0]}: {line}"
            found = find_messages(whole, self._candidates, self._headings[last])
            if any(f.message.entry.follows and _is_item(f) for f in found):
                return last, whole
        return stream, line

    def _add(self, stream: Stream, message: Message, values: dict[str, str], line: str) -> None:
        entry, evidence = message.entry, self._evidence
        key: Hashable
        if entry.event == "recovered":
            for key in [k for k, r in self._warnings.items() if r.operation == entry.operation]:
                del self._warnings[key]
                evidence.reports.pop(key, None)
            return
        if entry.event == "identity":
            if (rank := _rank(values["speaker"])) is not None:
                evidence.ranks_by_pid[values["host"], int(values["pid"])] = rank
                # Ray leaves the address out of the prefixes of its head node.
                evidence.ranks_by_pid.setdefault(("", int(values["pid"])), rank)
            return
        report = _report(message, values)
        # What a rank says of another belongs to no prefix.
        origin = Origin() if "peer" in values else stream.origin
        writer = (origin, report.member)
        stream.has_timed_out |= report.event == "waited" and is_watchdogs(report)
        if report.event == "progress" and "origin" not in values:
            self._name_group_of_timeout(writer, report)
        key = (
            *writer,
            report.speaker,
            report.event,
            report.operation,
            report.group,
            report.awaited,
        )
        if report.event == "waited" and report.member is not None and report.sequence:
            key = self._timeouts[writer] = (*writer, report.operation, report.sequence)
            if key in evidence.reports:
                return  # the exception that ends the process repeats the line
        kind = (report.framework, report.event, report.operation, report.enqueued, report.awaited)
        self._quotes[kind] += key not in evidence.reports and len(self._quotes) < 1000
        if 0 < self._quotes[kind] <= QUOTES_A_KIND:
            report = replace(report, text=_quote(line, message))
        evidence.add_report(key, origin, report)
        if report.event in _STILL_WAITING:
            self._warnings[key], self._lines_since_warning = report, 0
        elif self._lines_since_warning <= LINES_AFTER_RECOVERY and report.event != "folded":
            self._lines_since_warning = -MAX_RANKS  # the wait ended in a failure

    def _name_group_of_timeout(self, writer: Hashable, progress: Report) -> None:
        """Give a timeout its process group."""
        # The watchdog names the group only in the line after a timeout.
        key = self._timeouts.get(writer)
        origin, timeout = self._evidence.reports.get(key, (None, None))
        if origin and timeout and timeout.group is None:
            named = replace(timeout, group=progress.group, description=progress.description)
            self._evidence.add_report(key, origin, named)


@cache
def _messages() -> list[Message]:
    return [message for message in known_messages() if message.entry.event]


@cache
def _keywords() -> set[str]:
    """Return the words of which a line must have one to report anything."""
    return {message.keyword for message in _messages() if _reports_by_itself(message)}


def _reports_by_itself(message: Message) -> bool:
    entry = message.entry
    return not entry.follows and (entry.event != "detail" or bool(entry.heading))


def _position(found: Found) -> int:
    return found.match.start()


def _is_item(found: Found) -> bool:
    """Whether a line is an item of a list, and does not only begin with a number."""
    return found.match.end() == len(found.match.string) or bool(found.message.literals[-1])


def _events(found: list[Found]) -> Iterator[tuple[Message, dict[str, str]]]:
    """Yield each event of a line with its values, and those of the details that follow it."""
    events: list[tuple[Message, dict[str, str]]] = []
    leading: dict[str, str] = {}
    for instance in found:
        if instance.message.entry.event != "detail":
            events.append((instance.message, leading | instance.values))
        else:
            values = events[-1][1] if events else leading
            values.update(instance.values | values)
    return iter(events)


def _report(message: Message, values: dict[str, str]) -> Report:
    fields: dict[str, Any] = {name: int(values[name]) for name in _COUNTS if name in values}
    fields |= {name: _rank(values[name]) for name in ("speaker", "member") if name in values}
    if "peer" in values:
        fields["member"] = _rank(values["peer"])
    if group := values.get("group"):
        is_number = re.fullmatch("[0-9]{1,9}", group)
        fields["group"] = int(group) if is_number else zlib.crc32(group.encode())
    operation = values.get("operation", message.entry.operation)
    if elements := fields.get("elements"):
        # A gather or a scatter gives away the size of its group.
        few, many = sorted((elements, int(values.get("results", 0))))
        if few > 0 and re.search("ALLGATHER_BASE|REDUCE_SCATTER_BASE", operation):
            fields["size"] = many // few
    awaited = (_rank(number) for number in re.findall("[0-9]+", values.get("awaited", "")))
    return Report(
        message.framework,
        message.entry.event,  # type: ignore[arg-type]  # the helping events were handled before
        awaited=tuple(rank for rank in awaited if rank is not None),
        operation=operation,
        description=values.get("description", ""),
        shape=",".join(re.findall("[0-9]+", values.get("shape", ""))),
        dtype=values.get("dtype", ""),
        **fields,
    )


def _rank(number: str) -> int | None:
    return int(number) if 0 <= int(number) < MAX_RANKS else None


def _quote(line: str, message: Message) -> str:
    """Return the line from its message on, without the time and source file before that."""
    found = message.pattern.search(line)
    return line[found.start() if found else 0 :][:MAX_QUOTED]
