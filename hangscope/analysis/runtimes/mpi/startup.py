"""Jobs that have not come through MPI_Init, or not as far as that."""

import re
from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.facts.launchers import end_of_log
from hangscope.analysis.graph.waits import Wait
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import BUSY, ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import epoll_text, name_ranks, syscall_text, whereabouts

RANKS_TO_CHOOSE_FROM = 64
_READS_TOPOLOGY = re.compile(r"ipl_(detect_machine_topology|processor_info)")
_CPU_LIST = re.compile(r"/sys/devices/system/node/node\d+/cpulist")


def startup_facts(launch: Launch) -> Iterator[Fact]:
    in_startup = launch.ranks_where(
        lambda s: s.lead.thread.call and s.lead.meaning.kind == "startup"
    )
    starting = [state for state in in_startup if state.status == Status.WAITING]
    if not starting:
        return
    evidence = whereabouts(launch.ranks.values())
    evidence += _kernel_evidence(launch, max(starting[:RANKS_TO_CHOOSE_FROM], key=_waits_on_files))
    evidence += end_of_log(launch)
    if launch.unseen:
        evidence.append(f"not seen: {name_ranks(launch.unseen)}")
    values = {"stage": "library", "ranks": name_ranks(ranks_of(starting))}
    yield Fact("startup", starting, evidence=evidence, values=values)


def known_endless_spins(launch: Launch) -> Iterator[Wait]:
    """Yield the waits of processes that are known to spin for ever.

    Intel MPI before 2021.5 loops for good where ftell gives the size of `cpulist` as 0.
    """
    if launch.ranks or not launch.capture.window:
        return
    for state in launch.launchers:
        in_topology = state.status in BUSY and _READS_TOPOLOGY.search(state.lead.site.names)
        spins = state.status in (*BUSY, Status.UNKNOWN) and state.lead.thread.mostly_ran
        has_list_open = any(_CPU_LIST.fullmatch(file.target) for file in state.process.files)
        if in_topology or (spins and has_list_open):
            yield Wait([state.vertex], endless=True, closed=True)


def _waits_on_files(state: ProcessState) -> bool:
    return bool(state.lead.syscall and state.lead.syscall.fds)


def _kernel_evidence(launch: Launch, state: ProcessState) -> list[str]:
    evidence = []
    if syscall := syscall_text(launch, state, state.lead):
        verb = "spins on" if state.lead.syscall and state.lead.syscall.spinning else "waits in"
        evidence.append(f"{state.name} {verb} {syscall}")
    if "epoll" not in syscall and (prepared := epoll_text(launch, state)):
        evidence.append(f"not caught there, but set up to {prepared}")
    return evidence
