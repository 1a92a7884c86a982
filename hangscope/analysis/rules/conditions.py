"""Testing a signature's conditions against a fact."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState, Status, ranks_of, where
from hangscope.analysis.rules.patterns import search
from hangscope.analysis.rules.signatures import Conditions, ProcessConditions
from hangscope.logs.lines import EPILOGUE, Line, begins_with_prose


class Match(NamedTuple):
    subjects: Sequence[ProcessState]
    lines: list[Line]  # each phrase's last, but all those of the first phrase
    blamed: frozenset[int]  # by the conditions on other ranks


class LogIndex:
    """Finds phrases in the log, whatever their letter case and spacing."""

    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines
        self._plain = [_plain(line.text) for line in lines]

    def find(self, phrase: str) -> list[int]:
        """Return the indices of the lines that have it."""
        wanted = _plain(phrase)
        return [at for at, text in enumerate(self._plain) if wanted in text]

    def ends_with(self, phrase: str) -> bool:
        """Say whether it is in the last line that the job itself wrote.

        A person's prose may follow.
        """
        places = self.find(phrase)
        if not places:
            return False
        last = max((at for at in places if not self.lines[at].is_prose), default=places[-1])
        later = (
            at for at in range(last + 1, len(self.lines)) if not EPILOGUE.match(self._plain[at])
        )
        following = next(later, None)
        return following is None or begins_with_prose(self.lines[following:])


def match(conditions: Conditions, fact: Fact, launch: Launch, log: LogIndex) -> Match | None:
    """Return what meets the conditions, or None unless they all hold."""
    if not all(_found(p, fact.values.get(name, "")) for name, p in conditions.values.items()):
        return None
    lines = _match_log(conditions, log)
    subjects = None if lines is None else _match_processes(conditions, fact.subjects)
    if lines is None or subjects is None:
        return None
    blamed: frozenset[int] = frozenset()
    for others in conditions.others:
        rest = launch.states_of(launch.ranks.keys() - ranks_of(subjects))
        found = _match_processes(others, rest)
        if found is None or len(found) < others.at_least:
            return None
        if others.blame:
            blamed |= ranks_of(found)
    return Match(subjects, lines, blamed)


def _match_log(conditions: Conditions, log: LogIndex) -> list[Line] | None:
    places = [log.find(phrase) for phrase in conditions.log]
    if not all(places) or (conditions.log_ends and not log.ends_with(conditions.log_ends)):
        return None
    # One log may hold a good run and then a bad one.
    own = [at for at in places[0] if not log.lines[at].is_prose] if places else []
    since = max(own, default=places[0][-1] if places else 0)
    unwanted = (at for phrase in conditions.log_lacks for at in log.find(phrase))
    if any(at >= since and not log.lines[at].is_prose for at in unwanted):
        return None
    quoted = [*places[0], *(found[-1] for found in places[1:])] if places else []
    return [log.lines[at] for at in quoted]


def _match_processes(
    conditions: ProcessConditions, states: Sequence[ProcessState]
) -> Sequence[ProcessState] | None:
    """Return those that meet the conditions, if there are as many as they ask for."""
    asks_of_processes = bool(conditions.patterns() or conditions.version)
    if asks_of_processes:
        states = _meeting(conditions, states)
    # A fact need not have any process.
    has_too_few = len(states) < conditions.at_least and (
        asks_of_processes or conditions.at_least > 1
    )
    has_too_many = conditions.at_most is not None and len(states) > conditions.at_most
    return None if has_too_few or has_too_many else states


def _meeting(conditions: ProcessConditions, states: Sequence[ProcessState]) -> list[ProcessState]:
    found = where(states, partial(_holds_for_equivalents, conditions))
    if conditions.status is not None:
        statuses = [status for status in Status if _found(conditions.status, status)]
        found = [state for state in found if state.status in statuses]
    if conditions.fd or conditions.connection:
        found = [state for state in found if _has_files(conditions, state)]
    return found


def _holds_for_equivalents(conditions: ProcessConditions, state: ProcessState) -> bool:
    library, environment = state.model.library, state.environment()
    return (
        _found(conditions.call, state.lead.doing)
        and _found(conditions.role, state.model.role)
        and _found(conditions.stack, state.lead.site.names)
        and _found(conditions.library, library.vendor if library else "")
        and (not conditions.version or _within(conditions.version, library and library.version))
        and all(_found(p, environment.get(name, "")) for name, p in conditions.environment.items())
    )


def _has_files(conditions: ProcessConditions, state: ProcessState) -> bool:
    files = state.process.files
    remotes = (file.tcp.remote for file in files if file.tcp)
    has_file = _found_in_any(conditions.fd, (file.target for file in files))
    return has_file and _found_in_any(conditions.connection, remotes)


def _found_in_any(pattern: str | None, texts: Iterable[str]) -> bool:
    return not pattern or any(_found(pattern, text) for text in texts)


def _found(pattern: str | None, text: str) -> bool:
    return pattern is None or bool(search(pattern, text))


@lru_cache(maxsize=256)
def _within(specifier: str, version: str | None) -> bool:
    try:
        return SpecifierSet(specifier).contains(Version(version or ""), prereleases=True)
    except InvalidVersion:
        return False


def _plain(text: str) -> str:
    return " ".join(text.lower().split())
