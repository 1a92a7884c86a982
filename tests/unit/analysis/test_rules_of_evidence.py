"""Simulated captures in which something was not read, or could still move."""

import copy

import pytest
from msgspec.structs import replace

from hangscope import diagnose
from hangscope.analysis.work_between import work_between
from hangscope.model.capture import Call, Communicator, File, Operation, Process
from support.simulation import job_in_calls

FINALIZE, BARRIER = Call("MPI_Finalize"), Call("MPI_Barrier", 0)


def recv(peer):
    return Call("MPI_Recv", 0, operations=(Operation("recv", peer, 7, 4, 0),))


def answer(capture):
    diagnosis = diagnose(capture)
    return diagnosis.verdict, [(f.signature, f.confidence, f.culprits) for f in diagnosis.findings]


def test_an_error_in_the_log_lifts_no_doubt():
    capture = job_in_calls([FINALIZE, BARRIER, BARRIER], log="error: cannot open mesh.dat")
    assert answer(capture) == ("hung", [("error-then-finalize", "high", "0")])
    capture.nodes[0].fabric_packets = 5_000_000
    assert answer(capture) == ("stalled", [("error-then-finalize", "medium", "0")])


def test_unknown_members_are_not_the_whole_world():
    unread = Call("MPI_Allreduce")
    assert answer(job_in_calls([unread, unread, FINALIZE])) == (
        "stalled",
        [("collective-skipped", "low", "")],
    )
    assert answer(job_in_calls([unread, unread, None])) == ("stalled", [("straggler", "low", "")])


def test_an_unread_communicator_is_no_other_one():
    _, findings = answer(job_in_calls([BARRIER, Call("MPI_Barrier"), FINALIZE]))
    assert [signature for signature, *_ in findings] == ["collective-skipped"]


def test_requests_that_are_all_complete_wait_for_nobody():
    diagnosis = diagnose(job_in_calls([Call("MPI_Waitall", operations=()), BARRIER, BARRIER]))
    assert diagnosis.verdict == "stalled"
    assert not any(finding.culprits for finding in diagnosis.findings)


def test_an_unread_root_is_not_known_to_match():
    diagnosis = diagnose(job_in_calls([Call("MPI_Bcast", 0, root, 8) for root in (0, 0, None)]))
    assert (diagnosis.verdict, diagnosis.findings) == ("stalled", [])
    assert "the root of MPI_Bcast" in diagnosis.gaps[0].what


@pytest.mark.parametrize(("launch", "is_gone"), [("step 4711.0", True), ("hydra 3", False)])
def test_ranks_are_gone_only_if_we_looked_where_they_would_be(launch, is_gone):
    capture = job_in_calls([BARRIER] * 4, hosts=("node1", "node2"))
    capture.nodes[1].processes = []  # as for ranks that ssh started without the job's variables
    for process in capture.nodes[0].processes:
        process.world = launch
    assert (answer(capture) == ("hung", [("rank-missing", "high", "2-3")])) == is_gone
    assert (diagnose(capture).verdict == "hung") == is_gone


def test_six_ranks_that_wait_for_one_are_victims():
    (finding,) = diagnose(job_in_calls([BARRIER, *[recv(0)] * 6])).findings
    assert (finding.culprits, finding.victims) == ("0", "1-6")


def test_a_tie_names_both_sides_and_says_so():
    (finding,) = diagnose(job_in_calls([BARRIER, Call("MPI_Allreduce", 0)])).findings
    assert finding.culprits == "0-1" and "cannot say which side" in finding.evidence[-1]


def test_ranks_that_were_not_seen_could_outvote_the_majority():
    capture = job_in_calls([BARRIER, *[Call("MPI_Allreduce", 0)] * 2])
    capture.nodes[0].communicators = [Communicator("0-7", 0)]
    for process in capture.nodes[0].processes:
        process.world_size = 8
    assert answer(capture) == ("hung", [("collective-mismatch", "low", "")])


def test_a_rank_alone_waits_for_no_other():
    assert "only it could send" in diagnose(job_in_calls([recv(0), FINALIZE])).summary


def test_torch_is_advised_in_its_own_terms():
    (finding,) = diagnose(job_in_calls([Call("dist.recv")] * 2)).findings
    assert finding.signature == "recv-cycle"
    assert "MPI" not in " ".join([finding.title, finding.cause, *finding.advice])


def _use_cpu(process):
    process.threads.append(replace(process.threads[0], tid=1, call=None, stack=5, cpu_ms=0))


WORK = {
    "": lambda node: None,
    "processes have": lambda node: node.processes.append(Process(7, 1000, "gzip")),
    "a thread": lambda node: _use_cpu(node.processes[0]),
    "a file": lambda node: node.processes[0].files.append(File(9, "file", "/tmp/x", True, 8)),
    "data": lambda node: setattr(node.processes[1], "total_io_bytes", 1 << 20),
}


@pytest.mark.parametrize("sign", WORK)
def test_work_between_two_proofs_is_found(sign):
    first = job_in_calls([recv(1), recv(0)])
    second = copy.deepcopy(first)
    for process in second.nodes[0].processes:
        process.threads[0].total_cpu_ms += 10_000  # they spin while they wait
    WORK[sign](second.nodes[0])
    found = work_between(first, second, 10, is_hung=True)
    assert sign in found if sign else found is None
