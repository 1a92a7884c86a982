"""A node's record from what a shell script printed, where the collector cannot run."""

import shlex
from collections import defaultdict
from importlib.resources import files

from hangscope.model.roles import LOCAL_SIZE_VARIABLES, RANK_VARIABLES, WORLD_VARIABLES
from hangscope.model.wire import CONTAINER_USER, OWN_PROCESS, Report, Request
from hangscope.sources.live.shell_sample import Sample, daemons_from, node_from

_MARKER = b"@hangscope-sh "
_LIBRARIES = r"r-xp.*/lib(mpi|torch_cpu)[^/]*$"
_ROLE_VARIABLES = (
    *RANK_VARIABLES,
    *RANK_VARIABLES.values(),
    *LOCAL_SIZE_VARIABLES,
    *WORLD_VARIABLES,
    *("SLURM_JOB_ID", "SLURM_STEP_ID", "TORCHELASTIC_RUN_ID", "MASTER_PORT", OWN_PROCESS),
)


def shell_script(request: Request) -> bytes:
    """Return the script for a node. It sends only the variables that identify the job and ranks."""
    names = sorted({*_ROLE_VARIABLES, *request.selector.environment})
    settings = {
        "uid": "" if request.uid == CONTAINER_USER else str(request.uid),
        "variables": f"^({'|'.join(names)})=",
        "libraries": _LIBRARIES,
        "watch": "yes" if request.window else "",
    }
    head = "".join(f"{name}={shlex.quote(value)}\n" for name, value in settings.items())
    return head.encode() + files(__package__).joinpath("shell_fallback.sh").read_bytes()


class ShellReader:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._current: dict[str, Sample] = defaultdict(Sample)
        self._first: dict[str, Sample] = {}

    def feed(self, line: bytes) -> Report | None:
        if not line.startswith(_MARKER):
            return None
        host, _, rest = line.removeprefix(_MARKER).decode(errors="replace").partition(" ")
        path, _, text = rest.removesuffix("\n").partition(":")
        if path != "stage":
            self._current[host].add(path, text)
            return None
        sample = self._current.pop(host, Sample())
        node = node_from(host, self._request, self._first.setdefault(host, sample), sample)
        daemons = daemons_from(host, self._request, sample)
        return Report("done" if text == "done" else "sampled", node, daemons=daemons)
