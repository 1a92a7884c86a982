"""From the needs of a deadlock to the fact that names its cause and its culprits."""

from collections.abc import Iterable

from hangscope.analysis.blame.argument_repairs import argument_repairs
from hangscope.analysis.blame.collective_repairs import collective_repairs, library_repairs
from hangscope.analysis.blame.message_repairs import message_repairs
from hangscope.analysis.blame.needs import Deadlock
from hangscope.analysis.blame.repairs import Choice, Repair, choose
from hangscope.analysis.blame.source_positions import first_difference, own_step
from hangscope.analysis.blame.threads import racing_threads
from hangscope.analysis.facts.deadlocks import is_lone_side
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import ranks_in
from hangscope.model.verbose import log


def smallest_repair(deadlock: Deadlock, more: Iterable[Repair] = ()) -> Choice | None:
    """Return the smallest repair of a deadlock. `more` has those that only its runtime knows."""
    repairs = [
        *more,
        *library_repairs(deadlock),
        *argument_repairs(deadlock),
        *collective_repairs(deadlock),
        *message_repairs(deadlock),
    ]
    # A rank that can still go on is to blame for nothing.
    stuck = deadlock.core | deadlock.analysis.graph.deadlocked
    repairs = [repair for repair in repairs if repair.culprits <= stuck]
    # A repair of the stuck calls would leave all the calls since an earlier difference mismatched.
    choice = choose(deadlock, [repair for repair in repairs if repair.is_from_history] or repairs)
    if choice:
        log.debug("smallest repair: %s; the next: %s", choice.cost, choice.runner_up)
    return choice


def fact_of(deadlock: Deadlock, choice: Choice, whereabouts: list[str]) -> Fact:
    """Return the fact that a signature can put into words. `whereabouts` opens its evidence."""
    analysis, repair, culprits = deadlock.analysis, choice.smallest[0], choice.culprits
    is_cycle = repair.values.get("pattern") == "cycle"
    inside = (call.inside for call in deadlock.collectives)
    involved = culprits if is_cycle else ranks_in(deadlock.core).union(*inside)
    subjects = analysis.launch.states_of(involved)
    evidence = [*whereabouts, *repair.evidence]
    fact = Fact(repair.fact, subjects, culprits, evidence, dict(repair.values))
    fact.waiters, fact.confidence = deadlock.core, choice.confidence
    # In a cycle every rank is as wrong as the next, so there is nothing to choose between.
    sides = list(dict.fromkeys(each.culprits for each in choice.smallest))
    fact.tied = sides if len(sides) > 1 and not is_cycle else []
    if fact.tied:
        fact.values.pop("alone", None)  # whose words are about one rank
        fact.values["absent_are_blamed"] = "no"
    if repair.fact == "collectives" or repair.values["pattern"] == "unanswered":
        fact.majority = 0 if fact.tied else max(0, len(involved) - 2 * len(culprits))
    fact.blame_is_certain = _stands_whatever_was_unread(fact, repair, analysis.launch.size)
    fact.history = repair.history
    if repair.fact == "collectives" and not fact.tied and not repair.is_from_history:
        _add_earlier_difference(deadlock, fact)
    if repair.fact == "collectives" and fact.tied and _have_parted_earlier(deadlock, fact.tied):
        fact.confidence = "medium"
    if repair.fact == "collectives":
        racing_threads(deadlock, fact)
    return fact


def _stands_whatever_was_unread(fact: Fact, repair: Repair, size: int) -> bool:
    """Say whether the same ranks would be blamed, whatever the unread arguments are."""
    pattern = repair.values.get("pattern")
    if pattern == "unanswered":
        return not repair.supplies and is_lone_side(fact.culprits, fact.subjects)
    # Both ends of a near match were read in full, and of two ranks neither can wait for a third.
    return "sent_tag" in repair.values or size <= 2 or is_lone_side(fact.culprits, fact.subjects)


def _have_parted_earlier(deadlock: Deadlock, sides: list[frozenset[int]]) -> bool:
    """Say whether the two sides of a tie have made different collectives on their way here."""
    ours, theirs = (
        [
            step.call.name
            for step in deadlock.routes.of(min(side))
            if step.call.order == "earlier" and step.is_taken and step.meaning.is_collective
        ]
        for side in sides[:2]
    )
    return set(ours) != set(theirs)


def _add_earlier_difference(deadlock: Deadlock, fact: Fact) -> None:
    """Calls that look alike are matched, so a rank can be out of step long before the hang."""
    routes, innocent = deadlock.routes, ranks_in(deadlock.core) - fact.culprits
    if not innocent or not deadlock.collectives or fact.values.get("guard"):
        return
    if not all(call.is_absence_inferred or call.before for call in deadlock.collectives):
        return  # the ranks are known to have parted at one of these very calls
    call = max(deadlock.collectives, key=lambda call: len(call.inside))
    own = own_step(routes, min(call.inside), call.name, call.is_nonblocking)
    culprit, other = min(fact.culprits), min(innocent)
    for how, ranks in (("extra", (culprit, other)), ("left out", (other, culprit))):
        step = first_difference(routes, *ranks, own.group) if own else None
        paths = [each.path or each.thread.site.path for each in deadlock.collectives]
        if step and not any(map(step.leads_to, paths)):
            fact.values |= {"earlier": how, "earlier_call": step.call.name}
            fact.values["earlier_location"] = step.place
            makes = f"rank {ranks[0]} can make {step.call.name} at {step.place}"
            fact.evidence.append(f"first difference: {makes}, and rank {ranks[1]} cannot")
            fact.confidence = "medium" if step.is_taken is None else fact.confidence
            return
