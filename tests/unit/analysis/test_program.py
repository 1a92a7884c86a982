"""Which variables tell, and whose a frame is. The frames and values are invented."""

import pytest

from hangscope import diagnose
from hangscope.analysis.job.own_calls import native_path, native_via, script_via
from hangscope.analysis.libraries.known import is_named, known_libraries
from hangscope.analysis.program.rank_patterns import follows_rank
from hangscope.analysis.program.variables import Variable
from hangscope.model.capture import Frame
from support.simulation import simulated_job


@pytest.mark.parametrize(
    ("name", "values", "follows"),
    [
        ("r", "0 1 2 3", True),
        ("first_row", "100 125 150 175", True),
        ("right", "1 2 3 0", True),
        ("left", "-2 0 1 2", True),
        ("colour", "0 1 0 1", True),
        ("is_root", "true false false false", True),
        ("peer", "1 0", True),
        ("converged", "true false false false", False),
        ("failed", "0 0 0 1", False),
        ("iter", "10 10 11 10", False),
        ("iter", "10 11", False),
        ("error", "0.5 nan 0.5", False),
    ],
)
def test_what_only_follows_the_rank(name, values, follows):
    by_rank = dict(enumerate(values.split()))
    assert (
        follows_rank(
            Variable(name, "main", [*by_rank], [*by_rank.values()]), len(by_rank), is_tested=False
        )
        == follows
    )


@pytest.mark.parametrize(
    ("function", "module", "via", "library"),
    [
        ("VecNorm", "/sw/libpetsc.so.3", "VecNorm", "PETSc"),
        ("KSPSolve", "/home/a/solver", "KSPSolve", "PETSc"),
        ("pdgesv_", "/sw/libmkl_scalapack_lp64.so", "pdgesv", "ScaLAPACK"),
        ("ncmpi_put_vara_int_all", "/sw/libpnetcdf.so", "ncmpi_put_vara_int_all", "netCDF"),
        ("HYPRE_PCGSolve", "/sw/libHYPRE.so", "HYPRE_PCGSolve", "hypre"),
        ("void fft::plan<float>", "/sw/libfft.so", "fft::plan", None),
    ],
)
def test_the_call_into_a_shared_or_linked_in_library(function, module, via, library):
    main = Frame("main", "/home/a/solver.c", 7, "/home/a/solver")
    stack = (Frame("inner", module=module), Frame(function, module=module), main)
    assert native_path(stack) == (main,)
    found = native_via(stack, main)
    assert (found.name, found.library and found.library.name) == (via, library)
    assert not library or found.library.is_collective(via)


def test_a_script_calls_a_package():
    path = "/usr/lib/python3/dist-packages/h5py/_hl/files.py"
    via = script_via((Frame("File.close", path, 5), Frame("File.__exit__", path, 9)), ())
    assert via.name == "h5py.File.close" and via.library.is_collective(via.name)


def test_every_piece_of_advice_has_one_valid_pattern():
    for library in known_libraries():
        for advice in library.advice:
            assert bool(advice.some) != bool(advice.every)
            assert not is_named("main", advice.some or advice.every)


def test_a_stripped_solver_is_placed_by_the_last_function_before_its_mpi_layer():
    """The stacks are those of OpenFOAM's icoFoam, shortened."""
    layer, volume = "/usr/lib/libPstream.so", "/usr/lib/libfiniteVolume.so"

    def solver(offset, function=None):
        return Frame(function, module="/usr/bin/icoFoam", offset=offset)

    capture = simulated_job(ranks=2, hosts=("node1",))
    node = capture.nodes[0]
    node.stacks[0] = (Frame("read", module=layer), solver(3), solver(2, "needReference"), solver(1))
    callers = [Frame(name, module=volume) for name in ("updateCoeffs", "fvmLaplacian")]
    node.stacks[1] = (Frame("reduce", module=layer), *callers, solver(4))
    assert [group.where for group in diagnose(capture).groups] == ["needReference", "updateCoeffs"]
