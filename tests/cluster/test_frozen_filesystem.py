"""A real filesystem that does not answer, in a mount namespace of its own."""

import os
import shlex

from support.jobs import local_job
from support.mpis import OPENMPI4
from support.tools import finding, outcome, require, require_root, require_tools, run


def test_a_wait_on_a_frozen_filesystem_names_its_mount_through_a_link():
    require_root()
    require_tools("mkfs.ext4", "fsfreeze", "unshare")
    require(os.path.exists("/dev/loop-control"), "loop devices")
    launch = shlex.join([str(OPENMPI4.mpiexec), "-n", "3", *OPENMPI4.command("faults.c")])
    script = "mkdir real && ln -s real frozen && mkfs.ext4 -q disk 4M && mount -o loop disk real"
    script += f" && fsfreeze -f frozen && exec {launch} frozen_filesystem"
    with local_job(["unshare", "-m", "sh", "-c", script], OPENMPI4.environment) as job:
        try:
            job.await_ready(3)
            diagnosis = job.attach()
        finally:
            run(["fsfreeze", "-u", f"/proc/{job.pid}/root{job.folder}/real"])
    assert outcome(diagnosis) == ("stalled", "uninterruptible-wait", "1")
    evidence = finding(diagnosis, "uninterruptible-wait")["evidence"]
    assert f"on the ext4 mount {job.folder}/real" in evidence[-1]
