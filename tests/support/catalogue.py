"""For each signature, a real job that shows it, and what must be said of that job."""

from dataclasses import dataclass

from support.jobs import mpi_job
from support.mpis import OPENMPI4


@dataclass(frozen=True)
class Case:
    signature: str
    verdict: str
    culprits: str
    name: str = ""
    program: str = "faults.c"
    ranks: int = 3
    flags: tuple[str, ...] = ()
    evidence: str = ""

    @property
    def id(self):
        return f"{self.name or self.signature}-{self.program.rpartition('.')[2]}"

    def job(self, mpi=OPENMPI4, fixed=False):
        arguments = [self.name or self.signature.replace("-", "_"), *["fixed"] * fixed]
        return mpi_job(mpi, self.program, *arguments, ranks=self.ranks, flags=self.flags)


COARRAYS = ("-g", "-fcoarray=lib", "-lcaf_openmpi")
LOCAL_CASES = (
    Case("root-stuck-in-gather", "hung", "1"),
    Case("collective-skipped", "hung", "2"),
    Case("collective-skipped", "hung", "2", "pickled_allreduce", "faults.py"),
    Case("collective-mismatch", "hung", "1"),
    Case("collective-mismatch", "hung", "0", "root_mismatch", evidence="(root 1)"),
    Case("communicator-mismatch", "hung", "2"),
    Case("collective-io", "hung", "1"),
    Case("collective-in-destructor", "hung", "1", program="destructor.cpp"),
    Case("collective-in-destructor", "hung", "2", program="faults.py"),
    Case("recv-cycle", "hung", "1-2", evidence="tag 7 from rank 2"),
    Case("recv-cycle", "hung", "1-2", "heartbeat"),
    Case("recv-cycle", "hung", "0-1", "stuck_beside_workers", ranks=4),
    Case("recv-cycle", "hung", "1-2", "intercommunicator", evidence="tag 7 from rank 2"),
    Case("send-cycle", "hung", "0-2", evidence="4 MiB"),
    Case("wait-cycle", "hung", "0-2", evidence="tag 2 from rank 1"),
    Case("tag-mismatch", "hung", "0,2", evidence="tag 8"),
    Case("message-never-sent", "hung", "0,2"),
    Case("poll-loop", "stalled", "1"),
    Case("poll-loop", "stalled", "1", "sleepy_poll_loop"),
    Case("poll-loop", "stalled", "1", program="faults.py"),
    Case("rma-lock-held", "hung", "1"),
    Case(
        "coarray-sync",
        "hung",
        "1",
        program="coarrays.f90",
        flags=COARRAYS,
        evidence="image 2: sync images",
    ),
    Case("straggler", "stalled", "1"),
    Case("rank-stopped", "stalled", "1"),
    Case("crash-handler-stuck", "stalled", "2", evidence="took a signal at faults.c"),
    Case("error-then-finalize", "hung", "1", evidence="mesh.dat"),
    Case("error-then-finalize", "hung", "1", program="faults.py", evidence="negative density"),
    Case("uninterruptible-wait", "stalled", "1"),
    Case("stdin-read", "stalled", "0"),
    Case("pipe-full", "hung", "1"),
    Case("file-lock", "hung", "1", evidence="restart.h5"),
    Case("file-lock", "stalled", "1", "lock_held_by_a_thread"),
    Case("mutex-deadlock", "hung", "2", evidence="owner: thread"),
    Case("gil-deadlock", "hung", "1", program="faults.py", evidence="the GIL"),
    Case("child-stuck", "stalled", "0"),
)

# Healthy, though each looks the same in every sample.
DECEPTIVE = (
    ("faults.c", "bare_barrier", 3),
    ("faults.c", "bare_ping_pong", 3),
    ("faults.c", "halo_with_one_counter", 3),
    ("faults.c", "wildcard_master", 3),
    ("faults.c", "large_messages", 3),
    ("faults.c", "allreduce", 6),
    ("faults.py", "ping_pong_in_pairs", 4),
    ("faults.py", "slow_leader", 3),
)
