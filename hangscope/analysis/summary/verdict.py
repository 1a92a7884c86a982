"""The verdict and the one-line summary."""

import re
from itertools import chain

from hangscope.analysis.diagnosis import Finding, Verdict
from hangscope.analysis.facts.delays import moves_through_a_file
from hangscope.analysis.graph.proof import prove_hung
from hangscope.analysis.graph.waits import ranks_in
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.progress import (
    helpers_that_matter,
    ran_only_short_launches,
    was_seen_working,
)
from hangscope.analysis.job.states import IN_CALL, ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import (
    by_place,
    doing_at,
    file_work_text,
    listed,
    name_ranks,
    ranks_are,
)
from hangscope.analysis.pace.profiles import profiles_of
from hangscope.analysis.runtimes.python.tracebacks import exception_after
from hangscope.analysis.wait_analysis import WaitAnalysis

WORKING = "The job is doing work; no rank is held up for good"
MIN_ENDED_CALLS = 2
MAX_QUOTED = 200
CRASH = re.compile(
    r"BAD TERMINATION|Segmentation fault|forrtl: severe|MPI_ABORT was invoked|called MPI_Abort"
    r"|Traceback \(most recent call last\)|exited on signal|Fatal error in P?MPI_|oom[-_]kill"
    r"|non-zero (exit code|status)|Exited with exit code",
    re.IGNORECASE,
)


def verdict_of(analysis: WaitAnalysis, findings: list[Finding]) -> tuple[Verdict, str]:
    """That of the first cause. Without one, what the states of the processes allow."""
    launch = analysis.launch
    if causes := [finding for finding in findings if not finding.note]:
        # What appears beside a start-up that is slow explains it, but does not prove it endless.
        return causes[0].verdict, causes[0].title
    if launch.capture.is_saved or not launch.capture.nodes:
        if crash := _crash_line(launch):
            return "failed", f"The log shows a crash that matches no known hang: {crash}"
        if launch.capture.nodes:
            return "unknown", f"{_sameness(launch)}, and one moment cannot show progress"
        if launch.capture.is_saved and not launch.lines:
            return "unknown", "These files hold no text. Check that they were saved whole"
        return "unknown", "The log shows no known hang. Attach while the job runs to see its ranks"
    if not analysis.watched:
        return "unknown", "One sample shows no known hang, and cannot show progress"
    if prove_hung(analysis.graph, analysis.held).is_hung:
        stuck = name_ranks(ranks_in(analysis.graph.stuck()) & analysis.held)
        return "hung", f"{stuck.capitalize()} can never go on; no known hang matches"

    if ran_only_short_launches(launch):
        return _of_short_launches(launch)
    states = list(launch.ranks.values()) or launch.others
    if all(state.status == Status.ENDED for state in states):
        return _of_ended_job(launch, states)
    helpers = helpers_that_matter(launch)
    if any(map(was_seen_working, chain(states, helpers))) or _kept_ending_calls(launch):
        # The notes that tell of a job that runs are the answer to why it is slow.
        of_pace = (f.title for f in findings if f.verdict == "progressing")
        return "progressing", _awaited_work(analysis) or next(of_pace, WORKING)
    statuses = {state.status for state in chain(states, helpers)}
    if not statuses.isdisjoint(IN_CALL):
        return "stalled", "Ranks waited for the whole window, and no known hang matches"
    if ended := launch.ranks_that_are(Status.ENDED):
        return "unknown", f"{name_ranks(ended).capitalize()} ended during the capture"
    if not statuses.isdisjoint((Status.UNKNOWN, Status.COMPUTING)):
        return "unknown", "Too little could be seen to tell waiting from working"
    return "stalled", _stillness(launch)


def _of_short_launches(launch: Launch) -> tuple[Verdict, str]:
    """Only their exit statuses tell a script of short steps from one that retries a step."""
    statuses = [status for node in launch.nodes for status in node.launch_exits]
    if not statuses:
        return "unknown", "No launch lasted through the window, and none was seen to end well"
    failures = [status for status in statuses if status]
    if not failures:
        return "progressing", "A launch of the job ended well, and its script goes on"
    failed = "A launch" if len(failures) == 1 else f"{len(failures)} launches"
    failed += f" failed with exit status {listed([str(code) for code in sorted(set(failures))])}"
    if ended_well := len(statuses) - len(failures):
        # Those may be the cases of a sweep, or a clean-up between the attempts.
        return "unknown", f"{failed}, and {ended_well} ended well"
    if len(failures) == 1:
        return "unknown", f"{failed}, and the job's script goes on"
    return "stalled", f"{failed}, and none ended well"


def _kept_ending_calls(launch: Launch) -> bool:
    """Ranks that sleep in each step are hardly ever caught in their calls, but by the profile."""
    ending = sum(each.profile.ended_calls >= MIN_ENDED_CALLS for each in profiles_of(launch))
    return 2 * ending > launch.size


def _stillness(launch: Launch) -> str:
    places = sorted(by_place(launch.ranks.values()).values(), key=len)
    where = [f"{ranks_are(ranks_of(states))} {doing_at(states[0].lead)}" for states in places]
    if not where:
        return "No work was seen, and no rank was found"
    return f"No work was seen: {listed(where, most=2)}"


def _sameness(launch: Launch) -> str:
    leads = (state.lead for state in launch.processes)
    places = {(lead.call or lead.syscall) and doing_at(lead) for lead in leads}
    if len(places) == 1 and (only := places.pop()):
        return f"Each process in these files is {only}"
    return "No process stands out in these files"


def _awaited_work(analysis: WaitAnalysis) -> str | None:
    awaited = analysis.states_in(analysis.awaited - analysis.held)
    worker = next(filter(moves_through_a_file, awaited), None)
    if not worker:
        return None
    waiting = analysis.held & analysis.graph.reach([worker.vertex], backwards=True)
    verb = "waits" if len(waiting) == 1 else "wait"
    work = f"{worker.name.capitalize()} is {file_work_text(worker)}"
    return f"{work}, and {name_ranks(waiting)} {verb} for it"


def _of_ended_job(launch: Launch, states: list[ProcessState]) -> tuple[Verdict, str]:
    what = (
        "The ranks ended during the capture" if launch.ranks else "The job ended during the capture"
    )
    if crash := _crash_line(launch):
        return "failed", f"{what}, and the log shows a failure: {crash}"
    threads = (state.lead for state in states)
    if any(lead.thread.worked or lead.thread.changes for lead in threads):
        return "progressing", f"{what}, after some work. The job's output tells how"
    return "unknown", f"{what}. The job's output tells how"


def _crash_line(launch: Launch) -> str | None:
    """Return the first line that shows a crash. For a traceback that is its exception."""
    lines = launch.lines
    at = next((at for at, line in enumerate(lines) if CRASH.search(line.text)), None)
    if at is None:
        return None
    return (exception_after(lines, at) or lines[at]).text.strip()[:MAX_QUOTED]
