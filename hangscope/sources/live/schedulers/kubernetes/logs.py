"""Reading the output of a job's pods, and of the containers that ran there before."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import NamedTuple

from hangscope.errors import HangscopeError
from hangscope.hosts import fold_hosts
from hangscope.model.capture import Gap, Log, PodTrouble
from hangscope.model.logfile import HEAD_BYTES, MAX_LOGS, TAIL_BYTES
from hangscope.model.verbose import log
from hangscope.sources.live.schedulers.kubernetes.kubectl import ForbiddenError, Kubectl
from hangscope.sources.live.schedulers.kubernetes.objects import Pod

TAIL_LINES = 1000
MAX_BYTES = 8 << 20
MAX_AT_ONCE = 8
_TIMESTAMP = re.compile(r"^(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[-+]\d\d:\d\d)) ", re.MULTILINE)


class Output(NamedTuple):
    pod: str
    container: str
    is_previous: bool  # that of the container before the last restart
    is_live: bool

    @property
    def name(self) -> str:
        return f"{self.pod}{'.previous' * self.is_previous}.log"


def outputs_of(
    pods: list[Pod], containers: dict[str, str], troubles: list[PodTrouble]
) -> list[Output]:
    """Return the logs that are worth reading, those of pods in trouble first."""
    troubled = {t.earlier_pod or t.pod: t.container for t in troubles if t.problem != "completed"}
    outputs = []
    for pod in sorted(pods, key=lambda pod: pod.name not in troubled):
        name = troubled.get(pod.name) or containers[pod.name]
        statuses = (*pod.status.container_statuses, *pod.status.init_container_statuses)
        for status in (status for status in statuses if status.name == name):
            if status.state.running or status.state.terminated:
                outputs.append(Output(pod.name, name, False, pod.runs(name)))
            if status.last_state.terminated and not status.state.terminated:
                outputs.append(Output(pod.name, name, True, False))
    return outputs


def read_logs(kubectl: Kubectl, outputs: list[Output]) -> tuple[list[Log], list[Gap]]:
    refused = []

    def attempt(output: Output) -> Log | None:
        try:
            return _read(kubectl, output)
        except ForbiddenError:
            refused.append(output.pod)
        except HangscopeError as error:  # an evicted pod's log is gone
            log.debug("could not read the log of %s: %s", output.pod, error.cause)
        return None

    with ThreadPoolExecutor(MAX_AT_ONCE) as pool:
        logs = list(filter(None, pool.map(attempt, outputs[:MAX_LOGS])))
    what, remedy = "no logs: you may not read them", "Ask for a role that may get pods/log."
    return logs, [Gap(fold_hosts(refused), what, remedy)] if refused else []


def _read(kubectl: Kubectl, output: Output) -> Log:
    words = ["logs", output.pod, f"--container={output.container}"]
    words += ["--previous"] * output.is_previous
    stamped = kubectl.answer(
        *words, "--timestamps", f"--tail={TAIL_LINES}", f"--limit-bytes={MAX_BYTES}"
    )
    times, text = _TIMESTAMP.findall(stamped), _TIMESTAMP.sub("", stamped)
    found = Log(output.name, len(text), text)
    if len(times) >= TAIL_LINES or len(text) > HEAD_BYTES + TAIL_BYTES:
        # Half a line could hold half a secret, which redaction would not recognise.
        head = kubectl.answer(*words, f"--limit-bytes={HEAD_BYTES}").rpartition("\n")[0]
        found.head, found.tail = head, text[-TAIL_BYTES:].partition("\n")[2]
    if output.is_live and times and len(stamped.encode()) < MAX_BYTES:
        age = datetime.now(UTC) - datetime.fromisoformat(times[-1])
        found.age_seconds = max(0, int(age.total_seconds()))
    return found
