"""What is learned of a library is kept, and never changes an answer."""

import logging
import os
import time

import msgspec
import pytest

from hangscope import load_bundle
from hangscope.model.verbose import log
from hangscope.model.wire import Request, Selector
from hangscope.sources.live import programs
from hangscope.sources.live.fanout import Fanout
from hangscope.sources.live.layout_relay import LayoutRelay
from hangscope.sources.live.transports.local import Local
from support.jobs import local_job, mpi_job
from support.mpis import OPENMPI4, OPENMPI5
from support.tools import HANGSCOPE, run, wait_until
from support.training import await_stillness


def attach(job):
    """Returns the log, and all that was read of each rank's library."""
    bundle = job.folder / "bundle.zip"
    bundle.unlink(missing_ok=True)
    said = run([HANGSCOPE, "attach", "--pid", job.pid, "-v", "--window=0", "-o", bundle]).stderr
    (node,) = load_bundle(bundle).nodes
    ranks = [process for process in node.processes if process.role == "rank"]
    return said, {p.rank: (p.threads[0].call, node.mpi_states[p.mpi_state]) for p in ranks}


@pytest.mark.parametrize("mpi", [OPENMPI4, OPENMPI5], ids=lambda mpi: mpi.name)
def test_a_warm_or_damaged_cache_gives_the_same_reading(mpi, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with mpi_job(mpi, "common_hangs.c", "halo", ranks=4) as job:
        await_stillness(job, running=4)
        said, cold = attach(job)
        assert "knew" not in said
        assert [message.tag for message in cold[2][1].arrived].count(99) >= 1
        said, warm = attach(job)
        assert "knew MPI_Irecv" in said
        assert "knew early messages" in said
        assert warm == cold

        (cache,) = (tmp_path / "hangscope").iterdir()
        install, entries = msgspec.msgpack.decode(cache.read_bytes())
        values = [*entries.values()]
        misplaced = dict(zip(entries, [values[-1], *values[:-1]], strict=True))
        first = next(iter(entries))
        misplaced[first] = entries[first][:-1] + bytes([entries[first][-1] ^ 1])
        cache.write_bytes(msgspec.msgpack.encode((install, misplaced)))
        said, damaged = attach(job)
        assert "knew" not in said
        assert damaged == cold


def test_a_later_job_finds_the_cache_wherever_its_libraries_lie(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    rank = [*OPENMPI4.command("common_hangs.c"), "halo"]
    attaches = []
    for order in ([], ["setarch", "--addr-compat-layout"]):
        command = [OPENMPI4.mpiexec, "-n", "4", *order, *rank]
        with local_job(command, OPENMPI4.environment, ready=4) as job:
            await_stillness(job, running=4)
            attaches.append(attach(job))
    (_, cold), (said, warm) = attaches
    assert "knew MPI_Irecv" in said
    assert [call.name for call, _ in warm.values()] == ["MPI_Waitall"] * 4
    assert {r: call.operations for r, (call, _) in warm.items()} == {
        r: call.operations for r, (call, _) in cold.items()
    }


def calls_read_by_nodes(job, hosts):
    """Each host is this machine, and reads the whole job."""
    selector = Selector(pids={host: [job.pid] for host in hosts})
    collectors = programs.collectors(Request(os.getuid(), selector, 0, 60, shares_learning=True))
    fanout = Fanout({host: [Local()] for host in hosts}, collectors, 90)
    fanout.await_first_samples(time.monotonic() + 120, lambda *_: None)
    fanout.close()
    return [
        {p.rank: p.threads[0].call.operations for p in peer.node.processes if p.role == "rank"}
        for peer in fanout.peers.values()
    ]


def test_one_node_learns_for_all(caplog):
    caplog.set_level(logging.DEBUG, log.name)
    with mpi_job(OPENMPI4, "common_hangs.c", "cycle", ranks=2) as job:
        await_stillness(job, running=2)
        first, second = calls_read_by_nodes(job, ["a", "b"])
    assert first == second
    assert first[0][0].peer == 1
    assert len({line.split(":")[0] for line in caplog.messages if " knew " in line}) == 1


def test_nodes_learn_for_themselves_when_no_lesson_comes(monkeypatch):
    monkeypatch.setattr(LayoutRelay, "hear", lambda *_: None)
    with mpi_job(OPENMPI4, "common_hangs.c", "cycle", ranks=2) as job:
        await_stillness(job, running=2)
        first, second = calls_read_by_nodes(job, ["a", "b"])
    assert first == second
    assert first[0][0].peer == 1


def test_a_node_that_starts_later_is_sent_what_the_first_has_learned(caplog):
    class Late(Local):
        def open(self, *arguments):
            wait_until(lambda: fanout.peers["first"].is_over, "the first node")
            return super().open(*arguments)

    caplog.set_level(logging.DEBUG, log.name)
    with mpi_job(OPENMPI4, "common_hangs.c", "cycle", ranks=2) as job:
        selector = Selector(pids={"first": [job.pid], "late": [job.pid]})
        collectors = programs.collectors(Request(os.getuid(), selector, 0, 60))
        fanout = Fanout({"first": [Local()], "late": [Late()]}, collectors, 90)
        fanout.await_first_samples(time.monotonic() + 120, lambda *_: None)
        fanout.close()
    assert {line.split(":")[0] for line in caplog.messages if " knew " in line} == {"late"}
