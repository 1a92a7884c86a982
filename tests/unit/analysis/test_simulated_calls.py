"""Verdicts on simulated captures, against a model of MPI's matching rules."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hangscope.analysis.diagnose import diagnose_capture
from hangscope.analysis.rules.signatures import BUILT_IN, load_folders
from hangscope.model.capture import (
    Call,
    CollectiveCount,
    Communicator,
    Frame,
    MpiState,
    Operation,
    PendingCollective,
    Syscall,
)
from hangscope.model.ranksets import unfold
from support.simulation import job_in_calls

SIGNATURES = load_folders([BUILT_IN])
SIZE = 4
ranks, tags = st.integers(0, SIZE - 1), st.integers(0, 1)
operations = st.one_of(
    st.builds(Operation, st.just("send"), ranks, tags, st.just(1 << 20), st.just(0)),
    st.builds(
        Operation,
        st.just("recv"),
        ranks | st.just("any"),
        tags | st.just("any"),
        st.none(),
        st.just(0),
    ),
)
calls = st.one_of(
    st.none(),
    st.sampled_from([Call("MPI_Barrier", 0), Call("MPI_Allreduce", 0), Call("MPI_Finalize")]),
    operations.map(lambda op: Call(f"MPI_{op.kind.title()}", 0, operations=(op,))),
    st.builds(
        lambda name, ops: Call(name, operations=tuple(ops)),
        st.sampled_from(["MPI_Waitall", "MPI_Waitany"]),
        st.lists(operations, min_size=1, max_size=3),
    ),
)


def diagnose(calls, **options):
    return diagnose_capture(simulated(calls, **options), SIGNATURES)


def simulated(calls, window=2.0, packets=0, io_bytes=0, shared=(), log="", **of_threads):
    """`shared` has the sets of ranks whose common pages changed."""
    capture = job_in_calls(calls, log=log, **of_threads)
    (node,) = capture.nodes
    capture.window = node.window = window
    node.fabric_packets = packets
    node.shared_activity = [tuple(node.processes[rank].pid for rank in users) for users in shared]
    node.stacks = [(*stack, Frame("Py_RunMain")) for stack in node.stacks]
    for process in node.processes:
        process.io_bytes = io_bytes
    return capture


def can_never_finish(calls):
    """Ranks are freed one by one, and a free rank may do anything that another needs."""

    def is_matched(rank, op):
        return any(
            {op.kind, theirs.kind} == {"send", "recv"}
            and op.peer in (other, "any")
            and theirs.peer in (rank, "any")
            and (op.tag == theirs.tag or "any" in (op.tag, theirs.tag))
            for other, call in enumerate(calls)
            for theirs in (call and call.operations) or ()
        )

    def can_finish(rank, call):
        if not call.operations:
            return all(other in free or theirs == call for other, theirs in enumerate(calls))
        ready = (
            is_matched(rank, op) or (bool(free) if op.peer == "any" else op.peer in free)
            for op in call.operations
        )
        return any(ready) if call.name == "MPI_Waitany" else all(ready)

    free = {rank for rank, call in enumerate(calls) if not call}
    for _ in calls:
        free |= {rank for rank, call in enumerate(calls) if call and can_finish(rank, call)}
    return set(range(len(calls))) - free


@given(st.lists(calls, min_size=SIZE, max_size=SIZE))
def test_hung_exactly_when_some_rank_can_never_finish(calls):
    diagnosis, doomed = diagnose(calls), can_never_finish(calls)
    assert (diagnosis.verdict == "hung") == bool(doomed)
    if doomed and diagnosis.findings:
        assert unfold(diagnosis.findings[0].culprits) <= doomed


def recv(peer):
    return Call("MPI_Recv", 0, operations=(Operation("recv", peer, 7, 4, 0),))


def test_victims_are_not_blamed():
    (finding, *_) = diagnose([recv(1), recv(3), Call("MPI_Barrier", 0), recv(1)]).findings
    assert (finding.signature, finding.culprits, finding.confidence) == (
        "recv-cycle",
        "1,3",
        "high",
    )


def test_ranks_that_left_a_reduce_prove_no_deadlock():
    diagnosis = diagnose([Call("MPI_Reduce", 0, root=0), Call("MPI_Finalize"), None])
    assert (diagnosis.verdict, diagnosis.findings[0].culprits) == ("stalled", "2")


def test_unread_arguments_give_inferred_edges():
    diagnosis = diagnose([Call("MPI_Recv"), Call("MPI_Recv")])
    assert (diagnosis.verdict, diagnosis.findings[0].confidence) == ("stalled", "medium")
    assert all(edge.inferred for edge in diagnosis.edges)


def test_unread_peers_blame_no_rank_that_may_be_a_victim():
    (finding, *_) = diagnose([Call("MPI_Barrier"), Call("MPI_Recv"), Call("MPI_Recv")]).findings
    assert (finding.culprits, finding.confidence) == ("", "low")
    assert "waiting for each other" in " ".join(finding.evidence)


def test_one_sample_proves_nothing():
    diagnosis = diagnose([recv(1), recv(0)], window=0.0)
    assert (diagnosis.verdict, diagnosis.findings[0].confidence) == ("unknown", "low")


@pytest.mark.parametrize(
    "calls",
    [
        [Call("MPI_Waitall"), Call("MPI_Waitall")],
        [Call("MPI_Send"), Call("MPI_Recv")],
        [Call("MPI_Comm_accept"), Call("MPI_Barrier", 0)],
    ],
)
def test_what_might_yet_complete_is_not_hung(calls):
    assert diagnose(calls).verdict == "stalled"


def test_a_wildcard_blames_the_rank_that_left():
    (finding, *_) = diagnose([recv("any"), recv(0), Call("MPI_Finalize")]).findings
    assert (finding.signature, finding.culprits) == ("message-never-sent", "0,2")


@pytest.mark.parametrize(("packets", "verdict"), [(0, "hung"), (5_000_000, "stalled")])
def test_rdma_traffic_may_be_the_awaited_message(packets, verdict):
    assert diagnose([recv(1), Call("MPI_Barrier", 0)], packets=packets).verdict == verdict


@pytest.mark.parametrize(("written", "verdict"), [(0, "hung"), (1 << 30, "stalled")])
def test_slow_collective_io_is_no_deadlock(written, verdict):
    calls = [Call("MPI_File_write_all", 0), Call("MPI_Barrier", 0)]
    assert diagnose(calls, io_bytes=written).verdict == verdict


@pytest.mark.parametrize(("stayed", "verdict"), [(True, "hung"), (False, "stalled")])
def test_a_cycle_beside_traffic_needs_proof_that_its_calls_never_ended(stayed, verdict):
    calls = [recv(1), recv(0), None]
    assert diagnose(calls, shared=[(0, 1, 2)], stayed_in_call=stayed).verdict == verdict


def test_a_rank_that_moves_within_the_rendezvous_is_not_absent():
    capture = simulated([Call("dist.init_process_group")] * 2)
    for process in capture.nodes[0].processes:
        process.world_size = 3
    capture.nodes[0].processes[1].threads[0].earlier_python_stack = 0
    (finding, *_) = diagnose_capture(capture, SIGNATURES).findings
    assert (finding.signature, finding.culprits) == ("rendezvous-incomplete", "2")


def test_a_copy_between_ranks_is_progress():
    copying = Syscall("process_vm_readv", spinning=True)
    assert diagnose([recv(1), recv(0)], syscall=copying).verdict == "progressing"


@pytest.mark.parametrize(
    "exception", ["ValueError: no mesh", "app.io.Corrupt: no mesh", "MemoryError"]
)
def test_other_output_inside_a_traceback_is_not_its_exception(exception):
    lines = ["Traceback (most recent call last):", '  File "a.py", line 3, in read', "ready"]
    log = "\n".join([*lines, "step: 4", '  File "b.py", line 9, in parse', exception, "done"])
    (finding, *_) = diagnose([Call("MPI_Finalize"), Call("MPI_Barrier", 0)], log=log).findings
    assert finding.evidence[-2:] == ['log: File "b.py", line 9, in parse', f"log: {exception}"]


@pytest.mark.parametrize(("awaited", "culprits"), [([1, 0, 0, 0], ["0-1"]), ([None, 0, 0, 1], [])])
def test_a_circle_inside_a_broadcast_shows_roots_that_were_not_read_to_differ(awaited, culprits):
    awaits = [None if rank is None else (rank,) for rank in awaited]
    diagnosis = diagnose([Call("MPI_Bcast", 0, size=8, awaits=ranks) for ranks in awaits])
    assert diagnosis.verdict == "stalled"
    assert [f.culprits for f in diagnosis.findings if not f.note] == culprits


def first_cause(calls, libraries=()):
    """Each rank's library holds its entry of `libraries`. Communicator 1 is a copy of the world."""
    capture = simulated(calls)
    (node,) = capture.nodes
    node.communicators = [node.communicators[0], Communicator(f"0-{len(calls) - 1}", 480)]
    node.mpi_states = list(libraries)
    for at, process in enumerate(node.processes[: len(libraries)]):
        process.mpi_state = at
    cause = diagnose_capture(capture, SIGNATURES).findings[0]
    return cause.signature, cause.culprits, cause.confidence


def waiting_for(name, root=None, awaits=None):
    collective = PendingCollective(name, root, 1, awaits)
    return Call("MPI_Wait", operations=(Operation(communicator=0, collective=collective),))


@pytest.mark.parametrize(("awaits", "confidence"), [(None, "medium"), ((1,), "high")])
def test_a_rank_alone_in_a_broadcast_may_lie_behind_one_that_left_it_out(awaits, confidence):
    calls = [Call("MPI_Bcast", 0, root=1, size=8, awaits=awaits), *[Call("MPI_Barrier", 0)] * 3]
    assert first_cause(calls) == ("collective-mismatch", "0", confidence)


def test_a_broadcast_from_another_root_is_named_where_loops_are_not_read():
    lone = Call("MPI_Bcast", 0, root=1, size=8, awaits=(1,), message_tag=2)
    library = MpiState(collective_messages=(Operation("send", 3, 2, 8, 0),))
    found = first_cause([lone, *[Call("MPI_Finalize")] * 3], [library])
    assert found == ("collective-mismatch", "0", "medium")


def test_unlike_collectives_of_one_number_come_before_what_others_went_on_to():
    receive = Call("MPI_Wait", operations=(Operation("recv", 0, 7, None, 0),))
    calls = [waiting_for("MPI_Iallreduce", awaits=(1,)), receive, Call("MPI_Finalize")]
    calls.append(waiting_for("MPI_Ireduce", root=3, awaits=(0,)))
    assert first_cause(calls)[:2] == ("collective-mismatch", "0")  # rank 1 has finished without it


def test_a_neighbourhood_collective_is_no_nonblocking_one_on_another_communicator():
    def library(on_world, on_copy, *messages):
        counts = (CollectiveCount(0, on_world), CollectiveCount(1, on_copy))
        return MpiState(collective_messages=messages, collective_counts=counts)

    ahead = Call("MPI_Neighbor_alltoall", 1, awaits=(1, 3), message_tag=287)
    calls = [ahead, *[waiting_for("MPI_Iallgather", awaits=(0,))] * 3]
    libraries = [library(0, 1, Operation("send", 1, 287, 4, 0)), *[library(1, 0)] * 3]
    assert first_cause(calls, libraries)[:2] == ("collective-mismatch", "0")
