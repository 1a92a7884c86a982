"""The facts of a job that runs: who is slow, what hinders it, and whether it gets anywhere."""

import os
from collections import defaultdict
from collections.abc import Iterator

from hangscope.analysis.diagnosis import Listing, QuotedLine, RankValue, VariableSummary
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.wording import (
    MAX_LISTED,
    Whereabouts,
    duration_text,
    listed,
    name_ranks,
)
from hangscope.analysis.pace.hindrances import Hindrance, hindrances
from hangscope.analysis.pace.idle_cpus import idle_cpu_facts
from hangscope.analysis.pace.livelock import livelock_of, standing_out
from hangscope.analysis.pace.places import (
    difference_of,
    distinguishing_activity,
    frame_text,
    main_wait,
)
from hangscope.analysis.pace.profiles import RankProfile, mean_share, percent, profiles_of, ranks_in
from hangscope.analysis.pace.readings import Movements, is_real, number_in
from hangscope.analysis.pace.slow_ranks import Imbalance, imbalance_of, is_linked
from hangscope.analysis.program.rank_patterns import follows_rank
from hangscope.analysis.program.variables import Variable, short_value
from hangscope.model.capture import Frame
from hangscope.model.ranksets import fold

MAX_VARIABLES = 3
_DOING = {
    "computing": "computing",
    "sleeping": "asleep",
    "io": "on I/O",
    "paging": "on page faults",
    "blocked": "blocked",
}
_ROUGH = "without perf events, a running rank was taken to be in the call that it made last"


class Pace:
    """The facts, and the source and variables that a report shows with the first of them."""

    def __init__(self, movements: Movements) -> None:
        self._movements, self._launch = movements, movements.program.launch
        self.variables: list[VariableSummary] = []
        self.source: list[Listing] = []
        self._profiles = profiles_of(self._launch)
        hindered = hindrances(self._launch, self._profiles)
        self.facts = list(self._livelock())
        if not self.facts and (found := imbalance_of(self._launch, self._profiles, hindered)):
            self.facts.append(self._slow_ranks(found))
        self.facts += [*_hindrance_facts(hindered), *idle_cpu_facts(self._launch.capture)]

    def _livelock(self) -> Iterator[Fact]:
        movements = self._movements
        found = livelock_of(movements, self._profiles)
        if not found and movements.earlier:
            # It may have begun since the earlier capture, which only its step can show.
            movements = Movements(movements.program)
            found = livelock_of(movements, self._profiles)
            found = found if found and found.stuck_sum else None
        if not found:
            return
        loop, still = found.loop, listed(f"{n} = {short_value(v)}" for n, v in found.values.items())
        apart = duration_text(max(1, round(found.seconds)))
        evidence = [f"its exit test had {still} in two readings {apart} apart"]
        values = {"reason": "livelock", "loop_location": loop.place, "what": still}
        if found.stuck_sum:
            total, step, value = found.stuck_sum
            evidence.append(f"the loop adds {step} to {total}, and {step} is {short_value(value)}")
            values |= {"variable": total, "step": step, "what": short_value(found.values[total])}
            values["reason"] = "zero-step" if found.is_whole_test else "zero-step-with-exit"
        variable, culprits = standing_out(movements, found) or (None, frozenset[int]())
        if variable:
            self.variables = [_summary(variable, culprits)]
            evidence.append(_difference_text(variable, culprits))
        self._quote(loop.frame, frozenset(), loop.block.tests)
        subjects = self._launch.states_of(culprits) or self._launch.representatives
        yield Fact("pace", subjects, culprits, evidence, values, victims=frozenset())

    def _slow_ranks(self, imbalance: Imbalance) -> Fact:
        slow, waiting, hindrance = imbalance
        culprits, is_one = ranks_in(slow), len(slow) == 1
        who, size = name_ranks(culprits), self._launch.size
        waiters = f"{len(waiting)} of {size} ranks" if size > 2 else name_ranks(ranks_in(waiting))
        values = {"reason": "slow", "waiters": waiters, "share": percent(imbalance.excess)}
        evidence: list[str] = []
        if hindrance:
            values |= {"because": "hindered", "what": hindrance.what}
            evidence += hindrance.evidence
        else:
            values["because"] = activity = distinguishing_activity(slow, waiting)
            if found := difference_of(slow, waiting):
                values["location"] = frame_text(found.frame).rpartition(", ")[2]
                evidence.append(
                    f"{who} {'spends' if is_one else 'spend'} {percent(found.slow)} "
                    f"{_DOING[activity]} in {frame_text(found.frame)}; "
                    f"{'the others' if size > 2 else waiters} {percent(found.others)}"
                )
                self._quote(found.frame, culprits, (found.frame.line or 0,))
            else:
                values["location"] = "its own code"
            differing = self._variables_that_differ(culprits)
            self.variables = [_summary(variable, culprits) for variable in differing]
            evidence += [_difference_text(variable, culprits) for variable in differing]
            is_same_work = activity == "computing" and not differing
            if self._are_whole_nodes(slow) and is_same_work and found and found.others:
                values["because"] = "node"
                evidence.append("every rank there is slow, and no rank of another node is")
        evidence += _cost_of(imbalance, who, waiters)
        is_rough = any(each.profile.is_rough for each in (*slow, *waiting))
        evidence += [_ROUGH] if is_rough else []
        is_sure = is_linked(slow, waiting) and not is_rough and len(self._profiles) == size
        states = [each.state for each in slow]
        fact = Fact("pace", states, culprits, evidence, values, victims=ranks_in(waiting))
        fact.confidence = "high" if is_sure else "medium"
        return fact

    def _variables_that_differ(self, culprits: frozenset[int]) -> list[Variable]:
        """Return the whole numbers that hold still, and are larger on every slow rank."""
        found = []
        for variable in self._movements.still_variables():
            if any(map(is_real, variable.counts)):
                continue
            least = min(map(number_in, variable.values_on(culprits)))
            is_larger = all(
                least > 1.2 * number_in(v) >= 0 for v in variable.values_beside(culprits)
            )
            if is_larger and not follows_rank(variable, self._launch.size, False):
                found.append(variable)
        return found[:MAX_VARIABLES]

    def _are_whole_nodes(self, slow: list[RankProfile]) -> bool:
        hosts = {each.state.node.host for each in slow}
        there = sum(each.state.node.host in hosts for each in self._profiles)
        return there == len(slow) > len(hosts)

    def _quote(self, frame: Frame, ranks: frozenset[int], numbers: tuple[int, ...]) -> None:
        """Quote some lines near a frame's, from any excerpts that hold them."""
        file = frame.file or ""
        text = {
            number: line
            for node in self._launch.nodes
            for excerpt in node.excerpts
            if excerpt.file == file and not excerpt.is_newer
            for number, line in excerpt.text
        }
        lines = [
            QuotedLine(n, text[n], "here" if ranks else "test", fold(ranks), bool(ranks))
            for n in numbers
            if n in text
        ]
        self.source = [Listing(os.path.basename(file), file, False, lines)] if lines else []


def _cost_of(imbalance: Imbalance, who: str, waiters: str) -> list[str]:
    slow, waiting, _ = imbalance
    theirs, ours = mean_share(waiting, "waiting"), mean_share(slow, "waiting")
    waits = f"{'waits' if len(waiting) == 1 else 'wait'} {percent(theirs)}"
    where = main_wait(waiting, slow)
    lost = imbalance.excess * len(waiting) / (len(waiting) + len(slow))
    return [
        f"{waiters} {waits}{f', mostly {where}' if where else ''}; {who} {percent(ours)}",
        f"the imbalance costs about {percent(lost)} of these ranks' time",
    ]


def _hindrance_facts(found: list[Hindrance]) -> Iterator[Fact]:
    by_reason = defaultdict(list)
    for hindrance in found:
        by_reason[hindrance.reason].append(hindrance)
    for reason, alike in by_reason.items():
        ranks = [each for hindrance in alike for each in hindrance.ranks]
        evidence = [line for hindrance in alike[:MAX_LISTED] for line in hindrance.evidence]
        what = alike[0].what
        if rest := ranks_in(ranks) - ranks_in(alike[0].ranks):
            what += f", and likewise {name_ranks(rest)}"
        states = [each.state for each in ranks]
        yield Fact("pace", states, ranks_in(ranks), evidence, {"reason": reason, "what": what})


def _summary(variable: Variable, culprits: frozenset[int]) -> VariableSummary:
    of_culprits = variable.values_on(culprits)
    values = sorted(variable.counts, key=lambda v: (v not in of_culprits, -variable.counts[v]))
    shown = [RankValue(fold(variable.ranks_with(value)), value) for value in values[:MAX_LISTED]]
    return VariableSummary(
        variable.name, variable.function, shown, "differs", len(values) - len(shown)
    )


def _difference_text(variable: Variable, culprits: frozenset[int]) -> Whereabouts:
    ours = listed(map(short_value, sorted(variable.values_on(culprits))), most=2)
    theirs = listed(map(short_value, variable.values_beside(culprits)), most=2)
    return Whereabouts(
        f"{variable.name} is {ours} on {name_ranks(culprits)}, and {theirs} elsewhere"
    )
