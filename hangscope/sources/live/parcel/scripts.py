"""The shell scripts that check a node, and then start a collector there."""

import contextlib
import os
import platform
import shlex
import sys
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from hangscope import version

COLLECTOR = "hangscope.collectors"
# The most that a collector takes, for a capture and for a probe.
CAPTURE_BYTES, PROBE_BYTES = 230 << 20, 50 << 20
# A script comes as one line of input, since `sh -s` would also take the input that follows it.
RUN_SCRIPT = ["sh", "-c", 'IFS= read -r s && eval "$(printf %b "$s")"', COLLECTOR]
# A Python from a module system may need these to start.
_SEARCH_PATHS = ("LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE")


def installed_script(is_probe: bool) -> bytes:
    """Return the script that starts the collector from the path that it has here."""
    variables = {name: os.environ[name] for name in (*_SEARCH_PATHS, "PATH") if name in os.environ}
    searched = [entry for name in _SEARCH_PATHS for entry in variables.get(name, "").split(":")]
    ends = [sys.executable, os.path.realpath(sys.executable), version.__file__, *searched]
    paths = {
        path for end in ends if end.startswith("/") for path in (Path(end), *Path(end).parents)
    }
    owners = {os.getuid()}
    for path in paths:
        with contextlib.suppress(OSError):
            owners.add(path.stat().st_uid)
    settings = {
        "version": version.VERSION,
        "version_file": version.__file__,
        "owners": " ".join(map(str, owners)),
    }
    command = ["env", *map("=".join, variables.items()), sys.executable, "-P", "-m", COLLECTOR]
    body = (
        f"check_node\ncheck_install {shlex.join(sorted(map(str, paths)))}\n"
        f'exec {shlex.join(command)} "$1"'
    )
    return script(settings, PROBE_BYTES if is_probe else CAPTURE_BYTES, body)


def script(settings: Mapping[str, object], memory_bytes: int, body: str) -> bytes:
    """Return the input of RUN_SCRIPT for a body that may use checks.sh."""
    settings = {**settings, "cpu": platform.machine(), "memory_kb": memory_bytes >> 10}
    lines = [f"{name}={shlex.quote(str(value))}" for name, value in settings.items()]
    text = "\n".join([*lines, shell_source("checks.sh"), body])
    return os.fsencode(text.replace("\\", "\\\\").replace("\n", "\\n") + "\n")


def shell_source(name: str) -> str:
    lines = files(__package__).joinpath(name).read_text().splitlines()
    return "\n".join(line for line in lines if not line.lstrip().startswith("#"))
