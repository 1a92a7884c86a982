"""Jobs on a real Kubernetes, whose images have no hangscope."""

import json
import subprocess

import pytest

from support.jobs import descendants, kill_all
from support.kubernetes import (
    container,
    indexed_job,
    pod,
    pod_spec,
    running_cluster,
    stateful_set,
    torch_spec,
)
from support.mpis import build
from support.tools import (
    HANGSCOPE,
    assert_refused,
    diagnosis_of,
    finding,
    hangscope,
    marked_line,
    outcome,
    wait_until,
)

pytestmark = pytest.mark.timeout(600)
LOCKED_DOWN = {
    "runAsUser": 1000,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
}
MISMATCH = ("hung", "collective-mismatch", "1")


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as running:
        yield running


@pytest.fixture
def space(cluster):
    with cluster.new_namespace() as inner:
        yield inner


@pytest.fixture(scope="module")
def training(cluster):
    """Not root, with no capabilities and a read-only root."""
    with cluster.new_namespace() as inner:
        spec = torch_spec(inner, "mismatch", 3, securityContext=LOCKED_DOWN)
        inner.create(indexed_job("train", 3, spec))
        inner.await_output("ready", 3)
        yield inner


def processes_in(space, name):
    """The pids in a container, without that of the command that asks."""
    script = 'for p in /proc/[0-9]*; do [ $p = /proc/$$ ] || echo "${p#/proc/}"; done'
    return space.kubectl("exec", name, "-c", "main", "--", "sh", "-c", script).split()


def locked_pod(space, *command, **fields):
    """BusyBox and a static program, with no other libc and no Python."""
    mounts = {"/job": build("locked_twice.c", "gcc", "-g", "-static", "-pthread")}
    main = container("main", *(command or ["/job"]), **fields)
    space.create(pod("locked", pod_spec(main, mounts=mounts)))
    space.await_output("ready", 1)


def grant(space, *resources):
    name = resources[0].replace("/", "-")
    rights = ("--verb=get,list,create", f"--resource={','.join(resources)}")
    space.kubectl("create", "role", name, *rights)
    space.kubectl("create", "rolebinding", name, f"--role={name}", "--user=guest")


def test_a_mismatch_is_named_and_nothing_is_left(training):
    diagnosis = training.attach("job/train")
    assert (outcome(diagnosis), diagnosis["gaps"]) == (MISMATCH, [])
    assert [(rank["host"], rank["pid"]) for rank in diagnosis["ranks"]] == [
        (name, 1) for name in training.pods()
    ]
    place = diagnosis["ranks"][1]["location"]
    assert (place["file"], place["line"]) == ("train.py", marked_line("pod_training.py", "barrier"))
    assert diagnosis["output"]["lines"][-1] == "ready"
    for name in training.pods():
        wait_until(lambda name=name: processes_in(training, name) == ["1"], "only the rank")
    public = training.folder / "public.zip"
    assert hangscope("share", diagnosis["bundle"], "-o", public).returncode == 0
    assert outcome(diagnosis_of(hangscope("analyze", public, "--json"))) == MISMATCH


def test_nothing_is_left_when_all_our_processes_are_killed(training):
    name = training.pods()[0]
    options = ("--namespace", training.namespace, "--window=600", "--deadline=200")
    command = training.command(HANGSCOPE, "attach", f"pod/{name}", *options)
    with subprocess.Popen(command, env=training.environment) as attach:
        listing = ("exec", name, "-c", "main", "--", "sh", "-c", "cat /proc/[0-9]*/cmdline; true")
        wait_until(lambda: training.kubectl(*listing).count("arrival.run") > 2, "the worker", 200)
        kill_all(descendants(attach.pid))
        attach.kill()
    wait_until(lambda: processes_in(training, name) == ["1"], lambda: processes_in(training, name))


def test_the_right_to_exec_is_enough_and_its_lack_is_named(training):
    grant(training, "pods")
    refused = training.hangscope("attach", "job/train", "--context=guest")
    assert_refused(refused, "you may not exec", "pods/exec")
    grant(training, "pods/exec")
    diagnosis = training.attach("job/train", "--context=guest")
    assert outcome(diagnosis) == MISMATCH
    assert [gap["what"] for gap in diagnosis["gaps"]] == ["no logs: you may not read them"]


def test_doctor_finds_the_job_by_itself(training):
    checks = diagnosis_of(training.hangscope("doctor", "--json", "--check"))["checks"]
    assert [(check["topic"], check["status"]) for check in checks][:4] == [
        (topic, "ok") for topic in ("scheduler", "transport", "install", "ptrace")
    ]


def test_scan_has_a_line_for_the_job(training):
    (job,) = diagnosis_of(training.hangscope("scan", "--json"))["jobs"]
    assert (job["id"], job["verdict"], job["signature"], job["culprits"]) == (
        "job/train",
        *MISMATCH,
    )


def test_a_healthy_stateful_set_is_progressing(space):
    spec = torch_spec(space, "healthy", 2, index="apps.kubernetes.io/pod-index")
    space.create(stateful_set("train", 2, spec))
    space.await_output("ready", 2)
    diagnosis = space.attach("--selector", "app=train")
    assert (outcome(diagnosis), diagnosis["gaps"]) == (("progressing", None, None), [])


def test_a_pending_pod_is_the_cause(space):
    spec = torch_spec(space, "healthy", 3, resources={"requests": {"memory": "1Mi"}})
    space.create(indexed_job("train", 2, spec))
    space.await_output("joining", 2)
    labels = {"batch.kubernetes.io/job-completion-index": "2", "job-name": "train"}
    space.create(pod("late", spec | {"nodeSelector": {"gpu": "h100"}}, labels=labels))
    space.await_state("Unschedulable")
    diagnosis = space.attach("--selector", "job-name=train")
    assert outcome(diagnosis) == ("stalled", "pod-pending", "2")
    assert "didn't match Pod's node affinity" in finding(diagnosis, "pod-pending")["evidence"][0]


def test_a_job_that_has_failed_is_read_from_its_logs(space):
    spec = torch_spec(space, "crash", 2)
    space.create(indexed_job("train", 2, spec, backoffLimitPerIndex=0))
    space.await_state('"Failed"', kind="jobs")
    diagnosis = space.attach("train")
    assert outcome(diagnosis) == ("failed", "rank-crashed", "1")
    assert "the shard is empty" in json.dumps(diagnosis["findings"][0])


def test_a_job_that_root_has_started_as_another_user(space):
    locked_pod(space, "sh", "-c", "su -s /busybox/sh nobody -c /job; true")
    diagnosis = space.attach("pod/locked")
    assert outcome(diagnosis)[:2] == ("hung", "mutex-deadlock")


def test_a_locked_down_image_with_only_busybox(space):
    locked_pod(space, securityContext=LOCKED_DOWN)
    assert outcome(space.attach("pod/locked"))[:2] == ("hung", "mutex-deadlock")
    wait_until(lambda: processes_in(space, "locked") == ["1"], "only the job")


def test_watch_ends_a_hung_job(space):
    locked_pod(space)
    done = space.hangscope("watch", "pod/locked", "--stall=2s", "--window=1", "--kill")
    assert done.returncode == 124 and "mutex-deadlock" in done.stderr, done.stderr
    wait_until(lambda: not space.pods(), "the pod's end")
