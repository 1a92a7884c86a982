"""Jobs in each kind of trouble on a real Kubernetes, and kubectl's recorded answers about them."""

import contextlib
import json
import subprocess
from datetime import UTC, datetime
from unittest import mock

from hangscope.sources.live.schedulers import kubernetes
from hangscope.sources.live.schedulers.kubernetes import Kubernetes, kubectl
from support.kubernetes import (
    custom,
    define_kind,
    indexed_job,
    owned_by,
    pod,
    pod_spec,
    shell,
    stateful_set,
)
from support.tools import TESTS, wait_until

RECORDED = TESTS / "data/kubernetes"
IDLE = "echo ready; exec sleep 1000"
RUNNING = '"running": {'


def idle(**fields):
    return pod_spec(shell("main", IDLE), **fields)


def second_does(script, **fields):
    """Returns the pod of an indexed job whose second pod first runs a script."""
    main = shell("main", f'if [ "$JOB_COMPLETION_INDEX" = 1 ]; then {script}; fi; {IDLE}')
    main["resources"] = {"limits": {"memory": "512Mi"}, "requests": {"memory": "1Mi"}}
    return pod_spec(main, **fields)


def unschedulable(space):
    main = shell("main", IDLE, ports=[{"containerPort": 29500, "hostPort": 29500}])
    space.create(indexed_job("train", 2, pod_spec(main)))
    space.await_state("Unschedulable")
    space.await_state(RUNNING)


def missing_image(space):
    main = shell("main", IDLE, image="localhost/absent:1", imagePullPolicy="Never")
    space.create(indexed_job("train", 2, pod_spec(main)))
    space.await_state("ErrImageNeverPull", 2)


def quota(space):
    space.kubectl("create", "quota", "small", "--hard=pods=0")
    space.await_state('"used"', kind="quota")
    space.create(indexed_job("train", 2, idle()))
    space.await_state("FailedCreate", kind="events")


def crash_loop(space):
    spec = second_does("echo no such shard; exit 3", restartPolicy="OnFailure")
    space.create(indexed_job("train", 2, spec, backoffLimit=100))
    space.await_state("CrashLoopBackOff")


def failing_init(space):
    fetch = shell("fetch", "echo cannot fetch the data; exit 1")
    space.create(stateful_set("train", 1, idle(initContainers=[fetch])))
    space.await_state("CrashLoopBackOff")
    return "statefulset/train"


def replaced(space):
    once = "if mkdir /shared/tried; then echo lost the disk; exit 5; fi"
    space.create(
        indexed_job("train", 2, second_does(once, mounts={"/shared": space.shared_folder()}))
    )
    space.await_state('"Failed"')
    space.await_state('"phase": "Running"', 2)


def left_early(space):
    space.create(indexed_job("train", 2, second_does("exit 0")))
    space.await_state('"Succeeded"')
    space.await_state(RUNNING)


def failed(space):
    space.create(
        indexed_job("train", 1, pod_spec(shell("main", "echo bad; exit 7")), backoffLimit=0)
    )
    space.await_state('"Failed"', kind="jobs")


def preempted(space):
    port = [{"containerPort": 29501, "hostPort": 29501}]
    spec = pod_spec(shell("main", IDLE, ports=port))
    space.create(stateful_set("train", 1, spec))
    space.await_state(RUNNING)
    space.kubectl("create", "priorityclass", space.namespace, "--value=1000")
    space.create(pod("urgent", spec | {"priorityClassName": space.namespace}))
    wait_until(
        lambda: (
            "Unschedulable"
            in space.run("kubectl", "-n", space.namespace, "get", "-ojson", "pod/train-0").stdout
        ),
        "a new pod",
    )
    return "sts/train"


def suspended(space):
    space.create(indexed_job("train", 2, idle(), suspend=True))
    space.await_state("Suspended", kind="jobs")


def owners(space):
    """The objects that the controllers of Kubeflow and JobSet would make, and a service."""
    for kind, group in (
        ("TrainJob", "trainer.kubeflow.org"),
        ("JobSet", "jobset.x-k8s.io"),
        ("MPIJob", "kubeflow.org"),
        ("PyTorchJob", "kubeflow.org"),
    ):
        define_kind(space, kind, group)
        if kind != "JobSet":
            space.create(custom(kind, group, kind.lower().removesuffix("job")))
    space.create(owned_by(space, "trainjob/train", custom("JobSet", "jobset.x-k8s.io", "train")))
    nodes = indexed_job("train-node-0", 2, idle())
    nodes["spec"]["template"]["metadata"] = {"labels": {"jobset.sigs.k8s.io/jobset-name": "train"}}
    space.create(
        owned_by(space, "jobset/train", nodes),
        owned_by(space, "mpijob/mpi", indexed_job("mpi-launcher", 1, idle())),
        owned_by(space, "mpijob/mpi", pod("mpi-worker-0", idle())),
        owned_by(space, "pytorchjob/pytorch", pod("pytorch-master-0", idle())),
    )
    space.kubectl("create", "deployment", "web", "--image=localhost/base:1")
    space.await_state(RUNNING, 6)
    return "trainjob/train", "jobset/train", "mpijob/mpi", "pytorchjob/pytorch", "job/train-node-0"


STATES = (
    *(unschedulable, missing_image, quota, crash_loop, failing_init, replaced),
    *(left_early, failed, preempted, suspended, owners),
)


def _key(command):
    return " ".join(w for w in command[1:] if not w.startswith(("--context", "--namespace")))


def record(space, state):
    """Brings a state about, and saves what kubectl answers when hangscope asks about it."""
    named = state(space) or "job/train"
    answers = {}

    def ask(command):
        done = space.run(*command)
        answers[_key(command)] = done.stdout
        return done

    with mock.patch.object(kubectl, "_run", ask):
        scheduler = Kubernetes(space.namespace)
        scheduler.running_jobs()
        for job_id in [named] if isinstance(named, str) else named:
            scheduler.find(job_id).read_logs()
    answers = {key: _without_local_paths(text, space) for key, text in answers.items()}
    RECORDED.mkdir(exist_ok=True)
    recording = {"time": datetime.now(UTC).isoformat(), "answers": answers}
    (RECORDED / f"{state.__name__}.json").write_text(json.dumps(recording) + "\n")


def _without_local_paths(text, space):
    text = text.replace(str(space.folder), "/lab")
    return json.loads(text) if text.startswith("{") else text


@contextlib.contextmanager
def replayed(name, edit=lambda text: text, forbidden=()):
    """Yields a scheduler whose kubectl gives recorded answers, at the time of the recording."""
    recording = json.loads(edit((RECORDED / f"{name}.json").read_text()))

    def ask(command):
        key = _key(command)
        if any(word in key for word in forbidden):
            return subprocess.CompletedProcess(command, 1, "", "Error from server (Forbidden): no")
        if key not in recording["answers"]:
            return subprocess.CompletedProcess(command, 1, "", "Error from server (NotFound): no")
        answer = recording["answers"][key]
        text = answer if isinstance(answer, str) else json.dumps(answer)
        return subprocess.CompletedProcess(command, 0, text, "")

    clock = mock.Mock(now=lambda _: datetime.fromisoformat(recording["time"]))
    with mock.patch.object(kubectl, "_run", ask), mock.patch.object(kubernetes, "datetime", clock):
        yield Kubernetes()
