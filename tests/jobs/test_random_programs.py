"""A seeded slice of benchmarks/call_accuracy.py."""

import pytest

from support.call_accuracy import Score, score_random_program
from support.mpis import INTEL_NEW, INTEL_OLD, MPICH4, MPICH5, OPENMPI4, OPENMPI5
from support.tools import require_x86

STRIPPED = "-O2 stripped"
LOCAL = [
    (OPENMPI4, "mpi_f08", STRIPPED),
    (OPENMPI4, "c", STRIPPED),
    (OPENMPI5, "c++", STRIPPED),
    (OPENMPI5, "mpi4py", "-O0"),
    (MPICH4, "mpi", "-O0"),
    (MPICH4, "mpi4py", "-O0"),
    (MPICH5, "c", STRIPPED),
    (INTEL_OLD, "c", "-O0"),
    (INTEL_NEW, "mpif.h", STRIPPED),
    (INTEL_NEW, "c", STRIPPED),
]
ACROSS_NODES = [(OPENMPI4, "c", STRIPPED), (MPICH5, "c", STRIPPED), (INTEL_NEW, "c", STRIPPED)]


@pytest.mark.parametrize("across_nodes", [False, True])
def test_calls_are_read_and_never_wrong(request, across_nodes):
    require_x86()
    lab = request.getfixturevalue("lab") if across_nodes else None
    score = Score()
    # 2027 puts a rank with a pending send alone on its node, where no trial send can be made.
    for seed, (mpi, language, build) in enumerate(
        ACROSS_NODES if lab else LOCAL, 2025 if lab else 0
    ):
        score.add(score_random_program(mpi, language, build, seed, lab))
    assert score.wrong == []
    assert score.recovered["blocking"] >= 0.98 * score.total["blocking"] > 0, score.missed
    assert score.recovered["recv"] >= 0.9 * score.total["recv"] > 0, score.missed
