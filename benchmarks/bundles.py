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

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from hangscope import Capture, diagnose, load_bundle
from hangscope.bundle.write import write_bundle
from hangscope.reports.bundle_renderings import renderings
from support.samples import REAL_BUNDLE
from support.simulation import multiplied

T = TypeVar("T")


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def share(capture: Capture, folder: Path) -> object:
    from hangscope.sharing.publish import publish
    from hangscope.sharing.redaction import Private

    return publish(capture, folder, Private())


def measure(size: int, folder: Path, open_only: bool) -> None:
    capture, members, seconds = (
        multiplied(load_bundle(REAL_BUNDLE), "gather", size, odd_rank=0),
        {},
        {},
    )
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
