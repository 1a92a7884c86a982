"""What is missing from the evidence, and how to get it."""

from collections import defaultdict
from collections.abc import Iterator

from hangscope.analysis.diagnosis import Verdict
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.wording import listed, name_ranks, short_set
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.hosts import fold_hosts
from hangscope.model.capture import Capture, Gap
from hangscope.model.folding import outlined_nodes
from hangscope.model.ranksets import unfold


def node_gaps(capture: Capture) -> Iterator[Gap]:
    """The same gap on many nodes is one gap."""
    hosts: dict[tuple[str, str], list[str]] = defaultdict(list)
    ranks: dict[tuple[str, str], set[int]] = defaultdict(set)
    for node in outlined_nodes(capture):
        for gap in node.gaps:
            hosts[gap.what, gap.remedy].append(node.host)
            ranks[gap.what, gap.remedy] |= unfold(gap.ranks)
    for (what, remedy), names in hosts.items():
        concerned = ranks[what, remedy]
        yield Gap(
            fold_hosts(names), f"{name_ranks(concerned)}: {what}" if concerned else what, remedy
        )


def rank_gaps(launch: Launch) -> Iterator[Gap]:
    """Ranks that were not found, or were found twice."""
    unseen = f"{name_ranks(launch.unseen)} of {launch.size}"
    if launch.departed:
        what = f"{name_ranks(launch.departed)}: exited with no error, as from MPI_Finalize"
        yield Gap("", what, "Launch with mpirun to keep them there until all have arrived.")
    elif launch.gone:
        yield Gap("", f"{unseen}: no such process", "Look in the job's output for how it ended.")
    elif launch.unseen and launch.capture.is_saved:
        yield Gap("", f"{unseen}: not in these files", "Add their output, stacks or cores.")
    elif launch.unseen:
        what = f"{unseen}: not found on the nodes that were reached"
        remedy = "Attach by job id, or name every node with --hosts."
        if launch.capture.job.scheduler and not launch.capture.gaps:
            remedy = "If they were started outside the scheduler, name every node with --hosts."
        if launch.capture.job.scheduler == "Kubernetes":
            remedy = "Check that all the job's pods run, and that its name or selector covers them."
        yield Gap("", what, remedy)
    if launch.duplicates:
        twice = short_set({state.rank or 0 for state in launch.duplicates})
        hosts = fold_hosts(state.node.host for state in launch.duplicates)
        what = f"duplicate ranks: more than one process claims rank {twice}; the first is shown"
        yield Gap(hosts, what, "Check how the launcher or wrapper script numbers them.")


def saved_gaps(launch: Launch) -> Iterator[Gap]:
    """What to run next time, so that the job is seen alive."""
    if not launch.capture.is_saved:
        return
    if launch.others and not launch.ranks and any(s.lead.site.names for s in launch.others):
        what = "the text does not say which rank each stack belongs to"
        yield Gap("", what, "Put a line such as `rank 3:` above each, or name the files rank3.txt.")
    yield Gap(
        "",
        "the job was not watched, so progress was not measured",
        "Next time, run `hangscope attach` while it hangs, or launch with `hangscope run -- ...`.",
    )


def unread_gaps(analysis: WaitAnalysis) -> Iterator[Gap]:
    """For a stall with no finding, which would otherwise say what was not read."""
    graph = analysis.graph
    waits = graph.waits_of(graph.reach(analysis.held))
    if unread := sorted({wait.unread for wait in waits if wait.unread}):
        yield Gap("", f"not read: {listed(unread)}", "Compare these in the source; -v tells why.")


def other_launch_gap(launch: Launch, verdict: Verdict) -> Gap:
    job, program = launch.capture.job, next(iter(launch.ranks.values())).model.name
    is_step = launch.step and job.scheduler
    how = f"{job.id.partition('.')[0]}.{launch.step}" if is_step else "--pid LAUNCHER"
    what = f"another launch, {launch.size} ranks of {program}, is {verdict} and not shown"
    hosts = fold_hosts(state.node.host for state in launch.ranks.values())
    return Gap(hosts, what, f"See it with `hangscope attach {how}`.")
