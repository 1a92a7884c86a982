"""Finding a launcher's nodes, and reading a node with nothing but a shell."""

import os
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hangscope.hosts import this_host
from hangscope.model.capture import Job
from hangscope.model.wire import Request, Selector
from hangscope.sources.live.launchers import hosts_named, ssh_destination
from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.shell_fallback import ShellReader, shell_script
from hangscope.sources.live.transports.registry import TransportChoice, routes_to
from support.jobs import local_job
from support.tools import require_tools


@pytest.mark.parametrize(
    ("command", "hosts"),
    [
        ("mpirun --host a:2,b:2 -n 4 ./app", "a b"),
        ("mpirun --mca btl tcp --oversubscribe -H me@a ./app -H c", "a"),
        ("mpiexec -genv A 1 -hosts a,b -n 2 ./app : -host c ./other", "a b c"),
        ("mpirun --hostfile=hosts ./app", "n1 n2"),
        ("mpiexec -f hosts ./app", "n1 n2"),
        ("mpiexec -n 2 ./app -f hosts", ""),
        ("mpirun --host -oProxyCommand=x,$(x),a -f missing ./app", "a"),
    ],
)
def test_hosts_in_a_launchers_options(command, hosts, tmp_path):
    (tmp_path / "hosts").write_text("# rack 1\nn1 slots=4\n\n  n2:4\n")
    assert hosts_named(command.split(), str(tmp_path)) == hosts.split()


@pytest.mark.parametrize("options", ["-x", "-x -p 22", "-xp22", "-o A=b -q", "-oBatchMode=yes"])
def test_the_destination_of_ssh(options):
    assert ssh_destination(f"ssh {options} node1 orted -x".split()) == "node1"


@pytest.mark.parametrize(("nodes", "first"), [(4, "SystemSsh"), (40, "Paramiko"), (500, "Srun")])
def test_the_first_transport_goes_by_the_size_of_the_job(nodes, first):
    require_tools("ssh")
    hosts = [f"node{number}" for number in range(nodes)]
    target = Target(Job("1", hosts=hosts), 0, Selector(), allocations=dict.fromkeys(hosts, "1"))
    routes = routes_to(target, TransportChoice.AUTO)
    assert [type(transport).__name__ for transport in {route[0] for route in routes.values()}] == [
        first
    ]


@pytest.mark.parametrize("shell", ["dash", "bash", "busybox"])
def test_the_fallback_in_each_shell(shell, tmp_path):
    require_tools(shell)
    if shell == "busybox":
        for tool in ("sh", "tr", "grep", "sed", "cut", "ls", "sleep", "uname"):
            (tmp_path / tool).symlink_to(shutil.which("busybox"))
    program, path = ("sh", tmp_path) if shell == "busybox" else (shell, os.defpath)
    settings = {"PMI_RANK": "3", "API_TOKEN": "hunter2"}
    script = "exec 5>'odd -> name:1'; echo ready; read line"
    with local_job(["sh", "-c", script], settings, ready=1, stdin=subprocess.PIPE) as job:
        request = Request(os.getuid(), Selector(pids={this_host(): [job.pid]}), 0, 10)
        printed = subprocess.run(
            [program, "-s", this_host()],
            input=shell_script(request),
            stdout=subprocess.PIPE,
            env={"PATH": str(path)},
            timeout=60,
        ).stdout
    reader = ShellReader(request)
    (report,) = filter(None, map(reader.feed, printed.splitlines(keepends=True)))
    (process,) = report.node.processes
    assert (report.stage, process.rank, process.state) == ("done", 3, "S")
    assert (process.threads[0].syscall.name, process.threads[0].syscall.fds) == ("read", (0,))
    files = {file.fd: file for file in process.files}
    assert files[0].kind == "pipe"
    assert files[5].target.endswith("/odd -> name:1") and files[5].writable
    assert b"hunter2" not in printed


STAT = "7 (a) S" + " 1" * 30
PATHS = ["stage", "uptime", "mounts", "net/tcp", "7/fd/3", "7/fd/03", "7/maps", "7/environ"]
PATHS += [f"7/task/7/{name}" for name in ("stat", "status", "syscall", "wchan")] + ["7/task/07/x"]


@given(st.lists(st.tuples(st.sampled_from(PATHS), st.text() | st.just(STAT))))
def test_any_output_of_the_fallback_gives_a_report(lines):
    reader = ShellReader(Request(0, Selector(pids={"n": [7]}), 1, 10))
    for path, text in lines:
        reader.feed(f"@hangscope-sh n {path}:{text}\n".encode())
    assert reader.feed(b"@hangscope-sh n stage:done\n").node.host == "n"
