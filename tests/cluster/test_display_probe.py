"""hwloc's probe for X displays, in a network namespace of its own."""

import sys

import pytest

from support.jobs import local_job
from support.mpis import OPENMPI4
from support.tools import (
    finding,
    outcome,
    require_root,
    require_tools,
)


@pytest.mark.parametrize("port", [6006, 6106])
def test_display_probe(port):
    require_root()
    require_tools("unshare", "ip")
    listen = f"import socket, os, sys; s = socket.create_server(('127.0.0.1', {port}));"
    listen += (
        "os.fork() or os.execv(sys.argv[1], sys.argv[1:]); c = s.accept(); print('ready ready');"
    )
    listen += "sys.stdout.flush(); os.wait()"
    launch = [OPENMPI4.mpiexec, "-n", 2, *OPENMPI4.command("faults.c"), "allreduce"]
    command = ["unshare", "-n", "sh", "-c", 'ip link set lo up; exec "$@"', "sh"]
    with local_job(
        [*command, sys.executable, "-c", listen, *launch], OPENMPI4.environment, 2
    ) as job:
        diagnosis = job.attach(window="0.5")
    if port == 6006:
        assert outcome(diagnosis) == ("stalled", "display-probe", "")
        assert "HWLOC_COMPONENTS=-gl" in finding(diagnosis, "display-probe")["advice"][0]
    else:
        assert outcome(diagnosis) == ("progressing", None, None)
