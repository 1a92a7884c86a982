"""The Python API on a real job."""

import hangscope
from support.jobs import mpi_job
from support.mpis import OPENMPI4


def test_attach_load_and_diagnose(tmp_path):
    with mpi_job(OPENMPI4, "extra_gather.c", ranks=2) as job:
        attachment = hangscope.attach(pid=job.pid, window=1, output=str(tmp_path))
    assert attachment.diagnosis.findings[0].signature == "root-stuck-in-gather"
    capture = hangscope.load_bundle(attachment.bundle)
    assert capture == attachment.capture
    assert hangscope.diagnose(capture).findings == attachment.diagnosis.findings
