"""Finding the job's output and its libraries' debug logs."""

import glob
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence

from hangscope.model.capture import Log, Process
from hangscope.model.logfile import read_log

MAX_LOGS = 8
LOG_VARIABLES = (
    "I_MPI_DEBUG_OUTPUT",
    "MPICH_DBG_FILENAME",
    "UCX_LOG_FILE",
    "FI_LOG_LOCATION",
    "NCCL_DEBUG_FILE",
)


def log_paths(
    outputs: Sequence[str],
    processes: Sequence[Process],
    environments: Mapping[int, Mapping[str, str]],
) -> dict[str, str]:
    """Each log's name, and a path to it that also works for a container or a deleted file."""
    paths = {path: path for path in outputs}
    for process in processes:
        patterns = list(_debug_log_patterns(environments[process.pid]))
        for file in process.files:
            is_log = file.fd in (1, 2) or any(re.search(p, file.target) for p in patterns)
            if is_log and file.kind == "file" and file.writable:
                paths[file.target] = f"/proc/{process.pid}/fd/{file.fd}"
    return dict(list(paths.items())[:MAX_LOGS])


def output_names(outputs: Sequence[str], processes: Sequence[Process]) -> set[str]:
    """Return the names of the files that hold the job's standard output and error."""
    files = (file for process in processes for file in process.files)
    return {*outputs, *(file.target for file in files if file.fd in (1, 2))}


def read_live(path: str, is_output: bool) -> Log:
    """Read a running job's log, and if it is the job's output, how long ago it was written."""
    found = read_log(path)
    if is_output:
        found.age_seconds = max(0, int(time.time() - os.stat(path).st_mtime))
    return found


def closed_debug_logs(pid: int, environment: Mapping[str, str]) -> dict[str, str]:
    """Those that a library opens for each line. This lists a directory, so it can block."""
    found = {}
    for name in LOG_VARIABLES:
        if template := environment.get(name):
            root = f"/proc/{pid}/root" if template.startswith("/") else f"/proc/{pid}/cwd/"
            for path in glob.glob(root + re.sub(r"%\w", "*", glob.escape(template)))[:MAX_LOGS]:
                found[path.removeprefix(root)] = path
    return found


def _debug_log_patterns(environment: Mapping[str, str]) -> Iterator[str]:
    for name in LOG_VARIABLES:
        if template := environment.get(name, "").rpartition("/")[2]:
            yield "/" + re.sub(r"%\w", ".*", re.escape(template)) + "$"
    if environment.get("OMPI_MCA_mca_base_verbose", "").startswith("file"):
        yield r"/output-[^/]*$"
