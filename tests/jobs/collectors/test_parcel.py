"""The collector that is sent, on a machine that has nothing but BusyBox."""

import shutil
import threading

import pytest

from hangscope.model.wire import NO_MEMORY
from support.bare_root import TOOLS, bare_root, install
from support.tools import HOME, marked_line, require, require_tools, run, wait_until

MB = 1 << 20


def assert_read_the_job(peer):
    assert (peer.stage, peer.collector_failure, peer.node.gaps) == ("done", None, [])
    (process,) = peer.node.processes
    places = [(frame.function, frame.line) for frame in peer.node.stacks[process.threads[0].stack]]
    assert ("update", marked_line("locked_twice.c", "second")) in places


def cgroup(limit, used, cached=0):
    """Simulates the files that a container sees of its own cgroup, of version 2."""
    files = {"max": limit * MB, "current": used * MB, "stat": f"inactive_file {cached * MB}"}
    return "; ".join(f"echo {text} >sys/fs/cgroup/memory.{name}" for name, text in files.items())


def test_it_runs_under_a_read_only_root_and_leaves_nothing(tmp_path):
    with bare_root(tmp_path, setup=cgroup(limit=1000, used=990, cached=500)) as machine:
        shown = []
        assert_read_the_job(machine.capture(progress=lambda *step: shown.append(step)))
        assert ("Sending the collector", 0, 1) in shown and ("Sending the collector", 1, 1) in shown
        wait_until(lambda: not machine.leftovers(), machine.leftovers)


def test_with_no_gzip_and_no_folder_for_programs_perl_holds_it(tmp_path):
    require_tools("perl")
    with bare_root(tmp_path, "noexec", TOOLS.replace("gzip", "")) as machine:
        refused = machine.capture(is_probe=True)
        assert refused.collector_failure.startswith("nowhere to run from")
        install(machine.folder, shutil.which("perl"), "perl")
        assert_read_the_job(machine.capture())
        wait_until(lambda: not machine.leftovers(), machine.leftovers)


def test_it_does_not_fill_a_small_tmp(tmp_path):
    with bare_root(tmp_path, "size=16m") as machine:
        assert machine.capture(is_probe=True).collector_failure.startswith("nowhere to run from")


def test_it_is_not_sent_to_a_job_near_its_memory_limit(tmp_path):
    with bare_root(tmp_path, setup=cgroup(limit=1000, used=800)) as machine:
        assert machine.capture().collector_failure.startswith(NO_MEMORY)
        assert machine.capture(is_probe=True).stage == "done"


class Interfering:
    """A transport that calls `act` once it has sent `count` bytes."""

    name, reaches_many = "interfering", False

    def __init__(self, inner, count, act):
        self.inner, self.count, self.act = inner, count, act

    def open(self, hosts, command, seconds):
        link = self.inner.open(hosts, command, seconds)
        send, left = link.send, self.count

        def counted(data):
            nonlocal left
            send(data)
            if left >= 0 > (left := left - len(data)):
                self.act(link)

        link.send = counted
        return link


def test_it_leaves_when_the_job_grows_towards_its_limit(tmp_path):
    with bare_root(tmp_path, setup=cgroup(limit=1000, used=100)) as machine:

        def grow(_):
            with open(f"/proc/{machine.pid}/root/sys/fs/cgroup/memory.current", "w") as usage:
                print(990 * MB, file=usage)

        peer = machine.capture(link_of=lambda inner: Interfering(inner, MB, grow))
    assert peer.collector_failure == NO_MEMORY


@pytest.mark.parametrize("megabytes", [1, 10])
def test_a_parcel_that_is_cut_short_leaves_nothing(tmp_path, megabytes):
    def cut(inner):
        return Interfering(inner, megabytes * MB, lambda link: link.close())

    with bare_root(tmp_path) as machine:
        assert machine.capture(link_of=cut).stage is None
        wait_until(lambda: not machine.leftovers(), machine.leftovers)


@pytest.mark.parametrize("holder", ["shell", "perl"])
def test_a_node_gives_up_on_a_sender_that_has_fallen_silent(tmp_path, holder):
    with bare_root(tmp_path) as machine:
        if holder == "perl":
            require_tools("perl")
            install(machine.folder, shutil.which("perl"), "perl")

        is_over = threading.Event()

        def stalling(inner):
            return Interfering(inner, MB, lambda _: is_over.wait())

        peer = machine.capture(True, stalling, seconds=0.25)
        is_over.set()
        assert peer.stage is None and "no answer" not in peer.collector_failure
        wait_until(lambda: not machine.leftovers(), machine.leftovers)


SEND_HERE = """
from hangscope.model.wire import Request, Selector
from hangscope.sources.live import fanout, programs
from hangscope.sources.live.transports.base import ProcessLink

class Here:
    name, reaches_many = "here", False
    def open(self, hosts, command, seconds):
        return ProcessLink(command, {"PATH": "/usr/bin"})

sent = programs.collectors(Request(0, Selector(), 0, 60))[1]
(peer,) = fanout.run_once({"here": [Here()]}, sent, 200)
print(peer.stage, peer.collector_failure)
"""


@pytest.mark.parametrize("version", ["3.11", "3.14"])
def test_conda_forges_python_can_be_sent(version):
    python = HOME / "conda" / version / "bin/python"
    require(python.exists(), f"conda-forge's Python {version}")
    done = run([python, "-Pc", SEND_HERE], timeout=220)
    assert done.stdout == "done None\n", done.stderr
