"""Adding to the facts of a deadlock what the program's libraries, source and variables say."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.own_calls import Via
from hangscope.analysis.job.states import ThreadState, ranks_of
from hangscope.analysis.job.wording import listed, name_ranks
from hangscope.analysis.libraries.known import is_named
from hangscope.analysis.program.divergence import ranks_by_path
from hangscope.analysis.program.loops import SplitLoop, odd_side, split_loop
from hangscope.analysis.program.program import Program
from hangscope.analysis.program.variables import Variable

_DEADLOCKS = ("collectives", "deadlock", "messages")
MAX_PATHS = 8  # among more, no one loop explains them all


def explain(fact: Fact, program: Program) -> None:
    """Add to a fact what the program shows.

    This may narrow the culprits of a tie, but adds none."""
    if fact.kind not in _DEADLOCKS or not fact.subjects:
        return
    if program.source:
        _settle_by_nan(fact, program)
        _add_loop(fact, program)
    by_site = {state.lead.site: state for state in reversed(fact.subjects)}
    if any(site.via for site in by_site):
        states = sorted(by_site.values(), key=lambda s: (s.rank not in fact.culprits, s.rank or 0))
        leads = [state.lead for state in states]
        _reword_with_own_calls(fact, leads)
        if not fact.values.get("loop"):
            _add_library_advice(fact, [lead.site.via for lead in leads])


def _settle_by_nan(fact: Fact, program: Program) -> None:
    involved = ranks_of(fact.subjects)
    for variable in program.tested:
        odd = variable.ranks_with("nan")
        if odd & involved and involved - odd and variable.was_read_on(involved):
            where = f"{variable.name} becomes NaN on {name_ranks(odd)}"
            fact.advice.append(f"Find where {where}: every comparison with it but != is false.")
            _narrow(fact, odd & involved, f"{variable.name} is NaN there and nowhere else")
            return


def _add_loop(fact: Fact, program: Program) -> None:
    # Of a message's two ends, only the ranks beside them can show which is odd.
    is_message = fact.kind == "messages"
    paths = program.paths if is_message else ranks_by_path(fact.subjects)
    loop = split_loop(program, paths) if 1 < len(paths) <= MAX_PATHS else None
    if not loop:
        return
    odd = odd_side(program, loop)
    if odd:
        _narrow(fact, odd[0], _difference(odd[1], loop))
    if is_message and not odd:
        return
    part = {loop.inside: "again", loop.past: "left"}.get(fact.culprits, "parted")
    waiting = program.launch.ranks[min(loop.inside)].lead
    fact.values |= {"loop": part, "loop_location": loop.place, "loop_call": own_call(waiting)}


def _narrow(fact: Fact, odd: frozenset[int], reason: str) -> None:
    if fact.tied and odd < fact.culprits:
        fact.culprits, fact.tied = odd, []
        settled = f"the side of {name_ranks(odd)} is the odd one: {reason}"
        fact.evidence = [*fact.evidence, settled]


def _difference(variable: Variable, loop: SplitLoop) -> str:
    ours, theirs = (variable.values_on(side).pop() for side in (loop.inside, loop.past))
    inside, past = name_ranks(loop.inside), name_ranks(loop.past)
    if ours == theirs:
        return f"the round with {variable.name} = {ours} is run by {inside}, and not by {past}"
    return f"{variable.name} is {ours} on {inside} and {theirs} on {past}"


def own_call(thread: ThreadState) -> str:
    """Return the call as the user wrote it."""
    if thread.site.via and thread.call:
        return thread.site.via.name
    started = {op.collective.name if op.collective else None for op in thread.operations}
    return (started.pop() if len(started) == 1 else None) or thread.doing


def _reword_with_own_calls(fact: Fact, leads: list[ThreadState]) -> None:
    """Reword a fact's values with the library calls that the user wrote.

    `leads` has one thread for each place, the culprits' first."""
    values, calls = fact.values, list(dict.fromkeys(map(own_call, leads)))
    named = next((lead for lead in leads if lead.doing == values.get("call")), leads[0])
    if named.site.via:
        values |= {"call": own_call(named), "via": named.site.via.name}
    if values.get("differ_in") == "call":
        staying = [own_call(lead) for lead in leads if not lead.meaning.leaving]
        is_one = len(set(staying)) == 1
        values["calls"] = (
            f"{values['calls']}, inside {staying[0]}" if is_one else listed(staying, " and ")
        )
    if "other_call" in values and len(calls) > 1:
        others = [lead for lead in leads if lead.meaning.is_collective]
        values["other_call"] = listed(map(own_call, others)) or values["other_call"]


def _add_library_advice(fact: Fact, vias: list[Via | None]) -> None:
    for library in dict.fromkeys(via.library for via in vias if via):
        if not library:
            continue
        its = [via.name for via in vias if via and via.library is library]
        is_one_call = len(its) == len(vias) and len(set(its)) == 1
        collective = list(dict.fromkeys(filter(library.is_collective, its)))
        if collective and not is_one_call:
            are = "is" if len(collective) == 1 else "are"
            what = f"{listed(collective, ' and ')} {are} collective in {library.name}"
            fact.evidence = [*fact.evidence, f"{what}, over {library.members}"]
        for advice in library.advice:
            pattern = advice.every if is_one_call else advice.some
            if pattern and (names := list(_matching(its, pattern))):
                calls = listed(names, " and ")
                fact.advice += [text.replace("{call}", calls) for text in advice.text]
                break


def _matching(calls: list[str], pattern: str) -> Iterator[str]:
    return (call for call in calls if is_named(call, pattern))
