"""A machine with nothing but BusyBox, as a root folder in namespaces of its own."""

import contextlib
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from hangscope.model.wire import Request, Selector
from hangscope.sources.live import programs
from hangscope.sources.live.fanout import Fanout
from hangscope.sources.live.transports.base import ProcessLink
from support.jobs import local_job
from support.mpis import build
from support.tools import require_root, require_tools, run

TOOLS = "sh dd env cat rm df chmod uname mkdir sleep grep ls tail gzip tr cut sed"


@dataclass(frozen=True)
class BareRoot:
    """It is also the transport to itself."""

    pid: int
    folder: Path
    name = "nsenter"
    reaches_many = False

    def open(self, hosts, command, seconds):
        enter = ["nsenter", "-t", str(self.pid), "-m", "-p", "-r", "-w", "-S4242", "-G4242"]
        return ProcessLink([*enter, *command], {"PATH": "/usr/bin"})

    def capture(
        self,
        is_probe=False,
        link_of=lambda transport: transport,
        seconds=60,
        progress=lambda *_: None,
    ):
        """Returns the peer, once the sent collector has answered or failed."""
        request = Request(4242, Selector(pids={"bare": [1]}), 0, seconds, light=is_probe)
        fanout = Fanout({"bare": [link_of(self)]}, programs.collectors(request), 60)
        try:
            fanout.await_first_samples(time.monotonic() + 120, progress)
        finally:
            fanout.close()
        return fanout.peers["bare"]

    def leftovers(self):
        """The files in /tmp, and the processes other than the job."""
        root = Path(f"/proc/{self.pid}/root")
        pids = [path for path in (root / "proc").iterdir() if path.name.isdigit()]
        return [*(root / "tmp").iterdir(), *filter(_is_live, pids)]


def _is_live(process):
    with contextlib.suppress(OSError):
        return process.name != "1" and ") Z " not in (process / "stat").read_text()
    return False


def install(root, program, name):
    """Copies a program with its libraries."""
    (root / "bin").mkdir(exist_ok=True)
    shutil.copy(program, root / "bin" / name)
    for word in run(["ldd", program]).stdout.split():
        if word.startswith("/"):
            (root / word[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(word, root / word[1:])


@contextlib.contextmanager
def bare_root(folder, tmp="size=200m", tools=TOOLS, setup="true"):
    """Its root is read-only, and its pid 1 is a static C program that has deadlocked."""
    require_root()
    require_tools("busybox", "unshare", "nsenter")
    root = folder / "root"
    for name in ("proc", "tmp", "dev", "sys/fs/cgroup"):
        (root / name).mkdir(parents=True)
    (root / "dev/null").touch()
    install(root, shutil.which("busybox"), "busybox")
    install(root, build("locked_twice.c", "gcc", "-g", "-static", "-pthread"), "job")
    for tool in tools.split():
        (root / "bin" / tool).symlink_to("busybox")
    script = f"""set -e; mount --bind -o ro {root} {root}; cd {root}
        mount -t proc proc proc; mount -t tmpfs -o {tmp} tmp tmp; mount --bind /dev/null dev/null
        mount -t tmpfs -o noexec cgroup sys/fs/cgroup; {setup}
        exec chroot --userspec=4242:4242 . /bin/job"""
    with local_job(["unshare", "-mpf", "--kill-child", "sh", "-c", script], ready=1) as job:
        yield BareRoot(job.family()[0].pid, root)
