"""NCCL hangs that scripts/record-nccl-captures recorded on the pretend GPU."""

import msgspec
import pytest

from hangscope import load_bundle
from hangscope.analysis.diagnose import diagnose_capture
from hangscope.model.capture import Gpu
from support.blanking import SIGNATURES
from support.nccl_cases import CASES, RECORDED
from support.pretend_gpu import JOBS
from support.tools import marked_line, outcome


def diagnosis_of(name, gpus=None):
    """`gpus` gives simulated answers of NVML, from the pid of each rank."""
    capture = load_bundle(RECORDED / f"{name}.zip")
    if gpus:
        node = capture.nodes[0]
        node.gpus = gpus({p.rank: p.pid for p in node.processes if p.role == "rank"})
    return msgspec.to_builtins(diagnose_capture(capture, SIGNATURES))


@pytest.mark.parametrize("name", CASES)
def test_a_recorded_hang_gets_its_answer(name):
    CASES[name].check(diagnosis_of(name))


def test_the_listing_has_the_collective_and_the_wait_for_it():
    ranks = {line["number"]: line["ranks"] for line in diagnosis_of("absent")["source"][0]["lines"]}
    assert ranks[marked_line(JOBS, "absent")] == ranks[marked_line(JOBS, "item")] == "0,2"


LOST, ERRORS = "has fallen off the bus", "has had 1 uncorrected memory errors since its last reset"


def working(pids):
    return [Gpu(index, "", 100, (pid,)) for index, pid in enumerate(pids)]


@pytest.mark.parametrize(
    ("name", "gpus", "expected"),
    [
        ("kernel", lambda pids: [*working([pids[0], pids[2]]), Gpu(2, fault=LOST)], "1"),
        # In a container NVML lists the host's pids.
        ("kernel", lambda pids: [*working([7, 8]), Gpu(2, fault=LOST)], ""),
        ("kernel", lambda pids: [*working([7, 8, 9]), Gpu(3, "", 0, (), ERRORS)], ""),
        ("kernel", lambda pids: [Gpu(0, "", 100, (pids[0],), ERRORS)], "0"),
        ("absent", lambda pids: [Gpu(0, "", 100, (pids[0],), ERRORS)], "1"),
    ],
)
def test_a_faulty_gpu_blames_only_a_rank_that_it_holds_up(name, gpus, expected):
    assert outcome(diagnosis_of(name, gpus))[2] == expected
