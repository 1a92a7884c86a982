"""NCCL jobs of the CUDA build of PyTorch, on the pretend GPU."""

import pytest

from support.nccl_cases import CASES
from support.pretend_gpu import JOBS, pretend_gpu
from support.tools import diagnosis_of, hangscope, outcome, wait_until

HEALTHY = (
    "absent",
    "absent-nccl2",
    "backward",
    "ring-blocking",
    "batch",
    "fsdp",
    "pipeline",
    "graph",
)


@pytest.fixture(scope="module")
def gpu():
    with pretend_gpu() as running:
        yield running


@pytest.mark.parametrize("name", CASES)
def test_hang(gpu, name):
    with CASES[name].job(gpu) as job:
        diagnosis = job.attach("--deadline=100")
    CASES[name].check(diagnosis)


@pytest.mark.parametrize("name", HEALTHY)
def test_the_job_without_its_fault_is_progressing(gpu, name):
    with CASES[name].job(gpu, "fixed") as job:
        assert outcome(job.attach()) == ("progressing", None, None)


def test_the_log_of_the_real_watchdog_names_the_absent_rank(gpu):
    with gpu.torchrun(JOBS, "absent", environment={"TIMEOUT": "20"}) as job:
        wait_until(lambda: job.output().count("Last enqueued NCCL work") >= 3, job.output)
        diagnosis = diagnosis_of(hangscope("analyze", job.folder / "job.log", "--json"))
    assert outcome(diagnosis)[2] == "1"
