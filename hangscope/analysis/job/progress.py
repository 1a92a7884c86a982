"""Whether work was seen in the processes that matter. Nothing else makes a job `progressing`."""

from itertools import chain

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IN_CALL, ProcessState, Status


def helpers_that_matter(launch: Launch) -> list[ProcessState]:
    """Returns the processes that are no ranks, and on which the job's progress may depend.

    A rank that is inside a communication call does not wait for its children.
    """
    if not launch.ranks:
        return launch.others
    helpers = (state for state in launch.others if state.process.role != "launcher")
    return [
        state
        for state in helpers
        if (rank := launch.rank_above(state)) and rank.status not in IN_CALL
    ]


def ran_only_short_launches(launch: Launch) -> bool:
    """Says whether all that a script was seen to run are launches, none of which could be watched.

    Their CPU time is no sign of work, since a launch that fails takes some too."""
    launchers = [state for state in launch.others if state.process.role == "launcher"]
    if any(state.status != Status.ENDED for state in chain(launch.ranks.values(), launchers)):
        return False
    if any(node.new_launchers for node in launch.nodes):
        return True
    goes_on = any(state.status != Status.ENDED for state in launch.others)
    return bool(launchers) and goes_on and not any(node.newcomers for node in launch.nodes)


def was_seen_working(state: ProcessState) -> bool:
    """A thread that only used the CPU may have spun, so its state must have been seen to change."""
    lead = state.lead
    if state.status == Status.COMPUTING and lead.status == Status.COMPUTING:
        is_unchecked = lead.thread.mostly_ran and lead.thread.worked is None
        return not is_unchecked or lead.thread.call is not None or lead.was_served
    return state.status in (Status.COMPUTING, Status.COMMUNICATING)
