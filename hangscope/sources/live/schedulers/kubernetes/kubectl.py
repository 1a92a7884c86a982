"""Running the user's kubectl, always against the context and namespace that it first had."""

import os
import re
import shutil
import subprocess
from functools import cached_property
from typing import TypeVar

import msgspec

from hangscope.errors import HangscopeError
from hangscope.sources.live.schedulers.base import UnknownJobError, ask

Parsed = TypeVar("Parsed")
_CURRENT = r'jsonpath={.contexts[0].name}{"\n"}{.contexts[0].context.namespace}'
_POD_NAMESPACE = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"


class ForbiddenError(HangscopeError):
    pass


def is_configured() -> bool:
    files = os.getenv("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    has_settings = any(map(os.path.isfile, files.split(os.pathsep))) or _is_in_a_pod()
    return has_settings and shutil.which("kubectl") is not None


class Kubectl:
    def __init__(self, namespace: str | None, context: str | None) -> None:
        self._namespace, self._context = namespace, context

    @property
    def namespace(self) -> str:
        return self._place[1]

    @property
    def command(self) -> list[str]:
        context, namespace = self._place
        return ["kubectl", *[f"--context={context}"] * bool(context), f"--namespace={namespace}"]

    def ask(self, *words: str) -> subprocess.CompletedProcess[str]:
        return _run([*self.command, *words])

    def answer(self, *words: str) -> str:
        """Return what a command prints, or raise the error that fits its failure."""
        done = self.ask(*words)
        if not done.returncode:
            return done.stdout
        reason = reason_in(done.stderr)
        if "(NotFound)" in done.stderr or "doesn't have a resource type" in reason:
            raise UnknownJobError(
                f"Kubernetes knows no such thing in the namespace {self.namespace}: {reason}.",
                "`kubectl get jobs,pods` lists what is there. Look elsewhere with --namespace.",
            )
        if "(Forbidden)" in done.stderr:
            raise ForbiddenError(
                f"Kubernetes refused: {reason}.",
                "Check --namespace, or ask for a role that may get and list pods, and create "
                "pods/exec.",
            )
        raise _failed(reason)

    def get(self, kind: type[Parsed], *words: str) -> Parsed:
        return parsed(self.answer("get", "--output=json", *words), kind)

    @cached_property
    def _place(self) -> tuple[str, str]:
        """A guard lives long, and must not follow a user who turns to another cluster."""
        chosen = [f"--context={self._context}"] if self._context else []
        done = _run(["kubectl", *chosen, "config", "view", "--minify", f"--output={_CURRENT}"])
        if not done.returncode:
            context, _, namespace = done.stdout.partition("\n")
            return context, self._namespace or namespace.strip() or "default"
        if chosen or not _is_in_a_pod():
            raise _failed(reason_in(done.stderr))
        with open(_POD_NAMESPACE) as own:
            return "", self._namespace or own.read().strip()


def parsed(text: str, kind: type[Parsed]) -> Parsed:
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise _failed(f"its answer is not as expected ({error})") from None


def reason_in(errors: str) -> str:
    last = errors.strip().rpartition("\n")[2]
    return re.sub(r"^(error|Error from server( \(\w+\))?): ", "", last).rstrip(".")


def _is_in_a_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and os.path.isfile(_POD_NAMESPACE)


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    if not shutil.which("kubectl"):
        raise HangscopeError(
            "A job on Kubernetes is reached through kubectl, which is not in PATH.",
            "Install kubectl, or run this where `kubectl get pods` works.",
        )
    try:
        return ask(command)
    except HangscopeError as error:
        raise _failed(error.cause.partition(": ")[2].rstrip(".")) from None


def _failed(reason: str) -> HangscopeError:
    return HangscopeError(
        f"kubectl failed: {reason}.",
        "Check that `kubectl get pods` works, or choose another cluster with --context.",
    )
