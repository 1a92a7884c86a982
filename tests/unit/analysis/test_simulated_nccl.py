"""Simulated ranks that wait for their GPUs, with dumps in the form of NCCL's Flight Recorder."""

import pickle
from types import SimpleNamespace

import pytest

from hangscope.analysis.diagnose import diagnose_capture
from hangscope.analysis.rules.signatures import BUILT_IN, load_folders
from hangscope.analysis.runtimes.torch.gpu_reports import ras_evidence
from hangscope.model.capture import Call, Frame, Node, TorchState
from hangscope.model.flight_recorder import group_histories, groups_of, parse_dump
from hangscope.model.frames.device_calls import device_call
from support.simulation import job_in_calls

SIGNATURES = load_folders([BUILT_IN])
DONE = ("0", "all_reduce", 1, "completed")
CONFIG = {name: {"name": name, "desc": "", "ranks": "[0, 1, 2]"} for name in "01"}


def dump_of(calls):
    entries = [
        {
            "record_id": order,
            "pg_id": int(group),
            "process_group": (group, "mesh_tp" if group == "1" else "default_pg"),
            "profiling_name": f"nccl:{name}",
            "collective_seq_id": sequence,
            "is_p2p": " " in name or name == "coalesced",
            "input_sizes": [[4, 8]],
            "input_dtypes": ["BFloat16"],
            "state": state[0] if state else "scheduled",
        }
        for order, (group, name, sequence, *state) in enumerate(calls)
    ]
    return parse_dump(pickle.dumps({"entries": entries, "pg_config": CONFIG}))


def outcome_of(*ranks):
    capture = job_in_calls([Call("cudaStreamSynchronize")] * len(ranks))
    node = capture.nodes[0]
    node.communicators = [*node.communicators]

    def index(communicator):
        node.communicators.append(communicator)
        return len(node.communicators) - 1

    for process in (process for process in node.processes if process.role == "rank"):
        dump = dump_of([DONE, *ranks[process.rank]])
        histories = group_histories(dump, groups_of(dump), index, None)
        process.torch = TorchState(process.rank, len(ranks), tuple(histories.values()))
    diagnosis = diagnose_capture(capture, SIGNATURES)
    first = diagnosis.findings[0]
    return diagnosis.verdict, first.signature, first.culprits


REDUCE, BROADCAST, OTHER_GROUP = (
    ("0", "all_reduce", 2),
    ("0", "broadcast", 2),
    ("1", "all_reduce", 1),
)


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        (([REDUCE], [BROADCAST], [REDUCE]), ("hung", "collective-mismatch", "1")),
        (([REDUCE], [], [REDUCE]), ("stalled", "device-stuck", "1")),
        (([REDUCE], [REDUCE], [REDUCE]), ("stalled", "stuck-in-library", "")),
        (
            ([REDUCE, OTHER_GROUP], [OTHER_GROUP, REDUCE], [REDUCE, OTHER_GROUP]),
            ("stalled", "collective-cycle", "1"),
        ),
    ],
)
def test_the_recorder_says_what_the_gpu_waits_for(ranks, expected):
    assert outcome_of(*ranks) == expected


def test_the_parts_of_a_finished_batch_are_finished():
    dump = dump_of(
        [("0", "send 0->2", 0), ("0", "coalesced", 0, "completed"), ("0", "recv 0<-1", 0)]
    )
    calls = group_histories(dump, groups_of(dump), lambda _: 0, None)["0"].calls
    assert [(call.peer, call.finished) for call in calls] == [(2, True), (1, False)]


def test_a_pickle_that_names_code_is_refused():
    with pytest.raises(ValueError, match="refers to code"):
        parse_dump(pickle.dumps({"entries": print}))


@pytest.mark.parametrize(
    ("frames", "name"),
    [
        ("?@libcuda.so.1 cudaMemcpyAsync_ptsz@libcudart.so.13 copy@libc10.so", "cudaMemcpyAsync"),
        ("?@libcuda.so.1 cudaLaunchKernel@solver main@solver", "cudaLaunchKernel"),
        ("?@libhsa-runtime64.so.1 hipDeviceSynchronize@libamdhip64.so f@a", "hipDeviceSynchronize"),
        ("poll@libc.so.6 pncclGroupEnd@libnccl.so.2 main@solver", "ncclGroupEnd"),
        ("poll@libc.so.6 ?@libcuda.so.1 start_thread@libc.so.6", None),
        ("?@libcuda.so.1 cudaEventQuery@libcudart.so.13 main@solver", None),
        ("cuTile@solver main@solver", None),
    ],
)
def test_frames_of_a_wait_for_a_gpu(frames, name):
    parts = (frame.split("@") for frame in frames.split())
    found = device_call(
        [Frame(function.strip("?") or None, module=file) for function, file in parts]
    )
    assert (found and found[0]) == name


def test_a_rank_that_never_finished_what_its_peers_did_has_failed():
    done = (*REDUCE, "completed")
    later = [done, ("1", "broadcast", 1)]
    assert outcome_of(later, [REDUCE], later) == ("stalled", "device-stuck", "1")


def test_the_root_of_a_broadcast_can_finish_before_the_others():
    root = [(*BROADCAST, "completed"), ("0", "all_reduce", 3)]
    assert outcome_of(root, [BROADCAST], [BROADCAST])[1:] == ("stuck-in-library", "")


def test_a_receive_can_stay_unfinished_while_later_collectives_finish():
    dump = dump_of([("0", "recv 0<-1", 0), ("0", "all_reduce", 1, "completed")])
    calls = group_histories(dump, groups_of(dump), lambda _: 0, None)["0"].calls
    assert [call.finished for call in calls] == [False, True]


def test_the_lines_of_ras_that_name_processes_are_kept():
    counts = [f"  {9 - n} ranks have launched up to operation {n}" for n in range(6)]
    named = [f"  Rank {n} -- GPU {n} managed by process 7{n} on node 127.0.0.1" for n in (1, 2)]
    report = "\n".join(
        ["  Communicator ranks have different AllReduce operation counts", *counts, *named]
    )
    evidence = ras_evidence(SimpleNamespace(nodes=[Node("a", nccl_report=report)]))
    assert evidence[-2:] == [f"NCCL's RAS report: {line.strip()}" for line in named]


def test_of_two_ranks_the_one_that_leaves_a_loop_may_be_the_right_one():
    rounds = [("0", "all_reduce", number, "completed") for number in range(2, 9)]
    ranks = [*rounds, ("0", "broadcast", 9)], [*rounds, ("0", "all_reduce", 9)]
    assert outcome_of(*ranks)[1:] == ("collective-mismatch", "0-1")


def test_of_two_ranks_the_one_that_breaks_its_pattern_is_wrong():
    names = ["broadcast", "all_gather", "all_reduce"] * 3
    rounds = [("0", name, number, "completed") for number, name in enumerate(names, 2)]
    ranks = [*rounds, ("0", "broadcast", 11)], [*rounds, ("0", "all_gather", 11)]
    assert outcome_of(*ranks)[1:] == ("collective-mismatch", "1")
