"""Whether work was seen in the processes that matter. Nothing else makes a job `progressing`."""

import re
from itertools import chain

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IN_CALL, ProcessState, Status

_ERROR = re.compile(r"\berror\b|\bfail|abort|non-zero|bad termination|on signal", re.IGNORECASE)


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


def went_on_to_next_launch(launch: Launch) -> bool:
    """Says whether a script runs launches that are too short for their ranks to be watched.

    One that retries a failing launch looks the same, but for the errors in its output.
    """
    has_new_launch = any(node.new_launchers for node in launch.nodes)
    is_clean = bool(launch.capture.logs) and not _has_errors(launch)
    return has_new_launch and _have_launches_ended(launch) and is_clean


def may_retry_a_launch(launch: Launch) -> bool:
    """Says whether all that a script was seen to run are launches, which may have failed.

    Their CPU time is then no sign of work."""
    has_new_launch = any(node.new_launchers for node in launch.nodes)
    had_launch = any(state.process.role == "launcher" for state in launch.others)
    is_between_launches = had_launch and not any(node.newcomers for node in launch.nodes)
    runs_launches = has_new_launch or is_between_launches
    return runs_launches and _have_launches_ended(launch) and _has_errors(launch)


def _have_launches_ended(launch: Launch) -> bool:
    launchers = [state for state in launch.others if state.process.role == "launcher"]
    return all(state.status == Status.ENDED for state in chain(launch.ranks.values(), launchers))


def _has_errors(launch: Launch) -> bool:
    return any(_ERROR.search(line.text) for line in launch.lines)


def was_seen_working(state: ProcessState) -> bool:
    """A thread that only used the CPU may have spun, so its state must have been seen to change."""
    lead = state.lead
    if state.status == Status.COMPUTING and lead.status == Status.COMPUTING:
        is_unchecked = lead.thread.mostly_ran and lead.thread.worked is None
        return not is_unchecked or lead.thread.call is not None or lead.was_served
    return state.status in (Status.COMPUTING, Status.COMMUNICATING)
