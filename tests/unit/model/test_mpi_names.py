"""Telling MPI's files and calls by name."""

import pytest

from hangscope.model.calls import meaning_of
from hangscope.model.capture import Frame
from hangscope.model.mpi_names import is_core_library, mpi_entry


@pytest.mark.parametrize("compiler", ["amd", "aocc", "cray", "gnu_123", "intel", "nvidia"])
def test_crays_libraries(compiler):
    assert is_core_library(f"/opt/cray/pe/lib64/libmpi_{compiler}.so.12")
    assert not is_core_library(f"/opt/cray/pe/lib64/libmpifort_{compiler}.so.12")
    assert not is_core_library("/opt/cray/pe/lib64/libmpi_gtl_hsa.so.0")


@pytest.mark.parametrize(
    ("function", "entry"),
    [("MPI_Finalize", ("MPI_Finalize", 1)), ("mpi_finalize", ("MPI_Barrier", 0))],
)
def test_only_the_exact_name_makes_a_wrapper(function, entry):
    frames = [Frame("PMPI_Barrier", module="/lib/libmpi.so.40"), Frame(function, module="/app")]
    assert mpi_entry([*frames, Frame("main", module="/app")]) == entry


def test_where_a_call_that_starts_a_collective_puts_its_request():
    assert meaning_of("MPI_Ibcast").request_place == 5
    assert meaning_of("MPI_Bcast_init").request_place == 6
    assert meaning_of("MPI_Isend").request_place is None
