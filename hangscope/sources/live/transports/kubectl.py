"""Starting a command in a pod's container, with `kubectl exec`."""

import os
from collections.abc import Sequence

from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.transports.base import IMAGE_PATH, Link, ProcessLink, Routes

# An image may keep its shell and tools anywhere, so they are looked for in its own PATH.
_WITH_IMAGE_PATH = f'{IMAGE_PATH}="$PATH:/usr/bin:/bin" exec "$0" "$@"'
_DENIED, _NO_SHELL = "you may not exec into it", "its image has no shell"
_FAILURES = {"(Forbidden)": _DENIED, '"sh": executable file not found': _NO_SHELL}
_REMEDIES = {
    _DENIED: "Ask for a role that may create pods/exec in this namespace.",
    _NO_SHELL: "Add BusyBox to the image, or mount it from a volume into a folder in PATH.",
}


class KubectlExec:
    name = "kubectl"
    reaches_many = False

    def __init__(self, exec_command: list[str]) -> None:
        self._exec_command = exec_command

    def open(self, hosts: Sequence[str], command: Sequence[str], seconds: float) -> Link:
        program, *arguments = command
        inner = ["sh", "-c", _WITH_IMAGE_PATH, os.path.basename(program), *arguments]
        # KUBECONFIG may be a relative path.
        return _ExecLink([*self._exec_command, *inner], folder=None)


class _ExecLink(ProcessLink):
    def last_error(self) -> str:
        """Return a known failure in words that are the same for every pod."""
        error, whole = super().last_error(), self._errors.decode(errors="replace")
        return next((known for sign, known in _FAILURES.items() if sign in whole), error)


def routes(target: Target) -> Routes:
    return {pod: [KubectlExec(command)] for pod, command in (target.exec_commands or {}).items()}


def remedy_for_exec(failure: str) -> str:
    return _REMEDIES.get(failure, "Check that `kubectl exec POD -- true` works.")
