"""Collectives that come in different orders because two threads of each rank race to make them."""

from hangscope.analysis.blame.needs import Deadlock
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import HELD, ProcessState, ThreadState
from hangscope.analysis.job.wording import doing_at


def racing_threads(deadlock: Deadlock, fact: Fact) -> None:
    """Change the fact if the culprit has made its call from another thread than the others have,
    and it has a thread like theirs that is held up as well."""
    innocent = [state for state in fact.subjects if state.rank not in fact.culprits]
    culprit = deadlock.analysis.launch.ranks.get(min(fact.culprits))
    other = next((s for s in innocent or fact.subjects if s is not culprit), None)
    if not culprit or not other or fact.values["differ_in"] in ("root", "size", "zero"):
        return
    ours, theirs = _held_threads(culprit), _held_threads(other)
    calling = [thread for thread in ours.values() if thread.meaning.is_collective]
    share_a_group = len(calling) > 1 and len({thread.group for thread in calling}) == 1
    are_crossed = _entry(culprit.lead) != _entry(other.lead) and _entry(other.lead) in ours
    if len(ours) < 2 or not (share_a_group or (are_crossed and _entry(culprit.lead) in theirs)):
        return
    pair = calling[:2] if share_a_group else [culprit.lead, ours[_entry(other.lead)]]
    for thread in pair:
        fact.evidence.append(
            f"on {culprit.name}, the thread of {_entry(thread)} is {doing_at(thread)}"
        )
    fact.values["race"] = "group" if share_a_group else "lock"
    fact.values["threads"] = " and ".join(map(_entry, pair))
    fact.values["other_location"] = place(pair[1].site.location)


def _held_threads(state: ProcessState) -> dict[str, ThreadState]:
    """Return the threads of the user's own that wait, by the function in which each began."""
    own = (thread for thread in state.threads if thread.site.has_user_code)
    return {_entry(thread): thread for thread in own if thread.status in HELD and _entry(thread)}


def _entry(thread: ThreadState) -> str:
    path = (frame.function for frame in thread.site.path if frame.function != "_start")
    name = next(filter(None, path), "")
    return "main" if name == "<module>" else name
