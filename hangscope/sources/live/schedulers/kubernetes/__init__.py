"""Kubernetes, through the user's kubectl. A job is any owner of pods, and each pod is a node."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from hangscope.errors import HangscopeError
from hangscope.hosts import fold_hosts
from hangscope.model.capture import Job
from hangscope.model.verbose import Attempt
from hangscope.model.wire import CONTAINER_USER, OWN_PROCESS, Selector
from hangscope.sources.live.schedulers.base import (
    ListedJob,
    Phase,
    Target,
    UnknownJobError,
    check_id,
)
from hangscope.sources.live.schedulers.kubernetes import kubectl as client
from hangscope.sources.live.schedulers.kubernetes.containers import SURVEY, ContainerChoice
from hangscope.sources.live.schedulers.kubernetes.logs import outputs_of, read_logs
from hangscope.sources.live.schedulers.kubernetes.objects import (
    Event,
    Identified,
    Listing,
    Owner,
    Pod,
    Reference,
    condition_among,
)
from hangscope.sources.live.schedulers.kubernetes.owners import jobs_among, pods_of
from hangscope.sources.live.schedulers.kubernetes.troubles import Troubles

_NAME = r"[A-Za-z0-9][\w.-]{0,252}"
_ENDS = {
    "Complete": "Complete",
    "Completed": "Complete",
    "Succeeded": "Complete",
    "Failed": "Failed",
}


class Workload(NamedTuple):
    pods: list[Pod]
    reference: Reference = Reference()  # with no uid where the owner may not be read
    owner: Owner | None = None


class Kubernetes:
    name = "Kubernetes"

    def __init__(
        self, namespace: str | None = None, context: str | None = None, selector: str | None = None
    ) -> None:
        """With a selector, a job has only the pods that match. The selector is a job id too."""
        self._kubectl, self._selector = client.Kubectl(namespace, context), selector
        self._choice = ContainerChoice(self._survey)
        self._uids: dict[str, str] = {}

    def is_available(self) -> bool:
        return client.is_configured()

    def enclosing_job(self) -> str | None:
        return None

    def running_jobs(self) -> dict[str, str]:
        jobs = self._running().items()
        return {name: f"on {fold_hosts(pod.name for pod in pods)}" for name, pods in jobs}

    def list_jobs(self, user: str | None, partition: str | None) -> list[ListedJob]:
        """Return the jobs of the namespace, which stands for their user."""
        if partition:
            raise HangscopeError("Kubernetes has no partitions.", "Use --namespace or --selector.")
        namespace = self._kubectl.namespace
        return [ListedJob(name, namespace, name.partition("/")[2]) for name in self._running()]

    def find(self, job_id: str) -> Target:
        if job_id != self._selector:
            check_id(job_id, f"{_NAME}(/{_NAME})?", "Kubernetes", "KIND/NAME, such as job/train")
        with ThreadPoolExecutor() as pool:
            events = pool.submit(self._events, self._kubectl.namespace)
            workload = self._workload(job_id)
        pods = sorted(workload.pods, key=lambda pod: pod.name)
        containers = self._choice.containers_of(pods)
        phase, state = _phase_of(workload, containers)
        reader = Troubles(containers, events.result(), datetime.now(UTC))
        troubles = [*reader.of_owner(workload.reference, pods), *reader.of_pods(pods)]
        troubles = [] if state in ("Complete", "Suspended") else troubles
        running = [pod.name for pod in pods if pod.runs(containers[pod.name])]
        absent = [t.pod for t in troubles if t.problem not in ("completed", "not-created")]
        job = Job(
            job_id,
            workload.reference.name,
            self.name,
            state=state,
            hosts=sorted({*running, *absent}),
        )
        outputs = outputs_of(pods, containers, troubles)
        last_words = {output.pod: output.name for output in outputs if not output.is_live}
        job.pod_troubles = [
            replace(t, log=last_words.get(t.earlier_pod or t.pod, "")) for t in troubles
        ]
        job.interruption = "suspended" if state == "Suspended" else None
        target = Target(job, CONTAINER_USER, Selector(whole_container=True), phase)
        target.exec_commands = {pod: self._exec(pod, containers[pod]) for pod in running}
        target.read_logs = partial(read_logs, self._kubectl, outputs)
        if workload.owner and (start := workload.owner.status.start_time):
            target.start_time = start.timestamp()
            if limit := workload.owner.spec.active_deadline_seconds:
                target.end_time = target.start_time + limit
        return target

    def cancel(self, job_id: str) -> None:
        self._workload(job_id)  # which refuses a new object of the same name
        is_selector = job_id == self._selector
        named = ["pods", f"--selector={job_id}"] if is_selector else [self._full_id(job_id)]
        self._kubectl.answer("delete", "--wait=false", *named)

    def _workload(self, job_id: str) -> Workload:
        if job_id == self._selector:
            if pods := self._pods():
                return Workload(pods)
            raise UnknownJobError(
                f"No pod in the namespace {self._kubectl.namespace} matches {job_id!r}.",
                "`kubectl get pods --show-labels` lists them. Look elsewhere with --namespace.",
            )
        full_id = self._full_id(job_id)
        try:
            text = self._kubectl.answer("get", "--output=json", full_id)
        except client.ForbiddenError:
            kind, _, name = full_id.partition("/")
            reference = Reference("", kind, name)
            if pods := pods_of(reference, self._pods(), self._objects):
                return Workload(pods, reference)
            raise
        reference = client.parsed(text, Identified).reference
        if self._uids.setdefault(job_id, reference.uid) != reference.uid:
            raise UnknownJobError(f"{job_id} has been deleted and made anew.", "Name it again.")
        if reference.resource == "pod":
            return Workload([client.parsed(text, Pod)], reference)
        owner = Owner()
        with Attempt(f"read the state of {job_id}", HangscopeError):  # any kind may own pods
            owner = client.parsed(text, Owner)
        return Workload(pods_of(reference, self._pods(), self._objects), reference, owner)

    def _full_id(self, job_id: str) -> str:
        """Return KIND/NAME. A name by itself will do where only one job has it."""
        if "/" in job_id:
            return job_id
        jobs = jobs_among(self._pods(), self._objects)
        named = [name for name in jobs if name.partition("/")[2] == job_id]
        if len(named) != 1:
            raise UnknownJobError(
                f"{job_id!r} does not name one job in the namespace {self._kubectl.namespace}.",
                "Write it as KIND/NAME, such as job/train or pytorchjob/train.",
            )
        return named[0]

    def _running(self) -> dict[str, list[Pod]]:
        pods = self._pods()
        jobs = jobs_among(pods, self._objects).items()
        return {name: own for name, own in jobs if any(p.status.phase == "Running" for p in own)}

    def _pods(self) -> list[Pod]:
        chosen = [f"--selector={self._selector}"] if self._selector else []
        return self._kubectl.get(Listing[Pod], "pods", *chosen).items

    def _objects(self, resource: str) -> list[Identified]:
        return self._kubectl.get(Listing[Identified], resource).items

    def _events(self, namespace: str) -> list[Event]:
        with Attempt(f"read the events in {namespace}", HangscopeError):
            return self._kubectl.get(Listing[Event], "events").items
        return []

    def _exec(self, pod: str, container: str) -> list[str]:
        return [*self._kubectl.command, "exec", "--stdin", pod, f"--container={container}", "--"]

    def _survey(self, pod: str, container: str) -> str:
        script = f'{OWN_PROCESS}=1 exec sh -c "$0"'
        with Attempt(f"look into the container {container} of {pod}", HangscopeError):
            words = ["exec", pod, f"--container={container}", "--", "sh", "-c", script, SURVEY]
            return self._kubectl.answer(*words)
        return ""


def _phase_of(workload: Workload, containers: dict[str, str]) -> tuple[Phase, str]:
    """Return a job's phase, and a word for its state."""
    pods, owner = workload.pods, workload.owner
    if any(pod.runs(containers[pod.name]) for pod in pods):
        return "running", "Running"
    for kind, state in _ENDS.items():
        if owner and condition_among(owner.status.conditions, kind, "True"):
            return "finished", state
    if owner and (owner.spec.suspend or owner.spec.run_policy.suspend):
        return "running", "Suspended"
    if pods and all(pod.status.phase == "Succeeded" for pod in pods):
        return "finished", "Complete"
    # An owner may yet replace pods that have failed.
    if pods and not owner and all(pod.has_ended for pod in pods):
        return "finished", "Failed"
    if all(pod.status.phase == "Pending" for pod in pods):
        return "pending", "Pending"
    return "running", "Restarting"
