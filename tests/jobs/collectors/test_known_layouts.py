"""What is learned of a library is kept, and never changes an answer."""

import msgspec
import pytest

from hangscope import load_bundle
from support.jobs import mpi_job
from support.mpis import OPENMPI4, OPENMPI5
from support.tools import HANGSCOPE, run
from support.training import await_stillness


def attach(job):
    """Returns the log, and all that was read of each rank's library."""
    bundle = job.folder / "bundle.zip"
    bundle.unlink(missing_ok=True)
    log = run([HANGSCOPE, "attach", "--pid", job.pid, "-v", "--window=0", "-o", bundle]).stderr
    (node,) = load_bundle(bundle).nodes
    ranks = [process for process in node.processes if process.role == "rank"]
    return log, {p.rank: (p.threads[0].call, node.mpi_states[p.mpi_state]) for p in ranks}


@pytest.mark.parametrize("mpi", [OPENMPI4, OPENMPI5], ids=lambda mpi: mpi.name)
def test_a_warm_or_damaged_cache_gives_the_same_reading(mpi, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with mpi_job(mpi, "common_hangs.c", "halo", ranks=4) as job:
        await_stillness(job, running=4)
        log, cold = attach(job)
        assert "knew" not in log
        assert [message.tag for message in cold[2][1].arrived].count(99) >= 1
        log, warm = attach(job)
        assert "knew MPI_Irecv" in log
        assert "knew early messages" in log
        assert warm == cold

        (cache,) = (tmp_path / "hangscope").iterdir()
        install, entries = msgspec.msgpack.decode(cache.read_bytes())
        values = [*entries.values()]
        misplaced = dict(zip(entries, [values[-1], *values[:-1]], strict=True))
        first = next(iter(entries))
        misplaced[first] = entries[first][:-1] + bytes([entries[first][-1] ^ 1])
        cache.write_bytes(msgspec.msgpack.encode((install, misplaced)))
        log, damaged = attach(job)
        assert "knew" not in log
        assert damaged == cold
