"""Which pods an object owns, at any remove, and which job a pod belongs to."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from hangscope.errors import HangscopeError
from hangscope.model.verbose import Attempt
from hangscope.sources.live.schedulers.kubernetes.objects import Identified, Pod, Reference

MAX_REMOVES = 8
# Where the objects between a job and its pods may not be read, these labels name the job.
_LABELS = {
    "jobset": "jobset.sigs.k8s.io/jobset-name",
    "trainjob": "jobset.sigs.k8s.io/jobset-name",
    "mpijob": "training.kubeflow.org/job-name",
    "leaderworkerset": "leaderworkerset.sigs.k8s.io/name",
}
_SHORT_NAMES = {"sts": "statefulset", "rs": "replicaset", "lws": "leaderworkerset"}
_OWN_ONLY_PODS = ("job.batch", "replicaset.apps")
_SERVICES = ("Deployment", "ReplicaSet", "DaemonSet", "Node")

ListObjects = Callable[[str], list[Identified]]  # all those of one resource


def pods_of(owner: Reference, pods: list[Pod], list_objects: ListObjects) -> list[Pod]:
    """Return the pods that an object owns. One with no uid is known only by its kind and name."""
    owners = _owners_by_uid(pods, None if owner.resource in _OWN_ONLY_PODS else list_objects)
    label = _LABELS.get(_singular(owner.kind))

    def is_owned(pod: Pod) -> bool:
        line = _ancestors(pod, owners)
        if any(_is_same(owner, ancestor) for ancestor in line):
            return True
        is_cut_short = bool(line) and line[-1].uid not in owners
        return is_cut_short and pod.metadata.labels.get(label or "") == owner.name

    return list(filter(is_owned, pods))


def jobs_among(pods: list[Pod], list_objects: ListObjects) -> dict[str, list[Pod]]:
    """Return the pods by the id of their topmost owner. Those of services are left out."""
    owners = _owners_by_uid(pods, list_objects)
    jobs: dict[str, list[Pod]] = {}
    for pod in pods:
        line = [owner for owner in _ancestors(pod, owners) if owner.kind != "CronJob"]
        top = line[-1] if line else Reference("v1", "Pod", pod.name)
        if top.kind not in _SERVICES:
            jobs.setdefault(id_of(top), []).append(pod)
    return jobs


def id_of(owner: Reference) -> str:
    # Volcano has a kind called Job too.
    is_ambiguous = owner.kind == "Job" and owner.resource != "job.batch"
    return f"{owner.resource if is_ambiguous else owner.kind.lower()}/{owner.name}"


def _owners_by_uid(pods: list[Pod], list_objects: ListObjects | None) -> dict[str, list[Reference]]:
    """Return the owners of each pod, and of each object above one that may be read."""
    owners = {pod.metadata.uid: pod.metadata.owner_references for pod in pods}
    asked = {"pod", "node"}

    def readable(resource: str) -> Iterable[Identified]:
        with Attempt(f"list {resource}", HangscopeError):
            return list_objects(resource) if list_objects else ()
        return ()

    with ThreadPoolExecutor() as pool:
        while resources := {r.resource for found in owners.values() for r in found} - asked:
            asked |= resources
            for objects in pool.map(readable, resources):
                owners |= {o.metadata.uid: o.metadata.owner_references for o in objects}
    return owners


def _ancestors(pod: Pod, owners: dict[str, list[Reference]]) -> list[Reference]:
    line: list[Reference] = []
    level = pod.metadata.owner_references
    for _ in range(MAX_REMOVES):
        line += level
        level = [above for owner in level for above in owners.get(owner.uid, ())]
    return line


def _is_same(wanted: Reference, found: Reference) -> bool:
    if wanted.uid:
        return wanted.uid == found.uid
    return (_singular(wanted.kind), wanted.name) == (found.kind.lower(), found.name)


def _singular(kind: str) -> str:
    name = kind.lower().partition(".")[0]
    return _SHORT_NAMES.get(name) or name.removesuffix("s")
