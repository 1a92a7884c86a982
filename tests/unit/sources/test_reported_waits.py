"""What frameworks and debuggers say of a hang. The lines in this file are simulated."""

import pytest

from hangscope.attachment import analyze_files
from hangscope.sharing.publish import publish
from hangscope.sharing.redaction import Private
from support.pasting import PREFIXES, answer_of, behind, diagnosis_of_text, wrapped
from support.tools import TESTS

REPORTS = TESTS / "data/reports"
# The verdict, the signature, the culprits and the victims.
EXPECTED = {
    "ddt-stacks.csv": ("stalled", "root-stuck-in-gather", "", ""),
    "gdb-one-stack-handler.txt": ("stalled", "crash-handler-stuck", "", ""),
    "horovod-missing-ranks.txt": ("stalled", "rank-never-arrived", "5", ""),
    "jax-barrier-timeout.txt": ("failed", "rank-never-arrived", "2", "0-1"),
    "nccl-dump-signal-idle-rank.txt": ("failed", "nccl-watchdog-timeout", "2", "0-1,3"),
    "nccl-ras-mismatch.txt": ("stalled", "rank-never-arrived", "17", ""),
    "padb-tree.txt": ("stalled", "collective-mismatch", "29", "0-28,30-47"),
    "pyspy-one-stack-build-lock.txt": ("stalled", "polling-file", "", ""),
    "ray-nccl-subgroup.txt": ("failed", "nccl-watchdog-timeout", "6", "4-5,7"),
    "stat-merged.dot": ("stalled", "straggler", "203", "0-202,204-511"),
    "strace-sigttou.txt": ("stalled", "rank-stopped", "", ""),
    "torch-clients-joined.txt": ("failed", "rendezvous-incomplete", "3", "0-2"),
    "torch-collective-fingerprint.txt": ("failed", "collective-mismatch", "3", "0-2"),
    "torch-ddp-parameter-count.txt": ("failed", "model-mismatch", "1", "0,2"),
    "torch-loader-worker-killed.txt": ("failed", "rank-crashed", "1", "0,2"),
    "torch-monitored-barrier.txt": ("failed", "rank-never-arrived", "2", "0-1"),
    "vllm-worker-exception.txt": ("failed", "rank-crashed", "2", ""),
    "xla-rendezvous-stuck.txt": ("failed", "device-thread-absent", "", ""),
}
NOTHING = ("unknown", None, None)


@pytest.mark.parametrize("name", EXPECTED)
def test_each_kind_of_report_and_its_public_copy(tmp_path, name):
    result = analyze_files([REPORTS / name])
    assert (*answer_of(result.diagnosis), result.diagnosis.findings[0].victims) == EXPECTED[name]
    assert not [gap for gap in result.diagnosis.gaps if "look like stacks" in gap.what]
    assert publish(result.capture, tmp_path, Private()).is_same_diagnosis


@pytest.mark.parametrize("name", EXPECTED)
def test_any_prefix_or_width_gives_the_same(tmp_path, name):
    text = (REPORTS / name).read_text()
    forms = {prefix: behind(prefix, text) for prefix in PREFIXES}
    if not name.startswith(("stat", "strace", "nccl-ras")):
        forms |= {width: wrapped(text, width) for width in (80, 97, 120)}
    answers = {form: answer_of(diagnosis_of_text(tmp_path, forms[form])) for form in forms}
    assert {form: a for form, a in answers.items() if a != EXPECTED[name][:3]} == {}


def timeout(rank, member=None, prefix="[Rank {}]", operation="ALLREDUCE", results=4):
    return (
        f"[rank{rank}]:[E] {prefix.format(rank if member is None else member)}"
        f" Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType={operation}, "
        f"NumelIn=4, NumelOut={results}, Timeout(ms)=600000) ran for 600048 milliseconds\n"
    )


def dump_signal(rank, enqueued, completed):
    return (
        f"[rank{rank}]:[E] [PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal "
        f"due to a collective timeout from  rank 0 and we will try our best. "
        f"Last enqueued NCCL work: {enqueued}, last completed NCCL work: {completed}.This is\n"
    )


def raised(rank, error):
    lines = (
        "Traceback (most recent call last):",
        '  File "/srv/fit.py", line 9, in <module>',
        error,
    )
    return "".join(f"{'' if rank is None else f'[rank{rank}]: '}{line}\n" for line in lines)


def store_barrier(rank, joined):
    return raised(
        None,
        "RuntimeError: Timed out initializing process group in store based barrier on rank: "
        f"{rank}, for key: store_based_barrier_key:1 (world_size=4, worker_count={joined})",
    )


def fingerprint(rank, other, shapes):
    def running(who):
        return (
            f"Rank {who} is running collective: CollectiveFingerPrint(SequenceNumber=4, "
            f"OpType=ALLREDUCE, TensorShape=[{shapes[who]}], TensorDtypes=Float)"
        )

    start = "RuntimeError: Detected mismatch between collectives on ranks."
    return raised(rank, f"{start} {running(rank)}, but {running(other)}.")


def ras(*lines, total=8):
    return "\n".join(("Job summary", f"  2  4  1  {total}  {total}", *lines, ""))


def ray(pid, text):
    return f"(RayTrainWorker pid={pid}, ip=192.0.2.7) {text}"


def torchrun(rank, code):
    return (
        "Root Cause (first observed failure):\n[0]:\n"
        f"  rank      : {rank} (local_rank: {rank})\n  exitcode  : {code} (pid: 11)\n"
    )


CUT_OFF = "".join(raised(r, "RuntimeError: Connection closed by peer [::1]:5") for r in (0, 1))
SUBGROUP = "[PG GUID 5(tp) Rank {}]"
STALL = (
    "One or more tensors were submitted to be reduced, gathered or broadcasted by subset of ranks "
    "and are waiting for remainder of ranks for more than 60 seconds.\n"
)
XLA = "[id=0] This thread has been waiting for `all reduce` for 20 seconds and may be stuck.\n"
TASK = "/job:jax_worker/replica:0/task:"
NCCL, ARRIVED = "nccl-watchdog-timeout", "rank-never-arrived"
CASES = {
    "the watchdog of torch 2.14": (
        "".join(timeout(r, prefix="[PG GUID 0(default_pg) Rank {}]") for r in (0, 2)),
        ("failed", NCCL, "1"),
    ),
    "dump signals only": (
        "".join(dump_signal(r, 3 if r == 1 else 4, 3) for r in range(4)),
        ("failed", NCCL, "1"),
    ),
    "dump signals of ranks that all wait": (
        timeout(0) + "".join(dump_signal(r, 9, 8) for r in range(4)),
        ("failed", NCCL, ""),
    ),
    "a group with a stride": (
        "".join(timeout(1 + 4 * m, m, SUBGROUP) for m in (0, 1, 3)),
        ("failed", NCCL, "9"),
    ),
    "the last member of a group": (
        "".join(timeout(4 + m, m, SUBGROUP, "_ALLGATHER_BASE", 16) for m in (0, 1, 2)),
        ("failed", NCCL, "7"),
    ),
    "a whole group": (
        "".join(timeout(1 + m, m, SUBGROUP) for m in range(4)),
        ("failed", NCCL, ""),
    ),
    "a group with no world ranks": (
        "".join(timeout(0, m, SUBGROUP).removeprefix("[rank0]:") for m in (0, 1, 3)),
        ("failed", NCCL, ""),
    ),
    "lines that Ray folded": (
        timeout(0) + timeout(3) + timeout(1).replace("\n", " [repeated 2x across cluster]\n"),
        ("failed", NCCL, ""),
    ),
    "Ray Train's list of ranks": (
        "- (node_id=ab, ip=192.0.2.7, pid=412) world_rank=5, local_rank=1\n"
        + "".join(ray(412, line) for line in raised(None, "KeyError: 3").splitlines(True)),
        ("failed", "rank-crashed", "5"),
    ),
    "the store's barrier": (
        "".join(store_barrier(rank, 3) for rank in (0, 1, 3)),
        ("failed", "rendezvous-incomplete", "2"),
    ),
    "one rank's word of the store": (store_barrier(0, 3), ("failed", "rendezvous-incomplete", "")),
    "leftovers on the store": (store_barrier(0, 6), ("stalled", "rendezvous-incomplete", "")),
    "several ranks miss a barrier": (
        raised(0, "RuntimeError: [Rank 0]: Ranks 4, 5 failed to pass monitoredBarrier in 5 ms"),
        ("failed", ARRIVED, "4-5"),
    ),
    "a barrier in a group": (
        raised(4, "RuntimeError: [Rank 0]: Rank 2 failed to pass monitoredBarrier in 5 ms"),
        ("stalled", ARRIVED, ""),
    ),
    "a crash before a barrier": (
        raised(2, "KeyError: 3")
        + raised(0, "RuntimeError: [Rank 0]: Rank 2 failed to pass monitoredBarrier in 5 ms"),
        ("failed", "rank-crashed", "2"),
    ),
    "shapes differ": (
        "".join(fingerprint(r, 0 if r == 1 else 1, (5, 7, 5)) for r in range(3)),
        ("failed", "collective-mismatch", "1"),
    ),
    "two ranks differ": (fingerprint(0, 1, (5, 7)), ("failed", "collective-mismatch", "")),
    "DDP's first collective never finished": (
        "".join(
            timeout(r)
            + raised(
                r,
                f"RuntimeError: DDP expects same model across all ranks, but Rank {r} has 9 "
                "params, while rank 0 has inconsistent 0 params.",
            )
            for r in range(3)
        ),
        ("failed", NCCL, ""),
    ),
    "a rank vanishes": (
        "".join(raised(r, "RuntimeError: Connection closed by peer [::1]:5") for r in (0, 2, 3)),
        ("failed", "rank-missing", "1"),
    ),
    "only victims are heard": (CUT_OFF, ("failed", "only-victims", "")),
    "torchrun saw a rank killed": (CUT_OFF + torchrun(2, -9), ("failed", "rank-missing", "2")),
    "torchrun names a victim first": (CUT_OFF + torchrun(0, 1), ("failed", "only-victims", "")),
    "a worker's own error outweighs its death": (
        raised(2, "KeyError: 3") + "Worker proc VllmWorker-0 died unexpectedly\n",
        ("failed", "rank-crashed", "2"),
    ),
    "a crash just before another rank's timeout": (
        raised(None, "KeyError: 3") + timeout(0).removeprefix("[rank0]:"),
        ("failed", "rank-crashed", ""),
    ),
    "JAX's older names": (
        f"Barrier timed out.\n# of tasks that reached the barrier: 6/8.\nThe first task at the "
        f"barrier: {TASK}1. Some timed out task names:\n{TASK}6\n{TASK}3\n\n7 steps done\n",
        ("failed", ARRIVED, "3,6"),
    ),
    "JAX's heartbeats": (
        f"UNAVAILABLE: The following tasks are unhealthy (stopped sending heartbeats):\n{TASK}3\n",
        ("failed", "rank-missing", "3"),
    ),
    "one heartbeat": (f"Task {TASK}2 heartbeat timeout. This\n", ("failed", "rank-missing", "2")),
    "Horovod with no tags": (f"{STALL}Missing ranks:\n2: [a, b]\n", ("stalled", ARRIVED, "2")),
    "Horovod under srun": (f"0: {STALL}0: Missing ranks:\n0: 2!: [a]\n", ("stalled", ARRIVED, "2")),
    "old Horovod": (f"{STALL}Stalled ops:a [missing ranks: 3]\n", ("stalled", ARRIVED, "3")),
    "Horovod's latest warning": (
        f"{STALL}Missing ranks:\n2: [a]\n{STALL}Missing ranks:\n3: [b]\n",
        ("stalled", ARRIVED, "3"),
    ),
    "Horovod goes on": (f"{STALL}Missing ranks:\n2: [a]\n" + "step done\n" * 50, NOTHING),
    "XLA's warning": (XLA, ("stalled", "device-thread-absent", "")),
    "XLA goes on": (f"{XLA}Thread is unstuck! Warning above was a false-positive.\n", NOTHING),
    "a worker of vLLM dies": (
        "ERROR [x.py:1] Worker proc VllmWorker-3 died unexpectedly, shutting down executor.\n"
        + raised(
            None, "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue"
        ),
        ("failed", "rank-missing", "3"),
    ),
    "an older worker of vLLM": (
        "".join(
            f"(VllmWorker rank=1 pid=77) {x}" for x in raised(None, "KeyError: 3").splitlines(True)
        ),
        ("failed", "rank-crashed", "1"),
    ),
    "vLLM compiles": (
        "No available block found in 60 second.\n" + "INFO: GET /health 200 OK\n" * 50,
        NOTHING,
    ),
    "RAS lists those behind": (
        ras(
            "#0-0 (5d1c) MISMATCH",
            "6 ranks have launched up to operation 9",
            "2 ranks have launched up to operation 8",
            *(f"Rank {r} -- GPU 1 managed by process 88 on node 10.6.2.3" for r in (1, 5)),
        ),
        ("stalled", ARRIVED, "1,5"),
    ),
    "RAS speaks of a group": (
        ras(
            "#0-0 (5d1c) MISMATCH",
            "3 ranks have launched up to operation 9",
            "Rank 2 has launched up to operation 8 -- GPU 1 managed by process 88 on node 10.6.2.3",
        ),
        ("stalled", ARRIVED, ""),
    ),
    "RAS misses a rank": (
        ras(
            "0  1  2  3-4  8  7  RUNNING  INCOMPLETE",
            "#0-0 (5d1c) INCOMPLETE",
            "Missing communicator data from 1 rank",
            "Rank 7 -- GPU 3 managed by process 37 on node n1",
        ),
        ("failed", "rank-missing", "7"),
    ),
    "RAS of a healthy job": (ras("0  1  2  4  8  8  RUNNING  OK"), NOTHING),
    "STAT with counts": (
        'digraph G {\n0 [label="/"];\n1 [label="main"];\n2 [label="PMPI_Barrier"];\n'
        '3 [label="solve"];\n0 -> 1 [label="64:[0]"]\n'
        '1 -> 2 [label="63:[0]"]\n1 -> 3 [label="1:[9]"]\n}\n',
        ("stalled", "straggler", "9"),
    ),
    "one stack in an X probe": (
        "#0  0x00007f0000001000 in poll () from /lib/libc.so.6\n"
        "#1  0x00007f0000002000 in XOpenDisplay () from /lib/libX11.so.6\n"
        "#2  0x00007f0000003000 in hwloc_topology_load () from /lib/libhwloc.so.15\n",
        ("stalled", "display-probe", ""),
    ),
    "a stop that ended": (
        "--- SIGTTOU {si_signo=SIGTTOU} ---\n--- SIGCONT {si_signo=SIGCONT} ---\nclose(3) = 0\n",
        NOTHING,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_other_forms_and_near_misses(tmp_path, case):
    text, expected = CASES[case]
    assert answer_of(diagnosis_of_text(tmp_path, text)) == expected


def test_a_rank_that_is_ahead_is_not_said_to_lag(tmp_path):
    text = ras("7 ranks have launched up to operation 8", "Rank 2 has launched up to operation 9")
    assert diagnosis_of_text(tmp_path, text).summary.startswith("Rank 2 launched more")


def test_each_crash_keeps_its_own_error():
    diagnosis = analyze_files([TESTS / "data/private/exception_messages.log"]).diagnosis
    assert diagnosis.summary == "Ranks 1-3 crashed, of different errors or at different places"


@pytest.mark.parametrize(
    "trace",
    [
        "read(0,  <detached ...>",
        "read(0, ",
        "16:57:14.769485 [00007f65ae1622ad] read(0,  <detached ...>",
        "5691<cat> read(0,  <detached ...>",
        "[pid  5691<cat>]      0.000000 [   0] read(0,  <unfinished ...>",
    ],
)
def test_strace_of_a_process_that_already_waits(tmp_path, trace):
    """These lines are the real output of strace 6.1."""
    assert answer_of(diagnosis_of_text(tmp_path, trace)) == ("stalled", "stdin-read", "")


def test_strace_of_a_wait_with_a_timeout(tmp_path):
    trace = "restart_syscall(<... resuming interrupted read ...> <detached ...>"
    assert "is in restart_syscall" in diagnosis_of_text(tmp_path, trace).summary


@pytest.mark.parametrize("thread", ["Thread 7", "Thread 7 (gil)", 'Thread 7 (idle): "MainThread"'])
def test_py_spy_of_a_core_and_paths_with_spaces(tmp_path, thread):
    text = f"Rank 0:\n{thread}\n    wait (threading.py:320)\n    step (My Runs (2)/fit.py:12)\n"
    location = diagnosis_of_text(tmp_path, text).ranks[0].location
    assert (location.function, location.line) == ("step", 12)
