"""Naming the call that started the collective which a line of Python waits for."""

from hangscope.collectors.runtimes.mpi.program.python_starts import started_by

SOURCE = """\
request = comm.Ibcast(data)
request.Wait()  # MPI_Ibcast
comm.Ibarrier().Wait()  # MPI_Ibarrier
if rank:
    request = comm.Ireduce(data, None)
    while not request.Test():  # MPI_Ireduce
        pass
else:
    request = comm.Igather(data, None)
request.Wait()  # None
request = start_it(comm)
request.Wait()  # None
request = comm.Ibarrier()
def finish(request):
    request.Wait()  # None
"""


def test_only_a_call_that_must_have_made_the_request_is_named(tmp_path):
    path = tmp_path / "program.py"
    path.write_text(SOURCE)
    for number, line in enumerate(SOURCE.splitlines(), start=1):
        if expected := line.partition("# ")[2]:
            assert str(started_by(str(path), number)) == expected, line
