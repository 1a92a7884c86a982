"""The preloaded library, in real processes that call a stand-in for MPI."""

import os
import platform
from collections import Counter

import pytest

from hangscope.collectors.recorder.build import compile_library
from hangscope.collectors.recorder.memory import COLLECTIVES, RECORD_BYTES, Record
from hangscope.collectors.target.recorder_stubs import RECORDER_NAME
from support.mpis import build
from support.recorder import recording
from support.tools import require_tools, run

SHARED = ("-shared", "-fPIC")
ARM_COMPILER = "aarch64-linux-gnu-gcc"


def job(*flags, compiler="gcc", library_flags=()):
    library = build("recorder/pretend_mpi.c", compiler, *SHARED, *library_flags)
    return build("recorder/pretend_job.c", compiler, *flags, str(library))


def record_of(command, way, folder, preloaded=None):
    """Run a command with and without the library, and return the record if nothing else differs."""
    words = [*command, way, folder / "record", RECORD_BYTES]
    plain = run(words, cwd=folder)
    preload = {"LD_PRELOAD": preloaded or recording()["LD_PRELOAD"]}
    recorded = run(words, cwd=folder, env=os.environ | preload)
    assert (recorded.returncode, recorded.stdout, recorded.stderr) == (0, plain.stdout, "")
    return Record((folder / "record").read_bytes())


def check_calls(record):
    send, receive, *barriers, broadcast, freed = record.recent(100)
    assert (send.name, send.peer, send.tag, send.handle.word) == ("MPI_Sendrecv", 4, 5, 9)
    assert (receive.peer, receive.tag, receive.is_second_half) == (10, 11, True)
    assert (broadcast.name, broadcast.peer, broadcast.handle) == ("MPI_Bcast", 3, (9, True))
    # The helper has two callers, whatever the size of its frame.
    assert len(barriers) == 8 and len({call.frames[0] for call in barriers}) == 1
    assert len({call.frames for call in barriers[::2]}) == 1
    assert barriers[0].frames[1] != barriers[1].frames[1]
    assert [log.length for log in record.logs()] == [9] and freed.handle.word != 8


@pytest.mark.parametrize(
    "flags", ["-O0", "-O2", "-O2 -Wl,-z,now -fno-plt", "-O2 -no-pie -fno-pic", "-O1 -pg"]
)
def test_each_call_is_noted_once_and_keeps_its_arguments(flags, tmp_path):
    check_calls(record_of([job(*flags.split())], "calls", tmp_path))


def test_a_plug_in_that_keeps_its_mpi_to_itself_is_recorded(tmp_path):
    host = build("recorder/host.c", "gcc")
    check_calls(record_of([host, job(*SHARED, "-O2")], "calls", tmp_path))


@pytest.mark.parametrize("flags", ["-O0", "-O2 -mbranch-protection=standard -Wl,-z,now"])
def test_on_aarch64_under_qemu(flags, tmp_path):
    if platform.machine() == "aarch64":
        pytest.skip("the other tests run on aarch64 itself")
    require_tools(ARM_COMPILER, "qemu-aarch64")
    compile_library(ARM_COMPILER, tmp_path / RECORDER_NAME, "aarch64")
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
    words = [job(*flags.split(), compiler=ARM_COMPILER), "calls", tmp_path / "record", RECORD_BYTES]
    done = run([*qemu, "-E", f"LD_PRELOAD={tmp_path / RECORDER_NAME}", *words])
    assert (done.returncode, done.stdout) == (0, run([*qemu, *words]).stdout)
    check_calls(Record((tmp_path / "record").read_bytes()))


def test_a_repeated_send_is_counted_by_its_envelope(tmp_path):
    record = record_of([job("-O2")], "repeats", tmp_path)
    counts = Counter()
    for call, times, _ in record.message_tallies():
        counts[call.peer, call.tag, call.handle.word] += times
    # The two tags share a shortcut, and communicator 8 was freed after the first ten rounds.
    assert counts == {(1, 7, 9): 100, (2, 5, 9): 100, (2, 1029, 9): 100, (3, 7, 8): 90}
    assert [call.peer for call in record.recent(8)] == [1, 2, 2, 3] * 2


def test_threads_lose_no_count(tmp_path):
    record = record_of([job("-O2")], "threads", tmp_path)
    assert [tally.times for tally in record.message_tallies()] == [80000]
    assert [len(record.order_of(log)) for log in record.logs()] == [20000] * 4


def test_full_tables_say_so_and_the_latest_calls_stay(tmp_path):
    record = record_of([job("-O2")], "flood", tmp_path)
    (log,) = record.logs()
    assert record.lost_messages and not record.lost_collectives and log.length == 140000
    roots = [word & 0xFFF for word in record.order_of(log)]
    assert roots == [turn % 3 for turn in range(140000 - COLLECTIVES, 140000)]
    assert record.recent(2)[0].tag == 139999


def test_a_program_that_probes_for_mpi_finds_none():
    done = run([build("recorder/host.c", "gcc")], env=os.environ | recording())
    assert (done.stdout, done.stderr) == ("error 0\nweak 0 0, dlsym 0\n", "")


def test_the_stand_ins_of_a_serial_build_are_left_alone(tmp_path):
    assert record_of([job(library_flags=["-DSERIAL"])], "calls", tmp_path).recent(100) == []


@pytest.mark.parametrize("order", [1, -1])
def test_another_tool_still_sees_every_call(order, tmp_path):
    preloaded = [str(build("recorder/wrapper.c", "gcc", *SHARED)), recording()["LD_PRELOAD"]]
    words = [job("-O2"), "calls", tmp_path / "record", RECORD_BYTES]
    done = run(words, env=os.environ | {"LD_PRELOAD": ":".join(preloaded[::order])})
    assert "wrapped 9" in done.stdout
    check_calls(Record((tmp_path / "record").read_bytes()))


def test_it_asks_nothing_of_the_system_and_takes_under_2_mib():
    require_tools("readelf", "size")
    library = recording()["LD_PRELOAD"]
    tables = run(["readelf", "--dynamic", "--dyn-syms", "--wide", library]).stdout
    assert "NEEDED" not in tables and "VERNEED" not in tables
    imported = [line.split() for line in tables.splitlines() if " UND " in line]
    names = {words[-1] for words in imported if "WEAK" in words}
    assert names == {"dl_iterate_phdr", "getpagesize", "mprotect"} and len(imported) == 4
    assert int(run(["size", library]).stdout.split()[-3]) < 2 << 20
