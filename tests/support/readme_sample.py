"""The README's sample of the demo. Run as a module, this renews it from a real run."""

import os
import re
import socket
import tempfile

from support.mpis import MPICH5
from support.tools import REPOSITORY, hangscope

README = REPOSITORY / "README.md"
SAMPLE = re.compile(r"(?<=\$ hangscope demo\n).*?(?=```)", re.DOTALL)


def demo_screen():
    """What the demo prints on the MPI that it installs, with a fixed pid, host, time and size."""
    path = f"{MPICH5.require().mpiexec.parent}:{os.environ['PATH']}"
    environment = os.environ | MPICH5.environment | {"PATH": path, "COLUMNS": "100"}
    with tempfile.TemporaryDirectory() as folder:
        done = hangscope("demo", cwd=folder, env=environment)
    assert done.returncode == 0, done.stderr
    screen = re.sub(r"^Job \d+", "Job 11071", done.stdout)
    screen = screen.replace(f" on {socket.gethostname().partition('.')[0]} ", " on node1 ")
    return re.sub(r"hangscope-\S+zip \(.*\)", "hangscope-11071-20261225T113000.zip (19 kB)", screen)


if __name__ == "__main__":
    screen = demo_screen()
    README.write_text(SAMPLE.sub(lambda _: screen, README.read_text()))
