"""Taking things away from one node of the lab."""

import contextlib
import sys

from support.tools import wait_until


@contextlib.contextmanager
def sshd_stopped(lab, node):
    assert lab.root(node, "sh", "-c", "kill $(cat /run/sshd.pid)").returncode == 0
    try:
        wait_until(lambda: lab.user("ssh", node, "true").returncode, "sshd's end")
        yield
    finally:
        lab.root(node, "/usr/sbin/sshd")
        wait_until(lambda: not lab.user("ssh", node, "true").returncode, "sshd")


@contextlib.contextmanager
def install_hidden(lab, node, hanging=False):
    """A filesystem that hangs is simulated by an interpreter that never starts."""
    folder = f"{sys.prefix}/bin"
    assert lab.root(node, "mount", "-t", "tmpfs", "-o", "mode=755", "none", folder).returncode == 0
    try:
        if hanging:
            never = lab.write("never-starts", "#!/bin/sh\nexec cat >/dev/null\n")
            for name in ("python", "python3"):
                lab.root(node, "cp", never, f"{folder}/{name}")
        yield
    finally:
        lab.root(node, "umount", "--lazy", folder)


@contextlib.contextmanager
def replaced(lab, node, program, script):
    """Puts a shell script in the place of one of a node's programs."""
    stand_in = lab.write(f"stand-in-{node}-{program}", f"#!/bin/sh\n{script}\n")
    assert lab.root(node, "mount", "--bind", stand_in, f"/usr/bin/{program}").returncode == 0
    try:
        yield
    finally:
        lab.root(node, "umount", "--lazy", f"/usr/bin/{program}")


def another_cpu(lab, node):
    """Simulated by what `uname` prints."""
    return replaced(lab, node, "uname", "echo riscv64")
