"""Starting a command under guard. The guard's own code is loaded only once the command runs."""

import contextlib
import os
import shutil
import stat
from typing import NoReturn

from hangscope.guard.settings import Settings, StartedCommand
from hangscope.guard.supervisor import supervise

# srun passes on the variables that start with SLURM_ even under --export=NONE.
MARKER = "SLURM_HANGSCOPE_RUN"
PLAIN_MARKER = "HANGSCOPE_RUN"


def run_guarded(command: list[str], settings: Settings, record: bool = False) -> NoReturn:
    uses_slurm = "SLURM_JOB_ID" in os.environ or shutil.which("srun")
    marker = {MARKER if uses_slurm else PLAIN_MARKER: os.urandom(8).hex()}
    launch = StartedCommand(command, marker, _output_files())

    def guard(pid: int, news: int) -> bool:
        from hangscope.guard.run import guard_command

        return guard_command(launch, settings, pid, news)

    variables = dict(marker)
    if record:
        from hangscope.guard.recording.environment import recording_variables

        variables |= recording_variables(command, bool(uses_slurm))
    supervise(command, variables, guard)


def _output_files() -> dict[str, int]:
    files = {}
    for fd in (1, 2):
        with contextlib.suppress(OSError):
            status = os.fstat(fd)
            if stat.S_ISREG(status.st_mode) and status.st_nlink:
                files[os.readlink(f"/proc/self/fd/{fd}")] = status.st_size
    return files
