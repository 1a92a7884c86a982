"""The variables that load the recorder into a command's ranks, on every node."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from hangscope.errors import HangscopeError
from hangscope.guard.notices import say
from hangscope.guard.recording.library import installed_library
from hangscope.model.verbose import Attempt

# srun passes the first on even under --export=NONE, so the report can say what was not recorded.
MARKER, PLAIN_MARKER = "SLURM_HANGSCOPE_RECORD", "HANGSCOPE_RECORD"
ASKING_SECONDS = 20
_OPEN_MPI_5_LIST = "PMIX_MCA_pmdl_ompi_include_envars"
_OPEN_MPI_4_LIST = "OMPI_MCA_mca_base_env_list"
_MAY_SET_THAT_LIST = re.compile(r"mca_base_env|^--?(tune|am|app)(=|$)")


def recording_variables(command: list[str], uses_slurm: bool) -> dict[str, str]:
    """Return what to add to a command's environment so that its ranks are recorded."""
    variables = {MARKER if uses_slurm else PLAIN_MARKER: "1"}
    try:
        library = installed_library()
    except HangscopeError as error:
        say(f"the job runs unrecorded: {error}")
        return variables
    preloaded = re.split(r"[\s:]+", os.getenv("LD_PRELOAD", ""))
    others = [path for path in preloaded if path and not path.endswith(library.name)]
    variables["LD_PRELOAD"] = ":".join([*others, str(library)])
    # AddressSanitizer would refuse to start behind any preloaded library, lest that replace malloc.
    sanitizer = filter(None, ["verify_asan_link_order=0", os.getenv("ASAN_OPTIONS")])
    variables["ASAN_OPTIONS"] = ":".join(sanitizer)
    # srun and Hydra pass the whole environment on. Over ssh, Open MPI passes what it is told to.
    names = list(variables)
    variables[_OPEN_MPI_5_LIST] = ",".join([os.getenv(_OPEN_MPI_5_LIST, "OMPI_*,OPAL_*"), *names])
    return variables | _told_to_open_mpi_4(command, names)


def _told_to_open_mpi_4(command: list[str], names: list[str]) -> dict[str, str]:
    """Return the setting that has its mpirun pass these variables on, if that is the command.

    It has two such lists, and refuses to start if both are in use. So nothing is set unless it is
    known which one the user has, and of a script that cannot be known.
    """
    launcher = Path(shutil.which(command[0]) or "").resolve()
    if launcher.name != "orterun" or any(map(_MAY_SET_THAT_LIST.search, command)):
        return {}
    question = [str(launcher.with_name("ompi_info")), "--parsable", "--level", "9"]
    with Attempt("ask Open MPI for its settings", OSError, subprocess.SubprocessError, KeyError):
        answer = subprocess.run(
            [*question, "--param", "mca", "base"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=ASKING_SECONDS,
        )
        settings = dict(re.findall(r':mca_base_(env\w+):value:"?(.*?)"?$', answer.stdout, re.M))
        if listed := settings["env_list"]:
            delimiter = settings["env_list_delimiter"] or ";"
            return {_OPEN_MPI_4_LIST: delimiter.join([*names, listed])}
        if not settings["envar_file_prefix"]:
            return {f"{_OPEN_MPI_4_LIST}_internal": ";".join(names)}
    return {}
