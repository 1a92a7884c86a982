"""The parsers, on this machine's real /proc and on fuzzed text."""

import os
import socket
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hangscope.durations import parse_duration
from hangscope.errors import HangscopeError
from hangscope.hosts import fold_hosts, unfold_hosts
from hangscope.model import proctext
from hangscope.model.capture import Node
from hangscope.model.mpi_names import mpi_function
from hangscope.model.ranksets import fold, shortened, unfold
from hangscope.model.wire import Report, ReportReader, encode_report
from hangscope.sources.live.schedulers.slurm import parse_details, parse_rows

REAL = [
    Path(f"/proc/self/{name}").read_text()
    for name in ("stat", "syscall", "net/tcp", "fdinfo/0", "mounts")
]
REAL += ["12_3|14|RUNNING|4242|ada|phys|node[1-2]|1700000000|OK|a|b\n   StdOut=/a b\n"]


@st.composite
def damaged(draw):
    text = draw(st.sampled_from(REAL))[:600]
    start = draw(st.integers(0, len(text)))
    return text[:start] + draw(st.text(max_size=6)) + text[start + draw(st.integers(0, 20)) :]


@given(damaged() | st.text())
def test_damaged_text_gives_a_value_or_nothing(text):
    assert isinstance(proctext.parse_stat(text), proctext.Stat | None)
    assert isinstance(proctext.parse_syscall(text), proctext.RawSyscall | None)
    assert all(name.startswith("socket:") for name in proctext.parse_tcp(text))
    assert proctext.parse_file(3, "/a", text).fd == 3
    assert all(m.point in ("/", "/proc") for m in proctext.mounts_holding(text, ["/proc/a"]))
    assert all(int(row.uid) >= 0 for row in parse_rows(text))
    assert set(parse_details(text)) <= {"StdOut", "StdErr", "Command", "BatchFlag", "AllocNode"}


def test_a_name_with_brackets_and_spaces():
    stat = proctext.parse_stat("7 (a) R (b) S" + REAL[0].rpartition(")")[2][2:])
    assert (stat.name, stat.state, stat.parent) == ("a) R (b", "S", os.getppid())


def test_a_real_socket():
    with socket.create_server(("127.0.0.1", 0)) as server:
        table = proctext.parse_tcp(Path("/proc/self/net/tcp").read_text())
        found = table[os.readlink(f"/proc/self/fd/{server.fileno()}")]
        assert (found.local, found.state) == (f"127.0.0.1:{server.getsockname()[1]}", "LISTEN")


@given(st.frozensets(st.integers(0, 40)))
def test_rank_sets_survive_folding(ranks):
    assert unfold(fold(ranks)) == ranks


@given(st.frozensets(st.integers(0, 2000)))
def test_a_shortened_set_fits_and_says_so(ranks):
    folded = fold(ranks)
    short = shortened(folded, len(ranks), 16)
    assert short == folded or (len(short) < 20 and short.endswith(f"... ({len(ranks)})"))


def test_a_mount_with_no_source_and_a_space_that_the_kernel_does_not_escape():
    (mount,) = proctext.mounts_holding(" /my\xa0data tmpfs rw 0 0\n", ["/my\xa0data/out.h5"])
    assert (mount.point, mount.source) == ("/my\xa0data", "")


def test_a_mount_point_with_a_space():
    table = "/dev/a / ext4 rw 0 0\nserver:/x /my\\040data nfs rw 0 0\n"
    (mount,) = proctext.mounts_holding(table, ["/my data/run/out.h5"])
    assert (mount.point, mount.filesystem) == ("/my data", "nfs")


@given(st.lists(st.binary(max_size=40)))
def test_reports_survive_junk_and_interleaving(junk):
    reports = [
        Report("done", Node(host, limits=[{str(n): n * n for n in range(900)}])) for host in "ab"
    ]
    first, second = (encode_report(report).splitlines() for report in reports)
    lines = [*junk, *(line for pair in zip(first, second, strict=True) for line in pair)]
    assert list(filter(None, map(ReportReader().feed, lines))) == reports


@pytest.mark.parametrize(
    "symbol", ["PMPI_Gather", "MPI_Gather_c", "pmpi_gather_", "ompi_gather_f", "mpi_gather_f08ts_"]
)
def test_bindings_share_a_name(symbol):
    assert mpi_function(symbol) == "MPI_Gather"


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("90s", 90), ("5m", 300), ("2h", 7200), ("1:30:00", 5400)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


def test_host_sets():
    assert fold_hosts(unfold_hosts("node[1-3],gpu01")) == "gpu01,node[1-3]"


@pytest.mark.parametrize("text", ["", "-oProxyCommand=x", "a;b", "@all", "n[1-99999999]", "n[1-"])
def test_what_is_no_host_set_is_refused(text):
    with pytest.raises(HangscopeError):
        unfold_hosts(text)
