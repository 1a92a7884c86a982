"""The scheduler has suspended the job, or is ending it."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import Status
from hangscope.analysis.job.wording import listed


def scheduler_facts(launch: Launch) -> Iterator[Fact]:
    job = launch.capture.job
    if not job.interruption:
        return
    scheduler = job.scheduler or "the scheduler"
    evidence = [f"{scheduler} gives the job's state as {job.state}"]
    if job.interruption == "completing" and launch.nodes:
        left = launch.processes_where(lambda state: state.status != Status.ENDED)
        names = listed(state.name for state in left)
        evidence.append(f"still there: {names}" if left else "none of its processes was found")
    values = {"interruption": job.interruption, "scheduler": scheduler, "state": job.state}
    yield Fact("scheduler", evidence=evidence, values=values, hosts=job.hosts)
