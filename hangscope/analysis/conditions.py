"""Testing a signature's conditions against a fact."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from hangscope.analysis.activity import Member
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.signatures import Conditions
from hangscope.model.loglines import Line

# What a scheduler or launcher adds when it ends a job.
_EPILOGUE = re.compile(
    r"\W*(slurmstepd|srun:|\[?mpiexec@|\[?proxy:|=>> pbs|terminated|killed"
    r"|bad termination|(rank \d+ )?pid \d+ running|exit (code|status)|cleaning up|you can ignore"
    r"|forrtl: error \((69|78)\)"
    r"|\^c|\d{4}-\d\d-\d\dt\S+ error: \*\*\*|```|\W*$)"
)


class Match(NamedTuple):
    subjects: Sequence[Member]
    lines: list[Line]  # each phrase's last, but all those of the first phrase


class LogIndex:
    """Phrases are found whatever their letter case and spacing."""

    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines
        self._plain = [_plain(line.text) for line in lines]

    def find(self, phrase: str) -> list[int]:
        wanted = _plain(phrase)
        return [at for at, text in enumerate(self._plain) if wanted in text]

    def ends_with(self, phrase: str) -> bool:
        own = (text for text in reversed(self._plain) if not _EPILOGUE.match(text))
        return _plain(phrase) in next(own, "")


def match(conditions: Conditions, fact: Fact, log: LogIndex) -> Match | None:
    for name, pattern in conditions.values.items():
        if not re.search(pattern, fact.values.get(name, "")):
            return None
    places = [log.find(phrase) for phrase in conditions.log]
    if not all(places) or (conditions.log_ends and not log.ends_with(conditions.log_ends)):
        return None
    # One log may hold a good run and then a bad one.
    since = places[0][-1] if places else 0
    if any(at >= since for phrase in conditions.log_lacks for at in log.find(phrase)):
        return None
    subjects = fact.subjects
    c = conditions
    if c.call or c.stack or c.fd or c.library or c.version or c.environment:
        subjects = [member for member in subjects if _holds(conditions, member)]
        if not subjects:
            return None
    quoted = [*places[0], *(found[-1] for found in places[1:])] if places else []
    return Match(subjects, [log.lines[at] for at in quoted])


def _holds(conditions: Conditions, member: Member) -> bool:
    library, environment = member.process.library, member.environment()
    return (
        _found(conditions.call, member.lead.doing)
        and _found(conditions.stack, member.lead.site.names)
        and _found(conditions.library, library.vendor if library else "")
        and (not conditions.version or _within(conditions.version, library and library.version))
        and (
            not conditions.fd or any(_found(conditions.fd, f.target) for f in member.process.files)
        )
        and all(_found(p, environment.get(name, "")) for name, p in conditions.environment.items())
    )


@lru_cache(maxsize=1 << 12)
def _found(pattern: str | None, text: str) -> bool:
    return pattern is None or bool(re.search(pattern, text))


@lru_cache(maxsize=256)
def _within(specifier: str, version: str | None) -> bool:
    try:
        return SpecifierSet(specifier).contains(Version(version or ""), prereleases=True)
    except InvalidVersion:
        return False


def _plain(text: str) -> str:
    return " ".join(text.lower().split())
