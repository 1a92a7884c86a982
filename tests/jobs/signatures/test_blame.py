"""Real jobs whose smallest repair is not the first that comes to mind."""

import pytest

from support.jobs import local_job, mpi_job
from support.mpis import MPICH4, OPENMPI4, published
from support.planted.recording import YIELDING
from support.tools import (
    PROGRAMS,
    causes,
    marked_line,
    outcome,
    require_root,
    require_tools,
    require_x86,
    wait_until,
)
from support.training import PYTHON, SETTINGS, free_port

# The ranks, the signature, the culprits, and some words of the finding.
CASES = {
    "any_tag_took_it.c": (4, "tag-mismatch", "0", "an earlier MPI_ANY_TAG"),
    "diverged_earlier.c": (4, "collective-mismatch", "0", "made an extra MPI_Allreduce"),
    "farm_lost_task.c": (4, "result-never-sent", None, "cannot open input_1.dat"),
    "fence_left_out.c": (4, "collective-skipped", "3", "left out MPI_Win_fence"),
    "gil_held_in_mpi.py": (3, "gil-deadlock", "1", "holds the GIL inside MPI_Recv"),
    "recv_cycle_with_idle_requests.c": (3, "recv-cycle", "0-2", ""),
    "root_reduces_first.c": (4, "collective-mismatch", "0", "MPI_Reduce"),
    "send_behind_collective.c": (4, "crossed-order", "0", "rank 0 would send it later"),
    "skip_in_each_row.c": (6, "collective-skipped", "1,4", ""),
    "skip_under_macro.c": (4, "collective-skipped", "2", "left out MPI_Gatherv, and"),
    "threads_cross_collectives.c": (3, "threads-share-group", "2", "write_output"),
    "two_started_on_wrong_comm.c": (4, "communicator-mismatch", "2", ""),
    "wildcard_collector_lacks_one.c": (4, "message-never-sent", "2", "keeps rank 2 from the send"),
    "wildcard_cycle_with_bystanders.c": (4, "recv-cycle", "0,3", ""),
    "wrong_tag_many_senders.c": (4, "tag-mismatch", "0", ""),
}
LIBRARY = """
class Space:
    def __init__(self, world):
        self._own = world.Dup()

    def refine(self):
        others = [rank for rank in range(self._own.size) if rank != self._own.rank]
        sends = [self._own.isend("cells", rank, tag=3) for rank in others]
        return sends, [self._own.recv(source=rank, tag=3) for rank in others]
"""
BLACK_HOLE = """
ip link set lo mtu 9000 up
nft 'add table inet switch
     add chain inet switch input { type filter hook input priority 0; }
     add rule inet switch input tcp dport 20000-20009 meta length > 1500 drop
     add rule inet switch input tcp sport 20000-20009 meta length > 1500 drop'
exec "$0" -n 2 --mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo \\
    --mca btl_tcp_port_min_v4 20000 "$1"
"""
ONLY_THE_STORE = """
ip link set lo up
nft 'add table inet site
     add chain inet site input { type filter hook input priority 0; }
     add rule inet site input tcp flags & (syn | ack) == syn tcp dport != 29500 drop'
export MASTER_PORT=29500 WORLD_SIZE=2
RANK=0 "$0" "$1" & RANK=1 "$0" "$1" & wait
"""


def job_of(program, *arguments, ranks=4, mpi=OPENMPI4):
    require_x86()
    options = {"ranks": ranks, "flags": ("-g", "-O1"), "environment": YIELDING}
    return mpi_job(mpi, f"blame/{program}", *arguments, **options)


def diagnosis_when(job, has_settled):
    """Attach until the job has got as far as its fault."""

    def settled():
        diagnosis = job.attach(window="0.5")
        return has_settled(diagnosis) and diagnosis

    return wait_until(settled, job.output, seconds=60)


def is_hung(diagnosis):
    return diagnosis["verdict"] == "hung"


def words_of(diagnosis):
    first = diagnosis["findings"][0]
    return "\n".join([first["title"], first["cause"], *first["evidence"], *first["advice"]])


@pytest.mark.parametrize("mpi", [OPENMPI4, MPICH4], ids=lambda mpi: mpi.name)
@pytest.mark.parametrize("program", CASES)
def test_the_smallest_repair_is_named(program, mpi):
    ranks, signature, culprits, words = CASES[program]
    with job_of(program, ranks=ranks, mpi=mpi) as job:
        diagnosis = diagnosis_when(job, is_hung)
        complaint = job.output().rpartition("rank ")[2].partition(":")[0]
    assert outcome(diagnosis) == ("hung", signature, culprits or complaint)
    assert causes(diagnosis) == [signature] and words in words_of(diagnosis)


def test_a_farm_that_loses_no_task_is_progressing():
    with job_of("farm_lost_task.c", "fixed") as job:
        assert outcome(job.attach(window="0.5")) == ("progressing", None, None)


def test_counts_of_different_rounds_are_not_compared():
    with job_of("healthy_gatherv_round_ahead.c") as job:
        verdict, signature, _ = outcome(job.attach(window="0.5"))
    assert verdict != "hung" and signature in (None, "straggler")


def test_a_librarys_collective_under_a_condition_on_the_rank(tmp_path):
    installed = tmp_path / "site-packages"
    (installed / "meshes").mkdir(parents=True)
    (installed / "meshes/__init__.py").write_text(LIBRARY)
    with job_of("library_user.py", installed, ranks=3) as job:
        diagnosis = diagnosis_when(job, is_hung)
    assert outcome(diagnosis) == ("hung", "collective-skipped", "0")
    words, line = words_of(diagnosis), marked_line("blame/library_user.py", "guard")
    assert f"library_user.py:{line}" in words and "refine is collective, so call it" in words
    assert "tag" not in " ".join(diagnosis["findings"][0]["advice"])


def test_two_threads_on_one_process_group():
    require_x86()
    script = published(PROGRAMS / "blame/threads_share_a_group.py")
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=3", "--master-addr=127.0.0.1"]
    with local_job([PYTHON, *launcher, f"--master-port={free_port()}", script], SETTINGS, 3) as job:
        diagnosis = diagnosis_when(job, is_hung)
    assert outcome(diagnosis) == ("hung", "threads-share-group", "2")
    assert "save_checkpoint" in words_of(diagnosis)


def in_own_network(script, *arguments, environment):
    require_root()
    require_tools("nft", "unshare", "ip")
    return local_job(["unshare", "--net", "bash", "-ec", script, *arguments], environment, ready=2)


def test_a_path_that_drops_large_packets():
    (program,) = OPENMPI4.command("blame/small_then_large.c")
    settings = OPENMPI4.environment | YIELDING
    with in_own_network(BLACK_HOLE, OPENMPI4.mpiexec, program, environment=settings) as job:
        diagnosis = diagnosis_when(job, lambda found: "retransmits" in str(found["findings"]))
    assert outcome(diagnosis) == ("stalled", "mtu-mismatch", "")


def test_a_firewall_that_lets_only_the_store_through():
    script = published(PROGRAMS / "blame/gloo_pair.py")
    with in_own_network(ONLY_THE_STORE, PYTHON, script, environment=SETTINGS) as job:
        diagnosis = diagnosis_when(job, lambda found: "connect-blocked" in causes(found))
    assert causes(diagnosis) == ["connect-blocked"]
