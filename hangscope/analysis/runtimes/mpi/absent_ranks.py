"""Ranks that have left, and what is found in their place."""

import re

from msgspec.structs import replace

from hangscope.analysis.job.judging import NodeJudge
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.sites import SiteReader
from hangscope.analysis.job.states import IN_CALL, ProcessState, Status
from hangscope.model.calls import FINALIZE
from hangscope.model.capture import Call, Frame, Node, Process, Stack, Thread
from hangscope.model.folding import Outline

_DEATH = re.compile(r"srun: error|slurmstepd.*error|oom[-_]kill|Traceback \(most|Signal:")


def without_successors(launch: Launch) -> Launch:
    """Return the launch without the processes that only took over a dead rank's number.

    When a rank dies, its wrapper script's next command inherits its number. Nobody leaves MPI_Init
    before every rank has entered it. So once others are past it, a process that has no MPI library
    cannot be a rank that is still to start one.
    """
    if not any(map(_is_past_startup, launch.ranks.values())):
        return launch
    programs = {s.model.executable for s in launch.representatives if s.model.library}
    successors = launch.ranks_where(lambda state: _lacks_mpi(state, programs))
    if not successors:
        return launch
    reviewed = launch.with_ranks(set(launch.ranks.values()).difference(successors))
    reviewed.stated_size = launch.size
    reviewed.others += [replace(state, rank=None) for state in successors]
    return reviewed


def with_departed_ranks(launch: Launch) -> Launch:
    """Return the launch with a stand-in for each rank that has left in good order.

    Under `srun --mpi=pmix`, Open MPI's ranks can leave MPI_Finalize before others enter it. srun
    would have reported a rank that ended in any other way. To ranks that wait for them, they are as
    good as in MPI_Finalize still.
    """
    if not launch.name.startswith("slurm.pmix") or not launch.gone or not launch.capture.logs:
        return launch
    has_zombie = any(state.process.state == "Z" for state in launch.others)
    if has_zombie or any(_DEATH.search(line.text) for line in launch.lines):
        return launch
    stand_ins = []
    if all(state.status == Status.WAITING for state in launch.ranks.values()):
        process = Process(0, role="rank", threads=[Thread(0, stack=0, call=Call(FINALIZE))])
        stacks: list[Stack] = [(Frame("(exited)", module="exited"),)]
        outline = Outline.of_plain(
            Node("", launch.capture.window, processes=[process], stacks=stacks)
        )
        stand_in = NodeJudge(outline, SiteReader(())).process(outline.equivalents[0], 0)
        stand_ins = [replace(stand_in, rank=rank) for rank in launch.gone]
    reviewed = launch.with_ranks([*launch.ranks.values(), *stand_ins])
    reviewed.departed = launch.gone
    return reviewed


def _is_past_startup(state: ProcessState) -> bool:
    is_in_call = state.status in IN_CALL and state.lead.thread.call is not None
    return is_in_call and state.lead.meaning.kind != "startup"


def _lacks_mpi(state: ProcessState, programs: set[str | None]) -> bool:
    process = state.model
    if process.library or process.library_size or state.lead.call or state.lead.site.in_library:
        return False
    was_read = process.executable is not None and state.lead.thread.stack is not None
    return was_read and bool(programs) and programs.isdisjoint((process.executable, None))
