"""What holds up a rank outside any communication: a file that it polls, or a child that failed."""

from collections import defaultdict
from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.facts.setup import SPARE_FDS
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.progress import helpers_that_matter, was_seen_working
from hangscope.analysis.job.states import IDLING, ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, doing_at, duration_text, listed, name_ranks
from hangscope.model.capture import PolledFile

# Linux's numbers, since the analysis may run on another system.
_SIGNAL_NAMES = {6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM"}


def polled_file_facts(launch: Launch) -> Iterator[Fact]:
    """A loop may well wait for a file that another process of the job is busy making."""
    polling = launch.processes_where(lambda s: s.lead.thread.polled_file and s.status in IDLING)
    by_path = defaultdict(list)
    for state in polling:
        if polled := state.lead.thread.polled_file:
            by_path[polled.path].append((state, polled))
    if not by_path or any(map(was_seen_working, launch.processes)):
        return
    for path, found in by_path.items():
        states, (first, polled) = [state for state, _ in found], found[0]
        holders = [launch.process_with_pid(first.node.host, pid) for pid in polled.holders]
        names = [
            h.name if h else f"pid {pid}" for h, pid in zip(holders, polled.holders, strict=True)
        ]
        evidence = [
            f"{s.name} is {doing_at(s.lead)}, in a loop that looks at it" for s in states[:2]
        ]
        evidence.insert(0, _file_text(polled, first, names))
        values = {"on": "polled-file", "resource": path, "holder": listed(names)}
        values["file_state"] = {True: "present", False: "missing", None: ""}[polled.exists]
        values["waiters"] = name_ranks(ranks) if (ranks := ranks_of(states)) else first.name
        culprits = ranks_of(filter(None, holders)) - ranks or ranks
        yield Fact("resource", states, culprits, evidence, values, blame_is_certain=True)


def _file_text(polled: PolledFile, state: ProcessState, holders: list[str]) -> str:
    if not polled.exists:
        outcome = "could not be examined" if polled.exists is None else "does not exist"
        return f"{polled.path} {outcome}"
    who = (
        f"{listed(holders)} has"
        if holders
        else f"no process that was seen on {state.node.host} has"
    )
    return f"{polled.path} is {duration_text(polled.age_seconds or 0)} old, and {who} it open"


def failed_child_facts(launch: Launch) -> Iterator[Fact]:
    """Yields a fact for each idle rank with a child that has died or is at a limit."""
    helpers = helpers_that_matter(launch) if launch.ranks and launch.capture.window else []
    families = defaultdict(list)
    for helper in helpers:
        families[launch.rank_above(helper)].append(helper)
    for rank, family in families.items():
        troubles = [(child, text) for child in family if (text := trouble_of(child))]
        if not rank or not troubles or any(map(was_seen_working, (rank, *family))):
            continue
        evidence = [f"{child.name} {text}" for child, text in troubles[:MAX_LISTED]]
        evidence.append(f"its parent, {rank.name}, is {doing_at(rank.lead)}")
        child, text = troubles[0]
        values = {"on": "failed-child", "children": child.name, "error": text}
        values["child_state"] = "dead" if child.status == Status.ENDED else "at-limit"
        yield Fact("resource", [rank], ranks_of([rank]), evidence, values)


def trouble_of(state: ProcessState) -> str | None:
    """Returns a phrase such as `was killed by signal 9 (SIGKILL)`, if the process failed."""
    process = state.process
    if status := process.exit_status:
        number = status & 0x7F
        name = _SIGNAL_NAMES.get(number)
        killed = f"was killed by signal {number}" + (f" ({name})" if name else "")
        return killed if number else f"exited with status {status >> 8}"
    limit = None if process.limits is None else state.node.limits[process.limits].get("nofile")
    if limit and process.file_count >= limit - SPARE_FDS:
        return f"is at its limit of {limit} open files"
    return None
