"""Ranks that have parted ways at a nonblocking or persistent collective."""

from collections import defaultdict

from hangscope.analysis.facts.deadlocks import blame_minority
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex, ranks_in
from hangscope.analysis.job.library_state import library_of
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import at, listed, name_ranks, ranks_are, whereabouts
from hangscope.analysis.runtimes.messaging.blame import blame_side_left_behind
from hangscope.analysis.runtimes.messaging.collective_waits import CollectiveWaits
from hangscope.analysis.runtimes.messaging.libraries import Libraries, never_starts_requests
from hangscope.analysis.runtimes.messaging.participation import called_instead
from hangscope.analysis.runtimes.messaging.started_waits import (
    Started,
    StartedWaits,
    pending_collective,
    started_count,
)
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.model.calls import meaning_of
from hangscope.model.ranksets import unfold


def started_fact(
    analysis: WaitAnalysis, started: StartedWaits, libraries: Libraries, core: set[Vertex]
) -> Fact | None:
    """For a deadlock in which some ranks wait for such a collective, and the rest of it does not
    wait for messages."""
    keys = [key for key in started.waiters if key.point in core]
    if not keys:
        return None
    key = min(keys, key=lambda key: (key.sequence or 0, -len(started.waiters[key]), key.text))
    if circle := started.circular.get(key):
        return _circular_fact(analysis, started, key, circle)
    awaited = analysis.states_in(ranks_in(analysis.graph.targets(key.point)) & core)
    inside = ranks_of(
        waiter.state
        for other in started.waiters
        if other.may_be(key)
        for waiter in started.waiters[other]
    )
    have_gone_on = all(
        _is_past_messages(state) or libraries.is_ahead_in_exchange(state, inside)
        for state in awaited
    )
    if not awaited or not have_gone_on:
        return None
    parting = _Parting(analysis, started, libraries, core, key, awaited)
    if started.behind[key]:
        return parting.not_started(keys)
    return parting.not_active() or parting.different()


def rival_fact(
    analysis: WaitAnalysis, started: StartedWaits, libraries: Libraries, core: set[Vertex]
) -> Fact | None:
    """Two members wait for different collectives of one number. That is a fault for certain, so
    whatever the other members have gone on to wait for only follows from it."""
    for key in started.waiters:
        if key.point in core and key.sequence and not started.behind[key]:
            same_number = (other for other in started.waiters if other[2:] == key[2:])
            if not all(map(key.may_be, same_number)):
                awaited = analysis.states_in(ranks_in(analysis.graph.targets(key.point)) & core)
                return _Parting(analysis, started, libraries, core, key, awaited).different()
    return None


def _circular_fact(
    analysis: WaitAnalysis, started: StartedWaits, key: Started, circle: frozenset[int]
) -> Fact:
    subjects = [waiter.state for waiter in started.waiters[key]]
    evidence = whereabouts(subjects)
    evidence.append(f"inside {key.name}, {name_ranks(circle)} wait for each other's data")
    values = {"differ_in": "circle", "call": key.point.label}
    waiters = ranks_of(subjects)
    return Fact(
        "collectives", subjects, circle, evidence, values, waiters=waiters, confidence="medium"
    )


def form_fact(
    analysis: WaitAnalysis,
    collectives: CollectiveWaits,
    started: StartedWaits,
    libraries: Libraries,
    core: set[Vertex],
) -> Fact | None:
    """Some members made a collective in its blocking form, and the rest in its nonblocking one.
    Either side may have completed its call and gone on to wait for anything."""
    waits: list[tuple[str | None, str | None, Vertex]]
    waits = [(key.name, key.members, key.point) for key in collectives.waiters]
    waits += [
        (meaning_of(key.name).blocking_form, key.members, key.point) for key in started.waiters
    ]
    for name, members, point in waits:
        other = meaning_of(name).nonblocking_form
        if not name or not other or not members or point not in core:
            continue
        ranks = unfold(members)
        blocking = libraries.that_called(name, ranks)
        nonblocking = libraries.that_called(other, ranks)
        never = libraries.that_never_called(name, ranks)
        is_split = blocking and never and blocking | never == ranks
        if is_split and never <= nonblocking and _lags(libraries, blocking, never):
            evidence = [
                f"{name_ranks(blocking)} called {name}, and {name_ranks(never)} only {other}"
            ]
            subjects = analysis.states_in(core)
            values = {"differ_in": "call", "calls": f"{name} and {other}"}
            fact = Fact(
                "collectives", subjects, frozenset(), whereabouts(subjects) + evidence, values
            )
            fact.waiters = core
            return blame_minority(fact, [blocking, never])
    return None


def _lags(libraries: Libraries, ours: frozenset[int], theirs: frozenset[int]) -> bool:
    """Whether all of ours have started fewer nonblocking collectives on the world."""

    def total(rank: int) -> int:
        return sum(entry.started for entry in libraries.of(rank).collective_counts[:1])

    return max(map(total, ours)) < max(map(total, theirs))


def _is_past_messages(state: ProcessState) -> bool:
    is_polling = state.status == Status.POLLING
    return state.lead.meaning.is_collective or is_polling or bool(pending_collective(state))


class _Parting:
    def __init__(
        self,
        analysis: WaitAnalysis,
        started: StartedWaits,
        libraries: Libraries,
        core: set[Vertex],
        key: Started,
        awaited: list[ProcessState],
    ) -> None:
        self._analysis, self._started, self._libraries = analysis, started, libraries
        self._core, self._key, self._awaited = core, key, awaited
        self._members = unfold(key.members)
        self._first = started.waiters[key][0]
        self._inside = self._ranks_at(key)

    def not_started(self, keys: list[Started]) -> Fact:
        """Some members have started fewer collectives than the rest."""
        key, behind = self._key, self._started.behind[self._key]
        elsewhere = [other for other in keys if other[2:4] != key[2:4]]
        leads = [state.lead for state in self._awaited]
        have_passed = self._members - behind - self._inside
        if elsewhere:
            groups = {unfold(other.members) for other in keys}
            is_cycle = len(groups) > 1 and not any(a < b for a in groups for b in groups)
            difference = "order" if is_cycle else "communicator"
        elif self._lags_on_a_twin(behind):
            difference = "communicator"
        elif any(lead.meaning.nonblocking_form == key.point.label for lead in leads):
            difference = "call"
        elif all(lead.meaning.leaving for lead in leads):
            others = called_instead(self._libraries, behind, self._inside)
            difference = "call" if others and not have_passed else "shutdown"
            if difference == "call":
                return self._blaming([behind, self._inside], "call", other_call=others)
        elif have_passed or any(lead.status == Status.POLLING for lead in leads):
            difference = "absence"
        else:
            difference = "call"
        fact = self._blaming([behind, self._members - behind], difference)
        lag = f"by the library's count, {name_ranks(behind)} did not start {key.point.label}"
        fact.evidence.append(lag)
        if difference == "order":
            fact.culprits, fact.majority = ranks_in(self._core), None
        return fact

    def not_active(self) -> Fact | None:
        """A member has made a persistent collective, and has not started it."""
        owners = [state for state in self._awaited if self._has_not_started_it(state)]
        if not owners:
            return None
        fact = self._fact("", ranks_of(owners))
        fact.kind = "messages"
        fact.values = {"pattern": "unstarted", "request": self._key.name or "a collective"}
        fact.values["waiters"] = name_ranks(self._inside)
        return fact

    def different(self) -> Fact:
        """All have started a collective with this number, and it is not the same one."""
        key = self._key
        sides: dict[str, frozenset[int]] = defaultdict(frozenset)
        rivals = [other for other in self._started.waiters if other[2:] == key[2:]]
        for other in rivals:
            sides[other.text] |= self._ranks_at(other)
        names, roots = ({getattr(o, f) for o in rivals} - {None} for f in ("name", "root"))
        finished = self._members.difference(*sides.values())
        instead = called_instead(self._libraries, finished, self._inside)
        is_only_ours = bool(finished) and finished == self._libraries.that_never_called(
            key.name or "", finished
        )
        is_other_call = len(names) > 1 or instead or is_only_ours
        difference = "call" if is_other_call else "root" if len(roots) > 1 else ""
        if len(sides) > 1:
            return self._blaming_a_rival(rivals, finished, difference or "arguments")
        theirs = instead or ("another collective" if is_only_ours else "")
        calls = listed([*sides, *filter(None, [theirs])], " and ")
        fact = self._blaming([*sides.values(), finished], difference or "arguments", calls=calls)
        if not difference:
            fact.confidence = "medium"
            fact.culprits = ranks_of(self._awaited)
        return fact

    def _blaming_a_rival(
        self, rivals: list[Started], finished: frozenset[int], difference: str
    ) -> Fact:
        """Each of `finished` made one of the rivals. What it has ever called may tell which."""
        keys = list({key.text: key for key in rivals}.values())
        sides = [self._ranks_at(key) | self._that_made(key, keys, finished) for key in keys]
        calls = listed((key.text for key in keys), " and ")
        fact = self._blaming(sides, difference, calls=calls)
        awaits = [self._started.awaited_in(key) for key in keys]
        blame_side_left_behind(fact, sides, awaits, finished)
        if difference == "arguments":
            fact.confidence = "medium"
        return fact

    def _that_made(
        self, key: Started, keys: list[Started], ranks: frozenset[int]
    ) -> frozenset[int]:
        for other in keys:
            if other is not key:
                ranks = self._libraries.that_never_called(other.name or "", ranks)
        return self._libraries.that_called(key.name or "", ranks)

    def _lags_on_a_twin(self, behind: frozenset[int]) -> bool:
        """Whether those that started it are behind in their turn, on a communicator of the same
        members."""
        ours, theirs = self._first.state, self._analysis.launch.ranks.get(min(behind))
        if not theirs:
            return False
        for entry in library_of(ours).collective_counts:
            group = ours.communicator(entry.communicator)
            count = started_count(theirs, (group.members, group.context))
            # The MPICH family also counts the blocking neighbourhood collective that a rank is in.
            if count and theirs.lead.meaning.among_neighbours and theirs.lead.group == group:
                count -= 1
            if group.members == self._key.members and count and count > entry.started:
                return True
        return False

    def _has_not_started_it(self, state: ProcessState) -> bool:
        library = library_of(state)
        keys = (self._started.key_of(state, operation) for operation in library.unstarted)
        if any(found and found[2:4] == self._key[2:4] for found in keys):
            return True
        is_persistent = (self._key.name or "").endswith("_init")
        return is_persistent and never_starts_requests(state)

    def _ranks_at(self, key: Started) -> frozenset[int]:
        twins = [other for other in self._started.waiters if other[2:] == key[2:]]
        waiters = (w for twin in twins if twin.may_be(key) for w in self._started.waiters[twin])
        return ranks_of(waiter.state for waiter in waiters)

    def _blaming(
        self, sides: list[frozenset[int]], difference: str, other_call: str = "", calls: str = ""
    ) -> Fact:
        fact = self._fact(difference, frozenset(), other_call)
        fact.values["calls"] = calls or fact.values["calls"]
        return blame_minority(fact, [side for side in sides if side])

    def _fact(self, difference: str, culprits: frozenset[int], other_call: str = "") -> Fact:
        key, thread, awaited = self._key, self._first.thread, self._awaited
        collectives = (pending_collective(state) for state in awaited)
        theirs = [(c and c.name) or s.lead.doing for c, s in zip(collectives, awaited, strict=True)]
        values = {
            "differ_in": difference,
            "call": key.point.label,
            "location": place(thread.site.location),
            "calls": listed([key.text, *([other_call] if other_call else theirs)], " and "),
            "leavers": ranks_are(ranks_of(awaited)),
            "waiters": name_ranks(self._inside),
            "request": key.point.label,
        }
        evidence = [f"{ranks_are(self._inside)} waiting for {key.text}{at(thread)}"]
        subjects = self._analysis.states_in(self._core)
        evidence += whereabouts(awaited)
        return Fact("collectives", subjects, culprits, evidence, values, waiters=self._core)
