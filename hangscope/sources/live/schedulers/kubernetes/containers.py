"""Choosing the container that holds the ranks, among a pod's sidecars."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from hangscope.model.roles import LAUNCHERS, RANK_VARIABLES
from hangscope.sources.live.schedulers.kubernetes.objects import Container, Pod

MAX_PODS_ASKED = 2  # of each shape
_DEFAULT = "kubectl.kubernetes.io/default-container"
_USUAL_NAMES = ("pytorch", "node", "trainer", "worker", "launcher", "main")
_LIBRARIES = "r-xp.*/lib(mpi|gloo|nccl|rccl|torch_cpu|jax_common|oshmem)|jaxlib|xla_extension"
_SIGNS = {"library": 4, "launcher": 4, "rank": 2}
# Kubeflow gives a rank's variables to every container, and a sidecar may have imported PyTorch.
SURVEY = f"""for p in /proc/[0-9]*; do
    [ "$p/ns/mnt" -ef /proc/self/ns/mnt ] && [ "$p" != /proc/$$ ] || continue
    grep -qE '{_LIBRARIES}' "$p/maps" && echo library
    grep -qxE '{LAUNCHERS.pattern}' "$p/comm" && echo launcher
    tr '\\000' '\\n' <"$p/environ" | grep -qE '^({"|".join(RANK_VARIABLES)})=' && echo rank
done 2>/dev/null; true"""

Survey = Callable[[str, str], str]  # what SURVEY prints in a pod's container
Shape = tuple[str, ...]  # the names of a pod's containers


class ContainerChoice:
    """Pods that have the same containers get the same answer, so only a few are asked."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._known: dict[Shape, str] = {}

    def containers_of(self, pods: list[Pod]) -> dict[str, str]:
        """Return the name of the container with the ranks, for each pod."""
        by_shape: dict[Shape, list[Pod]] = defaultdict(list)
        for pod in pods:
            by_shape[tuple(container.name for container in pod.spec.containers)].append(pod)
        chosen: dict[str, str] = {}
        for shape, alike in by_shape.items():
            name = self._known.get(shape) or self._choose(shape, alike)
            chosen |= {pod.name: name for pod in alike}
        return chosen

    def _choose(self, shape: Shape, pods: list[Pod]) -> str:
        if len(shape) == 1:
            return shape[0]
        scores = dict.fromkeys(shape, 0)
        # Where one of its containers is down, a pod's sidecar would win for lack of a rival.
        whole = [pod for pod in pods if all(map(pod.runs, shape))][:MAX_PODS_ASKED]
        asked = [(pod.name, name) for pod in whole for name in shape]
        with ThreadPoolExecutor() as pool:
            answers = pool.map(lambda place: set(self._survey(*place).split()), asked)
            for (_, name), signs in zip(asked, answers, strict=True):
                scores[name] += sum(_SIGNS.get(sign, 0) for sign in signs)
        containers = pods[0].spec.containers
        best = max(containers, key=lambda c: (scores[c.name], *_hints(pods[0], c))).name
        if sorted(scores.values())[-2] < scores[best]:
            self._known[shape] = best
        return best


def _hints(pod: Pod, container: Container) -> tuple[bool, ...]:
    """Return what a pod's description says for a container, the weightiest first."""
    return (
        any("/" in resource for resource in container.resources.limits),  # such as nvidia.com/gpu
        pod.metadata.annotations.get(_DEFAULT) == container.name,
        container.name in _USUAL_NAMES,
    )
