"""What a bundle's reports, reading and sharing cost, beside the diagnosis of the same capture.

The capture is simulated: the ranks of the tests' real sample bundle, repeated, 128 a node.
Usage: python benchmarks/bundles.py RANKS [--open-only]
"""

import resource
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from hangscope import Capture, diagnose, load_bundle
from hangscope.bundle.write import write_bundle
from hangscope.reports.bundle_renderings import renderings

SAMPLE = Path(__file__).parent.parent / "tests/data/format-1.zip"
RANKS_A_NODE = 128
T = TypeVar("T")


def repeated(size: int) -> Capture:
    capture = load_bundle(SAMPLE)
    (node,) = capture.nodes
    ranks = {p.rank: p for p in node.processes if p.role == "rank"}
    worlds = [replace(c, members=f"0-{size - 1}") for c in node.communicators]
    capture.nodes = []
    for first in range(0, size, RANKS_A_NODE):
        processes = []
        for rank in range(first, min(size, first + RANKS_A_NODE)):
            model = ranks[min(rank, 1)]
            shift = 10 * (rank - first + 1) * bool(rank)
            threads = [replace(thread, tid=thread.tid + shift) for thread in model.threads]
            sizes = {"world_size": size, "library_size": size}
            processes.append(
                replace(model, pid=model.pid + shift, rank=rank, threads=threads, **sizes)
            )
        host = f"nid{first // RANKS_A_NODE:05}"
        capture.nodes.append(replace(node, host=host, processes=processes, communicators=worlds))
    capture.job.hosts = [node.host for node in capture.nodes]
    return capture


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def share(capture: Capture, folder: Path) -> object:
    from hangscope.sharing.publish import publish
    from hangscope.sharing.redaction import Private

    return publish(capture, folder, Private())


def measure(size: int, folder: Path, open_only: bool) -> None:
    capture, members, seconds = repeated(size), {}, {}
    if not open_only:
        diagnosis, seconds["diagnose"] = timed(lambda: diagnose(capture))
        members = dict(renderings(capture, diagnosis))
        _, seconds["html"] = timed(members["report.html"])
        _, seconds["share"] = timed(lambda: share(capture, folder))
    bundle, seconds["write"] = timed(lambda: write_bundle(capture, members, folder / "job.zip"))
    _, seconds["open"] = timed(lambda: load_bundle(bundle))
    baseline, unit = next(iter(seconds.items()))
    for name, taken in seconds.items():
        print(f"{name:10}{taken:8.2f} s of CPU  {taken / unit:5.2f} x {baseline}")
    for member in zipfile.ZipFile(bundle).infolist():
        if member.filename in ("nodes.jsonl", "report.html"):
            sizes = f"{member.file_size / 1e6:.2f} MB, {member.compress_size / 1e6:.2f} MB zipped"
            print(f"{member.filename:12} {sizes}")
    print(f"peak memory  {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        measure(int(sys.argv[1]), Path(name), "--open-only" in sys.argv)
