"""Sorting a capture's processes into the launches that they belong to, a node at a time."""

from hangscope.analysis.job.judging import NodeJudge
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.sites import SiteReader
from hangscope.analysis.job.traffic import discount_foreign_traffic, mark_connections
from hangscope.logs.lines import lines_of
from hangscope.model.capture import Capture, Process
from hangscope.model.folding import outlined_nodes, outlines_of
from hangscope.model.roles import WRAPPERS


def launches_of(capture: Capture, sites: SiteReader) -> list[Launch]:
    """Always at least one, which may have no ranks."""
    lines, sole_rank = lines_of(capture.logs), _lone_program(capture)
    launches: dict[str | None, Launch] = {}
    others = []
    for outline in outlines_of(capture):
        for state in NodeJudge(outline, sites).processes(capture.window > 0, sole_rank):
            name = state.equivalents.model.world
            if state.rank is None:
                others.append(state)
                continue
            if name not in launches:
                launches[name] = Launch(capture, lines, name or "")
            launches[name].add_rank(state.rank, state)
    for name, launch in launches.items():
        launch.ranks = {rank: launch.ranks[rank] for rank in sorted(launch.ranks)}
        launch.others = [state for state in others if state.process.world in (None, name)]
        mark_connections(launch)
        discount_foreign_traffic(launch)
    return list(launches.values()) or [Launch(capture, lines, others=others)]


def _lone_program(capture: Capture) -> Process | None:
    """One with no launcher is rank 0 of 1."""
    if capture.is_saved or len(capture.nodes) != 1 or len(capture.job.hosts) > 1:
        return None
    processes = outlined_nodes(capture)[0].processes
    if any(process.role != "other" for process in processes):
        return None
    programs = {process.pid: process for process in processes if process.library}
    if not programs and not capture.job.scheduler:
        programs = {p.pid: p for p in processes if not _is_part_of_a_script(p)}
    parents = {process.pid: process.parent for process in processes}
    topmost = [p for p in programs.values() if programs.keys().isdisjoint(_ancestors(p, parents))]
    return topmost[0] if len(topmost) == 1 else None


def _is_part_of_a_script(process: Process) -> bool:
    is_passing = process.name == "sleep" and process.state in "ZX"
    return is_passing or bool(WRAPPERS.fullmatch(process.name))


def _ancestors(process: Process, parents: dict[int, int]) -> set[int]:
    pids, pid = set(), process.parent
    while pid in parents and pid not in pids:
        pids.add(pid)
        pid = parents[pid]
    return pids
