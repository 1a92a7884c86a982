"""The communication calls around a line, and the conditions under which they are made."""

import pytest

from hangscope.analysis.blame.expressions import ranks_singled_out, value_of
from hangscope.collectors.source.excerpts import excerpt_of
from hangscope.collectors.source.files import SourceFile

C = """#define ON_ROOT if (me == 0)
enum { WORK = 3, RESULT };
static void report(int to, int tag) {
    if (to >= 0) MPI_Send(&x, 1, MPI_INT, to, tag, MPI_COMM_WORLD);
}
int main() {
    int me = -1;
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    ON_ROOT { report(1, WORK); }
    MPI_Barrier(MPI_COMM_WORLD);
    if (me > 0 && !done) report(me - 1, RESULT);
}
"""
FORTRAN = """program main
  integer, parameter :: work = 3, result = work + 1
  call MPI_Comm_rank(MPI_COMM_WORLD, me, error)
  if (me .eq. 0) call report(1, work)
  call MPI_Barrier(MPI_COMM_WORLD, error)
  if (me .gt. 0 .and. .not. done) then
    call report(me - 1, result)
  end if
contains
  subroutine report(to, tag)
    if (to >= 0) call MPI_Send(x, 1, MPI_INTEGER, to, tag, &
                               MPI_COMM_WORLD, error)
  end subroutine
end program
"""
PYTHON = """from mpi4py import MPI
WORK = 3
world = MPI.COMM_WORLD
me = world.Get_rank()
def report(to, tag):
    if to >= 0:
        world.send(x, dest=to, tag=tag)
if me == 0:
    report(1, WORK)
world.Barrier()
if me > 0 and not done:
    report(me - 1, WORK + 1)
"""


def calls_at(name, text, words):
    line = next(at for at, code in enumerate(text.split("\n"), 1) if words in code)
    return excerpt_of(SourceFile(name, text, 0), line).calls


@pytest.mark.parametrize(
    ("name", "text"), [("a.c", C), ("a.f90", FORTRAN), ("a.py", PYTHON)], ids=["c", "f", "py"]
)
def test_each_language_gives_the_same_calls(name, text):
    first, here, last = calls_at(name, text, "Barrier")
    assert [(call.name, call.order, call.group) for call in (first, here, last)] == [
        ("MPI_Send", "earlier", "WORLD"),
        ("MPI_Barrier", "here", "WORLD"),
        ("MPI_Send", "later", "WORLD"),
    ]

    def as_made_by(call, **variables):
        guards = [value_of(guard.condition, variables) for guard in call.guards]
        return guards, value_of(call.peer, variables), value_of(call.tag, variables)

    assert as_made_by(first, RANK=0) == ([True, True], 1, 3)
    assert as_made_by(last, RANK=2, done=False) == ([True, True], 1, 4)
    assert as_made_by(last, RANK=2)[0] == [None, True]
    assert as_made_by(last, RANK=0)[0] == [False, False]


def test_a_variable_that_changes_on_the_way_is_unknown():
    text = "void f(int peer) {\nMPI_Barrier(c);\npeer++;\nMPI_Send(b, 1, t, peer, 0, c);\n}\n"
    assert value_of(calls_at("a.c", text, "Barrier")[-1].peer, {"peer": 1}) is None


@pytest.mark.parametrize(
    ("condition", "ranks"),
    [
        ("RANK == 0", {0}),
        ("not 2 != comm.rank", {2}),
        ("not my_rank", {0}),
        ("step > 5 and trainer.is_global_zero", {0}),
        ("RANK % 2 == 0", set()),
        ("frank == 0", set()),
    ],
)
def test_the_ranks_that_a_condition_names(condition, ranks):
    assert ranks_singled_out(condition) == ranks


@pytest.mark.parametrize(
    "text", ["__import__('os').abort()", "9 ** 9 ** 9", "1 // 0", "(" * 250, "'a' * 9"]
)
def test_an_expression_from_a_bundle_is_never_run(text):
    assert value_of(text, {}) is None


def test_the_cases_of_a_switch_are_branches():
    cases = "case 0:\nMPI_Bcast(b);\nbreak;\ncase 1:\ncase 2:\nMPI_Barrier(c);\nbreak;\n"
    text = f"void f() {{\nswitch (n) {{\n{cases}default:\nMPI_Scan(b);\n}}\nMPI_Gather(b);\n}}\n"
    orders = [call.order for call in calls_at("a.c", text, "Barrier")]
    assert orders == ["other arm", "here", "other arm", "later"]
    guards = [guard for call in calls_at("a.c", text, "Gather") for guard in call.guards]
    assert [value_of(guard.condition, {"n": 0}) for guard in guards] == [True, None, False]


def test_only_the_methods_of_communicators_are_calls_of_mpi():
    text = "import mpi4py\nrow = comm.Split(0)\nplt.scatter(x)\nrow.barrier()\nsock.send(x)\n"
    assert [call.name for call in calls_at("a.py", text, "barrier")] == ["MPI_Barrier"]
