"""A pod of a job on Kubernetes does not run, or has been started again."""

from collections.abc import Iterator, Sequence

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.progress import was_seen_working
from hangscope.analysis.job.states import HELD, ProcessState, ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, duration_text, listed, whereabouts
from hangscope.logs.lines import lines_of
from hangscope.model.capture import PodTrouble

MAX_QUOTED = 200
# Of several troubles, the first may have caused the later ones.
_PRECEDENCE = (
    "oom-killed",
    "evicted",
    "not-created",
    "pending",
    "failed",
    "restarting",
    "completed",
)
_HAPPENED = {
    "oom-killed": "was OOM-killed",
    "evicted": "was evicted",
    "not-created": "was refused a pod",
    "pending": "is Pending",
    "failed": "failed",
    "restarting": "ended",
    "completed": "has completed",
}


def pod_facts(launch: Launch) -> Iterator[Fact]:
    """Yield at most one cause. Troubles that are not shown to hold the job up make a note."""
    troubles = sorted(launch.capture.job.pod_troubles, key=_precedence)
    if not troubles:
        return
    troubled = {trouble.pod for trouble in troubles}
    others = [s for s in launch.ranks.values() or launch.others if s.node.host not in troubled]
    causes = [trouble for trouble in troubles if _holds_up(trouble, launch, others)]
    # A rank that polls for the others at start-up may look busy.
    is_working = any(was_seen_working(state) and not _is_starting(state) for state in others)
    if is_working or not causes:
        if noted := [trouble for trouble in troubles if trouble.problem != "completed"]:
            yield _fact(launch, noted, noted, "note")
        return
    first = [trouble for trouble in causes if trouble.problem == causes[0].problem]
    is_over = launch.capture.is_saved
    fact = _fact(launch, first, causes, "over" if is_over else "cause")
    fact.subjects = [state for state in others if _waits(state) and state.rank is not None]
    fact.evidence += whereabouts(fact.subjects)
    fact.culprits = _ranks_of_pods(launch, first, causes)
    fact.victims = ranks_of(fact.subjects)
    yield fact


def _precedence(trouble: PodTrouble) -> tuple[bool, int, int]:
    """A pod that is only on its way comes last, and of equals the earliest comes first."""
    is_on_its_way = trouble.problem == "pending" and not trouble.has_warnings
    return is_on_its_way, _PRECEDENCE.index(trouble.problem), -(trouble.seconds_ago or 0)


def _holds_up(trouble: PodTrouble, launch: Launch, others: list[ProcessState]) -> bool:
    lacks_ranks = bool(launch.unseen)
    if trouble.problem == "completed":
        return lacks_ranks and any(map(_waits, others))
    own = [s for s in launch.by_host.get(trouble.pod, ()) if s.rank is not None]
    if trouble.is_down:
        # A job that has all its ranks, and has got going, does not wait for this pod.
        is_joining = bool(own) and any(map(_is_starting, launch.representatives))
        return lacks_ranks or is_joining or not launch.ranks
    # It runs again. That is a fault only if it starts anew, among ranks that knew the old one.
    is_starting = any(map(_is_starting, own)) or (not own and lacks_ranks)
    return is_starting and any(
        state.rank is not None
        and not _is_starting(state)
        and state.status in HELD
        and state.model.age_seconds >= (trouble.seconds_ago or 0)
        for state in others
    )


def _waits(state: ProcessState) -> bool:
    return state.status in HELD or _is_starting(state)


def _is_starting(state: ProcessState) -> bool:
    return state.lead.meaning.kind == "startup"


def _ranks_of_pods(
    launch: Launch, blamed: Sequence[PodTrouble], causes: Sequence[PodTrouble]
) -> frozenset[int]:
    """Return the ranks in these pods. Unseen ranks count only if no other pod can have them."""
    pods = {trouble.pod for trouble in blamed}
    seen = ranks_of(s for pod in pods for s in launch.by_host.get(pod, ()) if s.rank is not None)
    with_ranks = {state.node.host for state in launch.representatives}
    launchers = {state.node.host for state in launch.launchers if not launch.children(state)}
    listed_pods = {node.host for node in launch.nodes if node.complete}
    suspects = {trouble.pod for trouble in causes} | launchers
    suspects |= set(launch.capture.job.hosts) - listed_pods
    return seen | launch.unseen if suspects - with_ranks <= pods else seen


def _fact(
    launch: Launch, named: Sequence[PodTrouble], shown: Sequence[PodTrouble], role: str
) -> Fact:
    first, pods = named[0], list(dict.fromkeys(trouble.pod for trouble in named))
    evidence = [line for trouble in shown[:MAX_LISTED] for line in _evidence(trouble, launch)]
    if rest := shown[MAX_LISTED:]:
        evidence.append(f"likewise: {listed(trouble.pod for trouble in rest)}")
    values = {
        "problem": first.problem,
        "role": role,
        "pods": f"pod{'s' * (len(pods) > 1)} {listed(pods, most=3)}",
        "reason": first.reason or "no reason is given",
        "state": "down" if first.is_down else "running",
    }
    return Fact("pod", evidence=evidence, values=values, hosts=pods)


def _evidence(trouble: PodTrouble, launch: Launch) -> Iterator[str]:
    name = f"pod {trouble.earlier_pod or trouble.pod}"
    who = "the job" if trouble.problem == "not-created" else name
    who = f"the container {trouble.container} of {name}" if trouble.container else who
    when = ""
    if trouble.seconds_ago is not None:
        age = duration_text(trouble.seconds_ago)
        when = f", and has been for {age}" if trouble.problem == "pending" else f" {age} ago"
    details = [
        trouble.reason,
        f"exit code {trouble.exit_code}" if trouble.exit_code is not None else "",
    ]
    if trouble.memory_limit and trouble.problem == "oom-killed":
        details.append(f"memory limit {trouble.memory_limit}")
    said = ": ".join(filter(None, (", ".join(filter(None, details)), trouble.message)))
    yield f"{who} {_HAPPENED[trouble.problem]}{when}{f' ({said})' if said else ''}"
    if trouble.earlier_pod:
        yield f"a new pod, {trouble.pod}, has taken its place"
    elif trouble.restarts:
        times = "once" if trouble.restarts == 1 else f"{trouble.restarts} times"
        waits = f", and is in {trouble.waiting_reason}" if trouble.waiting_reason else ""
        yield f"it has been restarted {times}{waits}"
    yield from (f"event {event}" for event in trouble.events if event)
    lines = lines_of(log for log in launch.capture.logs if log.path == trouble.log)
    if lines and trouble.problem != "completed":
        yield f"its last output: {lines[-1].text.strip()[:MAX_QUOTED]}"
