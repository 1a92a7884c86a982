"""Jobs on Kubernetes, from answers that scripts/record-pod-states recorded from a real cluster."""

import json

import pytest
from msgspec.structs import replace

import hangscope
from hangscope.errors import HangscopeError
from hangscope.model.capture import Capture
from hangscope.sources.live.schedulers.kubernetes import Kubernetes
from hangscope.sources.live.schedulers.kubernetes.containers import ContainerChoice
from hangscope.sources.live.schedulers.kubernetes.kubectl import parsed
from hangscope.sources.live.schedulers.kubernetes.objects import Container, Listing, Pod
from hangscope.sources.live.targets import find_target
from support.pod_states import RECORDED, replayed


def diagnosed(name, job_id="job/train", **options):
    """The diagnosis from the status, events and logs alone, as if no pod could be entered."""
    with replayed(name, **options) as scheduler:
        target = scheduler.find(job_id)
        logs, _ = target.read_logs()
    capture = Capture(target.job, window=1, logs=logs, is_saved=target.phase == "finished")
    return target, hangscope.diagnose(capture)


@pytest.mark.parametrize(
    ("name", "job_id", "phase", "signature", "words"),
    [
        ("unschedulable", "job/train", "running", "pod-pending", "free ports"),
        ("missing_image", "job/train", "pending", "pod-pending", "localhost/absent:1"),
        ("quota", "job/train", "pending", "pod-pending", "exceeded quota: small"),
        ("crash_loop", "job/train", "running", "pod-restarting", "exit code 3"),
        ("crash_loop", "job/train", "running", "pod-restarting", "last output: no such shard"),
        ("failing_init", "statefulset/train", "pending", "pod-restarting", "cannot fetch the data"),
        ("preempted", "sts/train", "pending", "pod-evicted", "Preempted"),
        ("failed", "job/train", "finished", "pod-failed", "exit code 7"),
        ("suspended", "job/train", "running", "job-suspended", "Suspended"),
    ],
)
def test_the_cause_comes_with_its_reason(name, job_id, phase, signature, words):
    target, diagnosis = diagnosed(name, job_id)
    (found,) = diagnosis.findings
    assert (target.phase, found.signature, found.culprits) == (phase, signature, "")
    assert words in "\n".join(found.evidence)


def test_an_oom_kill_is_named_with_the_limit():
    # Simulated: the lab's pods have no cgroups, so the kubelet's word is put into a real crash.
    _, diagnosis = diagnosed("crash_loop", edit=lambda text: text.replace('"Error"', '"OOMKilled"'))
    (found,) = diagnosis.findings
    assert found.signature == "pod-oom-killed" and "memory limit 512Mi" in found.evidence[0]


def test_a_pod_that_was_replaced_is_no_cause_by_itself():
    target, diagnosis = diagnosed("replaced")
    (trouble,), (found,) = target.job.pod_troubles, diagnosis.findings
    assert target.job.hosts == list(target.exec_commands) and trouble.pod in target.job.hosts
    assert (found.signature, found.note) == ("pod-trouble", True)
    assert "its last output: lost the disk" in found.evidence


def test_a_pod_that_has_completed_is_no_trouble_while_nobody_waits():
    target, diagnosis = diagnosed("left_early")
    assert len(target.job.hosts) == 1 and diagnosis.findings == []


@pytest.mark.parametrize("forbidden", [(), ("job", "events")], ids=["all", "only pods"])
@pytest.mark.parametrize(
    ("job_id", "pods"),
    [
        ("trainjob/train", ["train-node-0"] * 2),
        ("jobset/train", ["train-node-0"] * 2),
        ("job/train-node-0", ["train-node-0"] * 2),
        ("pytorchjob/pytorch", ["pytorch-master-0"]),
    ],
)
def test_the_pods_of_any_owner(job_id, pods, forbidden):
    with replayed("owners", forbidden=forbidden) as scheduler:
        hosts = scheduler.find(job_id).job.hosts
    assert len(hosts) == len(pods) and all(map(str.startswith, hosts, pods))


def test_an_mpi_job_has_its_launcher_and_its_workers():
    with replayed("owners") as scheduler:
        launcher, worker = scheduler.find("mpi").job.hosts
    assert launcher.startswith("mpi-launcher") and worker == "mpi-worker-0"


def test_each_job_is_listed_once_by_its_topmost_owner_and_services_are_not():
    with replayed("owners") as scheduler:
        listed = sorted(job.id for job in scheduler.list_jobs(None, None))
    assert listed == ["mpijob/mpi", "pytorchjob/pytorch", "trainjob/train"]


@pytest.mark.parametrize("job_id", ["job/other", "--all", "job/--all", "job/a b", "a/b/c", ""])
def test_what_names_no_job_is_refused(job_id):
    with replayed("owners") as scheduler, pytest.raises(HangscopeError, match=r"namespace|job id"):
        scheduler.find(job_id)


def test_a_lack_of_kubectl_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not Kubernetes().is_available()
    with pytest.raises(HangscopeError, match="kubectl, which is not in PATH"):
        find_target("job/train", None, None)


def pod_with(*names, down=()):
    """A real pod, with simulated containers."""
    answers = json.loads((RECORDED / "owners.json").read_text())["answers"]
    pod = parsed(json.dumps(answers["get --output=json pods"]), Listing[Pod]).items[0]
    (status,) = pod.status.container_statuses
    statuses = [replace(status, name=name) for name in names if name not in down]
    return replace(
        pod,
        spec=replace(pod.spec, containers=list(map(Container, names))),
        status=replace(pod.status, container_statuses=statuses),
    )


def test_what_runs_in_a_container_outweighs_its_name_and_place():
    signs = {"pytorch": "rank", "board": "library", "app": "library rank"}
    pod = pod_with(*signs)
    assert ContainerChoice(lambda _, name: signs[name]).containers_of([pod]) == {pod.name: "app"}


def test_a_sidecar_is_not_chosen_because_the_ranks_container_is_down():
    pod = pod_with("proxy", "pytorch", down=["pytorch"])
    assert ContainerChoice(lambda *_: "rank").containers_of([pod]) == {pod.name: "pytorch"}
