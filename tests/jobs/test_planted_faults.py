"""A slice of benchmarks/planted_faults.py, for the languages that the catalogue's jobs lack."""

import pytest

from hangscope import diagnose, load_bundle
from support.mpis import INTEL_ABI, INTEL_NEW, INTEL_OLD, MPICH4, MPICH5, OPENMPI4, OPENMPI5
from support.planted.programs import planted_program
from support.planted.scoring import run_planted
from support.tools import require_x86


@pytest.mark.parametrize(
    ("mpi", "language", "fault"),
    [
        (MPICH4, "mpi", ("nonblocking", "blocking form")),
        (OPENMPI4, "mpi", ("persistent", "no start")),
        (OPENMPI5, "mpi4py", ("nonblocking", "communicator")),
        (INTEL_ABI, "c", ("between_groups", "tag")),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_the_planted_fault_is_named(mpi, language, fault):
    require_x86()
    outcome = run_planted(planted_program(1, language, fault), mpi, language, ("-O2", "-s"))
    assert outcome.is_right and not outcome.wrong_values, outcome


# In each, what follows from the fault looks like a fault of another kind, or of another rank.
MISLEADING = {
    "a count of 0 from Python": (6028, INTEL_OLD, "mpi4py"),
    "a count of 0 before an exchange": (6124, INTEL_OLD, "c"),
    "a wrong source before an epoch": (6034, INTEL_OLD, "c"),
    "a wrong destination before an epoch": (6106, INTEL_OLD, "c"),
    "a wrong source between both forms of a reduce": (6051, MPICH5, "c"),
    "a wrong tag before an all-to-all": (6109, INTEL_ABI, "c"),
    "a root in the blocking form": (6060, OPENMPI4, "mpi4py"),
    "a skipped gather before an exchange": (6061, OPENMPI5, "mpi4py"),
    "a skipped reduce before another collective": (6110, OPENMPI4, "mpi"),
    "a skipped gather before persistent requests": (7005, MPICH5, "c"),
    "a rank that is a round behind its neighbours": (7144, INTEL_OLD, "mpi4py"),
    "a count of 0 before an epoch": (7169, INTEL_NEW, "c"),
    "a wrong communicator before a nonblocking call": (7197, MPICH5, "mpi4py"),
    "a skipped gather before a neighbourhood call": (8017, INTEL_ABI, "c"),
    "a message never sent before another exchange": (8010, OPENMPI4, "c"),
    "one sender on a wrong communicator": (8195, INTEL_NEW, "c"),
    "a wrong root on the way to the right one": (9015, MPICH5, "mpi4py"),
    "a wrong root that has finished": (11131, INTEL_ABI, "c"),
    "a count of 0 before a neighbourhood call": (11141, INTEL_NEW, "mpi4py"),
    "another collective, whose rank has finished": (11064, OPENMPI4, "mpi4py"),
    "a lock that only one other rank ever took": (11072, MPICH4, "c"),
    "a wrong root that awaits a rank which has gone on": (10009, MPICH4, "c"),
    "one root against one": (6092, OPENMPI4, "mpi"),
    "one collective against one": (6097, OPENMPI5, "mpi4py"),
    "a stray message that is copied with wide vectors": (6071, INTEL_NEW, "c"),
    "a group that needs a new block": (6083, INTEL_NEW, "mpi4py"),
}


@pytest.mark.parametrize(("seed", "mpi", "language"), MISLEADING.values(), ids=MISLEADING)
def test_the_fault_is_told_from_its_consequences(seed, mpi, language):
    require_x86()
    outcome = run_planted(planted_program(seed, language), mpi, language, ("-O2", "-s"))
    assert outcome.is_right and not outcome.wrong_values, outcome


def test_a_count_of_0_in_a_loop_is_not_said_to_be_a_skipped_call():
    require_x86()
    outcome = run_planted(planted_program(7222, "c"), INTEL_OLD, "c", ("-O2", "-s"))
    (cause, *_) = diagnose(load_bundle(outcome.bundle)).findings
    assert cause.title.startswith("Rank 0 left out MPI_Gatherv or passed a count of 0")
    assert cause.confidence == "medium"


@pytest.mark.parametrize(
    ("seed", "mpi"), [(11122, INTEL_OLD), (11083, OPENMPI5), (12109, OPENMPI5)]
)
def test_a_fault_that_leaves_no_trace_blames_nobody_else_with_confidence(seed, mpi):
    require_x86()
    outcome = run_planted(planted_program(seed, "mpi4py"), mpi, "mpi4py", ())
    assert outcome.hung and not outcome.is_confidently_wrong, outcome
