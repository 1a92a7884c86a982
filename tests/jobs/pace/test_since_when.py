"""Since when a job has stood still."""

import os
import time

from msgspec.structs import replace

import hangscope
from hangscope.reports.terminal import plain_text
from support.jobs import mpi_job
from support.mpis import OPENMPI4

HOUR = 3600


def test_the_last_output_and_data_file_give_the_estimate():
    with mpi_job(OPENMPI4, "faults.c", "file_lock") as job:
        for name, hours in (("job.log", 5), ("restart.h5", 3)):
            os.utime(job.folder / name, (time.time() - hours * HOUR,) * 2)
        diagnosis = job.attach()
    since = diagnosis["since"]
    assert (since["output_age_seconds"] // HOUR, since["data_age_seconds"] // HOUR) == (5, 3)
    assert since["data_file"] == str(job.folder / "restart.h5")
    assert since["seconds"] == diagnosis["job"]["elapsed_seconds"] < HOUR

    # The same job, as if a scheduler had started it on four nodes eight hours ago.
    capture = hangscope.load_bundle(diagnosis["bundle"])
    hosts = [*capture.job.hosts, "n2", "n3", "n4"]
    older = replace(capture.job, user="ada", hosts=hosts, cpus=256, elapsed_seconds=8 * HOUR)
    text = " ".join(plain_text(hangscope.diagnose(replace(capture, job=older))).split())
    assert (
        "about 3 hours, an estimate from the last output (5 hours) and write to restart.h5" in text
    )
    assert "ada's job has had 4 nodes and 256 CPUs for 8 hours; 12 node hours lost" in text
