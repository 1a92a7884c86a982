"""A slice of benchmarks/planted_faults.py, for the languages that the catalogue's jobs lack."""

import pytest

from support.mpis import INTEL_ABI, MPICH4, OPENMPI4, OPENMPI5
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
