"""The runtimes, and running them over a capture."""

from collections.abc import Iterator
from typing import NamedTuple

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.launches import launches_of
from hangscope.analysis.job.progress import helpers_that_matter, was_seen_working
from hangscope.analysis.job.sites import SiteReader
from hangscope.analysis.job.states import IN_CALL, WORKING, ProcessState, Status
from hangscope.analysis.program.divergence import at_diverging_frames
from hangscope.analysis.runtimes.asyncio.runtime import Asyncio
from hangscope.analysis.runtimes.dask.runtime import Dask
from hangscope.analysis.runtimes.jax.runtime import Jax
from hangscope.analysis.runtimes.kernel.runtime import Kernel
from hangscope.analysis.runtimes.messaging.runtime import Messaging
from hangscope.analysis.runtimes.mpi.runtime import Mpi
from hangscope.analysis.runtimes.openmp.runtime import OpenMp
from hangscope.analysis.runtimes.pools.runtime import Pools
from hangscope.analysis.runtimes.python.runtime import Python
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.analysis.runtimes.shmem.runtime import Shmem
from hangscope.analysis.runtimes.torch.runtime import Torch
from hangscope.analysis.runtimes.zeromq.runtime import ZeroMq
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiters
from hangscope.model.capture import Capture
from hangscope.model.roles import WRAPPERS

# The most specific first: to the kernel, every wait is a futex or a poll.
RUNTIMES: tuple[type[Runtime], ...] = (
    Torch,
    Jax,
    Dask,
    ZeroMq,
    Asyncio,
    Pools,
    Python,
    OpenMp,
    Shmem,
    Mpi,
    Messaging,
    Kernel,
)


class AnalysedLaunch(NamedTuple):
    analysis: WaitAnalysis
    runtimes: list[Runtime]


def analysed_launches(capture: Capture) -> Iterator[AnalysedLaunch]:
    """Each launch of the capture, with its wait graph."""
    for launch in launches_of(capture, SiteReader([runtime.frames for runtime in RUNTIMES])):
        for runtime in RUNTIMES:
            launch = runtime.reviewed(launch)
        launch = at_diverging_frames(launch)
        analysed = _analyse(launch)
        yield _analyse(launch) if _mark_possible_senders(analysed.analysis) else analysed


def _analyse(launch: Launch) -> AnalysedLaunch:
    waiters = Waiters()
    for alike in launch.classes:
        waiters.add_ranks(alike)
    # With no ranks, the programs stand in their place, unless one of them is at work.
    if not launch.ranks and not any(state.status in WORKING for state in launch.others):
        for state in launch.others:
            if state.process.role == "other" and not WRAPPERS.fullmatch(state.process.name):
                waiters.vertex_of(state)
    # A child that waits for a known holder may be deadlocked, whatever its parent waits in.
    if launch.ranks and not any(map(was_seen_working, launch.representatives)):
        for state in filter(_waits_for_a_holder, helpers_that_matter(launch)):
            waiters.vertex_of(state)
    runtimes = [runtime(launch, waiters) for runtime in RUNTIMES]
    for waiter in waiters.pending():
        for runtime in runtimes:
            if runtime.take(waiter):
                break
    waits = [wait for runtime in runtimes for wait in runtime.waits()]
    return AnalysedLaunch(WaitAnalysis(launch, waiters, waits), runtimes)


def _waits_for_a_holder(state: ProcessState) -> bool:
    told, syscall = state.lead.thread.python_wait, state.lead.syscall
    has_owner = bool(told and told.threads) or bool(syscall and syscall.owner)
    return has_owner and state.model.role in ("child", "other")


def _mark_possible_senders(analysis: WaitAnalysis) -> bool:
    """Beside traffic, stillness is believed only of ranks that could not have caused it.
    Returns whether any rank's status changed."""
    launch = analysis.launch
    senders = [
        state
        for rank, state in launch.ranks.items()
        if state.near_traffic
        and state.status in IN_CALL
        and rank not in analysis.graph.deadlocked
        and state.lead.meaning.kind != "startup"
    ]
    for state in senders:
        launch.change_status(state, Status.COMMUNICATING)
    return bool(senders)
