"""The files that waiting loops look at: whether they exist, how old they are, and who has them."""

import os
import time

from msgspec.structs import replace

from hangscope.model.capture import PolledFile, Process

from ..target import procfs
from .partners import descriptors_on_node


def describe_polled_files(processes: list[Process]) -> None:
    """Completes each thread's `polled_file`, which has only its path. It may block."""
    polling = [(p.pid, thread) for p in processes for thread in p.threads if thread.polled_file]
    descriptors = descriptors_on_node() if polling else {}
    for pid, thread in polling:
        assert thread.polled_file
        folder = procfs.link(f"/proc/{pid}/cwd") or ""
        polled = PolledFile(os.path.normpath(os.path.join(folder, thread.polled_file.path)))
        try:
            changed = os.stat(f"/proc/{pid}/root{polled.path}").st_mtime
        except FileNotFoundError:
            thread.polled_file = replace(polled, exists=False)
            continue
        holders = tuple(sorted(descriptors.get(polled.path, {}).keys() - {pid}))
        age = max(0, int(time.time() - changed))
        thread.polled_file = replace(polled, exists=True, age_seconds=age, holders=holders)
