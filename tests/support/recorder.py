"""Real jobs that run with the recorder in their ranks."""

from functools import cache

from hangscope.guard.recording.library import installed_library
from support.jobs import mpi_job
from support.tools import require_tools, wait_until

# Ranks give way while they wait, so that a crowded machine gets through their loops.
YIELDING = {"OMPI_MCA_mpi_yield_when_idle": "1", "I_MPI_THREAD_YIELD": "2"}
PATIENCE = 3


@cache
def recording():
    """Return the variables with which `hangscope run --record` starts a job."""
    require_tools("gcc")
    return {"LD_PRELOAD": str(installed_library()), "HANGSCOPE_RECORD": "1"} | YIELDING


def recorded_job(mpi, program, *arguments, environment=None, **options):
    settings = recording() | (environment or {})
    return mpi_job(mpi, program, *arguments, environment=settings, **options)


def once_hung(job):
    """Return the first diagnosis that finds the job hung, with no rank still on its way.

    If several find all ranks waiting and the job not hung, return the last of those."""
    last, still = [], []

    def is_hung():
        last[:] = [job.attach("--deadline=100", window="0.3")]
        are_still = all(rank["status"] == "waiting" for rank in last[0]["ranks"])
        still.extend(last * are_still)
        return are_still and (last[0]["verdict"] == "hung" or len(still) == PATIENCE)

    wait_until(is_hung, lambda: last[0]["findings"], seconds=200)
    return last[0]
