"""A real Kubernetes in namespaces, and jobs for it: see tests/support/minikubernetes."""

import contextlib
import importlib.util
import itertools
import json
import os
import shutil
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support.mpis import published
from support.tools import (
    HANGSCOPE,
    HOME,
    PROGRAMS,
    TESTS,
    diagnosis_of,
    kept,
    require,
    require_root,
    run,
    wait_until,
)

MINIKUBERNETES = TESTS / "support/minikubernetes"
PREFIX = HOME / "kubernetes"
IMAGE = "localhost/base:1"
TORCH = ("torch", "torchgen", "functorch", "typing_extensions.py", "numpy", "numpy.libs")
_numbers = itertools.count()


@dataclass
class Cluster:
    """One namespace of the cluster."""

    folder: Path
    namespace: str = "default"

    @property
    def environment(self):
        return os.environ | {"MK_DIR": str(self.folder / "state"), "MK_PREFIX": str(PREFIX)}

    def command(self, *words):
        return [str(word) for word in (MINIKUBERNETES, "exec", *words)]

    def run(self, *words, **options):
        options = {"timeout": 240, "cwd": self.folder} | options
        return run(self.command(*words), env=self.environment, **options)

    def kubectl(self, *words, **options):
        done = self.run("kubectl", "-n", self.namespace, *words, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, *words):
        return json.loads(self.kubectl("get", "-o", "json", *words))

    def create(self, *objects):
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("create", "-f", "-", input=text, stdin=None)

    def hangscope(self, *arguments):
        return self.run(HANGSCOPE, *arguments, "--namespace", self.namespace)

    def attach(self, *arguments):
        done = self.hangscope("attach", *arguments, "--json", "--window=1", "--deadline=150")
        return kept(diagnosis_of(done), self.folder)

    def pods(self):
        return [pod["metadata"]["name"] for pod in self.get("pods")["items"]]

    def await_output(self, text, count, container="main"):
        def has_arrived():
            logs = ("kubectl", "-n", self.namespace, "logs", "-c", container)
            return sum(text in self.run(*logs, pod).stdout for pod in self.pods()) >= count

        wait_until(has_arrived, lambda: self.kubectl("describe", "pods"), seconds=200)

    def await_state(self, text, count=1, kind="pods"):
        """Waits until some text is in the description of the pods."""

        def state():
            return json.dumps(self.get(kind))

        wait_until(lambda: state().count(text) >= count, state, seconds=200)

    def shared_folder(self):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        folder.chmod(0o777)
        return folder

    @contextlib.contextmanager
    def new_namespace(self):
        inner = Cluster(self.folder, f"test-{os.getpid()}-{next(_numbers)}")
        self.kubectl("create", "namespace", inner.namespace)
        try:
            inner.await_state("default", kind="serviceaccounts")
            yield inner
        finally:
            inner.kubectl("delete", "--all", "--wait=false", "jobs,statefulsets,pods")
            self.kubectl("delete", "--wait=false", "namespace", inner.namespace)


@contextlib.contextmanager
def running_cluster():
    require_root()
    require((PREFIX / "debs").exists(), "Kubernetes, from `scripts/set-up --wide`")
    if running := os.getenv("HANGSCOPE_KUBERNETES"):  # the folder of one that is kept up
        yield Cluster(Path(running))
        return
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="kube-")))
    cluster.folder.chmod(0o755)
    try:
        done = run([MINIKUBERNETES, "up"], env=cluster.environment, timeout=600)
        assert done.returncode == 0, done.stderr
        yield cluster
    finally:
        run([MINIKUBERNETES, "down"], env=cluster.environment)
        shutil.rmtree(cluster.folder)


def container(name, *command, **fields):
    return {"name": name, "image": IMAGE, "command": list(map(str, command))} | fields


def shell(name, script, **fields):
    return container(name, "sh", "-c", script, **fields)


def pod_spec(*containers, mounts=None, **fields):
    """`mounts` gives a path of this machine for each path in the container called main."""
    volumes = [
        {"name": f"v{at}", "hostPath": {"path": str(path)}}
        for at, path in enumerate((mounts or {}).values())
    ]
    places = [{"name": f"v{at}", "mountPath": path} for at, path in enumerate(mounts or {})]
    return {
        "containers": [
            c | {"volumeMounts": places} if c["name"] == "main" else c for c in containers
        ],
        "volumes": volumes,
        "restartPolicy": "Never",
        "dnsPolicy": "Default",
        "terminationGracePeriodSeconds": 0,
    } | fields


def pod(name, spec, **metadata):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name} | metadata, "spec": spec}


def indexed_job(name, size, spec, **fields):
    shape = {"completionMode": "Indexed", "completions": size, "parallelism": size}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": shape | {"template": {"spec": spec}} | fields,
    }


def stateful_set(name, size, spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": spec | {"restartPolicy": "Always"}}
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name},
        "spec": {
            "replicas": size,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": labels},
            "template": template,
        },
    }


def define_kind(cluster, kind, group):
    """Makes a custom kind known. No controller runs for it, so a test makes what it would own."""
    plural, schema = (
        f"{kind.lower()}s",
        {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    )
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": kind, "plural": plural}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    }
    cluster.kubectl("apply", "-f", "-", input=json.dumps(definition), stdin=None)
    cluster.kubectl("wait", "--for=condition=Established", f"crd/{plural}.{group}")


def owned_by(cluster, resource, child):
    owner = cluster.get(resource)
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return child | {"metadata": child["metadata"] | {"ownerReferences": [reference]}}


def custom(kind, group, name):
    return {"apiVersion": f"{group}/v1", "kind": kind, "metadata": {"name": name}}


def _field(name, path):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def torch_spec(cluster, case, size, index="batch.kubernetes.io/job-completion-index", **fields):
    """Pods with PyTorch and no hangscope. A sidecar with the rank's variables comes first."""
    require(importlib.util.find_spec("torch"), "PyTorch")
    packages = Path(sysconfig.get_path("purelib"))
    mounts = {
        f"/app/site-packages/{name}": packages / name
        for name in TORCH
        if (packages / name).exists()
    }
    mounts |= {"/usr": "/usr", "/shared": cluster.shared_folder()}
    mounts["/app/train.py"] = published(PROGRAMS / "pod_training.py")
    settings = {"WORLD_SIZE": size, "MASTER_PORT": 29500, "GLOO_SOCKET_IFNAME": "eth0"}
    settings |= {"PYTHONPATH": "/app/site-packages", "SHARED": "/shared"}
    variables = [{"name": name, "value": str(value)} for name, value in settings.items()]
    variables += [_field("RANK", f"metadata.labels['{index}']"), _field("POD_IP", "status.podIP")]
    main = container("main", "python3", "/app/train.py", case, env=variables, **fields)
    sidecar = container("worker", "sleep", "infinity", env=variables)
    return pod_spec(*([] if case == "crash" else [sidecar]), main, mounts=mounts)
