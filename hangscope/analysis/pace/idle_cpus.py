"""A job that uses few of the CPUs that its scheduler has given it."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.wording import plural
from hangscope.model.capture import Capture, Process
from hangscope.model.folding import Cpu, cpu_level, outlines_of

GIVEN_FOR_EACH_USED = 4
MIN_AGE_SECONDS = 5  # before which a job may only be starting its workers


def idle_cpu_facts(capture: Capture) -> Iterator[Fact]:
    """A job with GPUs gets its CPUs with them, and a node that was not seen may use all of its."""
    given, outlines = capture.job.cpus or 0, outlines_of(capture)
    is_whole = sum(bool(outline.node.window) for outline in outlines) >= len(capture.job.hosts)
    if not given or not is_whole or (capture.job.elapsed_seconds or 0) < MIN_AGE_SECONDS:
        return
    busy = used = 0
    for outline in outlines:
        for equivalents in outline.equivalents:
            process, count = equivalents.model, len(equivalents.pids)
            if _has_gpu(process):
                return
            threads = count * _busy_cpus(process, outline.node.window)
            busy += threads
            # A rank that rests now may work in the next moment.
            used += max(threads, count * (process.role == "rank"))
    if busy and GIVEN_FOR_EACH_USED * used <= given:
        what = f"{used} {plural('CPU', used)} of the {given}"
        evidence = [
            f"{busy} {plural('thread', busy)} of the job ran for a tenth of the window or more"
        ]
        yield Fact("pace", evidence=evidence, values={"reason": "idle", "what": what})


def _busy_cpus(process: Process, window: float) -> int:
    """Return how many CPUs a process keeps busy, with the short children that it has reaped."""
    threads = (
        t for t in process.threads if t.mostly_ran or cpu_level(t.cpu_ms, window) == Cpu.BUSY
    )
    return sum(1 for _ in threads) + round(process.children_cpu_ms / 1000 / window) if window else 0


def _has_gpu(process: Process) -> bool:
    return any(
        file.target.startswith(("/dev/nvidia", "/dev/kfd", "/dev/dri")) for file in process.files
    )
