"""Real hung jobs, and what the usual tools save of them."""

import contextlib
import resource
import signal

from support.jobs import descendants, local_job, mpi_job
from support.tools import diagnosis_of, hangscope, wait_until

RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK")


@contextlib.contextmanager
def hung_job(mpi, program, **options):
    """With its ranks' processes in order, once each has come to rest."""
    with mpi_job(mpi, program, **options) as job:
        wait_until(lambda: job.attach(window="0.2")["verdict"] in ("hung", "stalled"), job.output)
        ranks = {}
        for process in job.family():
            environment = process.environ()
            ranks |= {int(environment[n]): process for n in RANK_VARIABLES if n in environment}
        yield job, [ranks[rank] for rank in sorted(ranks)]


@contextlib.contextmanager
def job_ended_by_sigquit(mpi, *program):
    """Each rank has a folder, with its stderr and any core. A shell outlives it, or the launcher
    would kill the rest before they have written theirs."""
    script = 'mkdir rank$PMI_RANK; cd rank$PMI_RANK; "$0" 2> stderr; echo ended; sleep 600'
    command = [mpi.mpiexec, "-n", 3, "sh", "-c", script, *mpi.command(*program)]
    with local_job(command, mpi.environment, ready=3) as job:
        wait_until(lambda: job.attach(window="0.2")["verdict"] == "hung", job.output)
        for rank in descendants(job.pid, lambda process: process.exe() == str(command[-1])):
            most = rank.rlimit(resource.RLIMIT_CORE)[1]
            rank.rlimit(resource.RLIMIT_CORE, (most, most))
            rank.send_signal(signal.SIGQUIT)
        wait_until(lambda: job.output().count("ended") == 3, job.output)
        yield job


def analyzed(*paths):
    return diagnosis_of(hangscope("analyze", "--json", *paths))


def line_of(diagnosis, rank):
    return next(entry for entry in diagnosis["ranks"] if entry["rank"] == rank)["location"]["line"]
