"""What is wrong with a job's pods, from their status and their events."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from hangscope.model.capture import PodProblem, PodTrouble
from hangscope.sources.live.schedulers.kubernetes.objects import (
    NEVER,
    ContainerStatus,
    Event,
    Period,
    Pod,
    Reference,
    condition_among,
)

MAX_TEXT = 400
MAX_EVENTS = 2
# A container that has run for less than this, after a second restart, keeps restarting.
SETTLED = timedelta(minutes=2)
_REMOVALS = ("Preempted", "Evicted", "TaintManagerEviction")
_NEWS = (*_REMOVALS, "Killing")


class Troubles:
    def __init__(self, containers: Mapping[str, str], events: list[Event], now: datetime) -> None:
        """`containers` names the container with the ranks, for each pod."""
        self._containers, self._now = containers, now
        self._events: dict[str, list[Event]] = defaultdict(list)
        for event in sorted(events, key=lambda event: event.time):
            if event.type == "Warning" or event.reason in _NEWS:
                self._events[event.involved_object.uid].append(event)

    def of_pods(self, pods: list[Pod]) -> Iterator[PodTrouble]:
        """Yield the troubles of the current pods. A pod inherits that of the one it replaced."""
        earlier = _predecessors(pods)
        replaced = {pod.name for pod in earlier.values()}
        present = {pod.metadata.uid for pod in pods}
        vanished = [events for uid, events in self._events.items() if uid not in present]
        for pod in pods:
            if pod.name in replaced:
                continue
            own = self._own(pod)
            if own:
                yield own
            if own and own.problem != "pending":
                continue
            before = self._own(earlier[pod.name]) if pod.name in earlier else None
            before = before or self._of_vanished(pod, vanished)
            if before and before.problem != "completed":
                problem = "restarting" if before.problem == "failed" else before.problem
                yield replace(
                    before, pod=pod.name, earlier_pod=before.pod, problem=problem, is_down=bool(own)
                )

    def of_owner(self, owner: Reference, pods: list[Pod]) -> Iterator[PodTrouble]:
        """Yield the refusal to make a pod, as for a quota, if no pod has been made since."""
        refusals = [event for event in self._events[owner.uid] if event.reason == "FailedCreate"]
        newest = max((pod.metadata.creation_timestamp for pod in pods), default=NEVER)
        if refusals and refusals[-1].time >= newest:
            message, age = _text(refusals[-1].message), self._age(refusals[-1].time)
            yield PodTrouble(owner.name, "not-created", True, "FailedCreate", message, age)

    def _own(self, pod: Pod) -> PodTrouble | None:
        container = self._containers[pod.name]
        status, runs = pod.status_of(container), pod.runs(container)
        disruption = condition_among(pod.status.conditions, "DisruptionTarget", "True")
        is_going = pod.has_ended or pod.metadata.deletion_timestamp
        if pod.status.reason == "Evicted":
            return self._trouble(pod, "evicted", Period("Evicted", pod.status.message))
        if disruption and is_going:
            when = disruption.last_transition_time
            cause = Period(disruption.reason, disruption.message, finished_at=when)
            return self._trouble(pod, "evicted", cause)
        # An init container that fails keeps the pod from starting.
        stuck = [] if runs else [s for s in pod.status.init_container_statuses if _is_failing(s)]
        if _last_end(status) or stuck:
            return self._of_ended(pod, status if _last_end(status) else stuck[0])
        if pod.has_ended:
            return self._trouble(pod, "failed", Period(pod.status.reason, pod.status.message))
        return None if runs else self._trouble(pod, "pending", _wait_of(pod))

    def _of_ended(self, pod: Pod, status: ContainerStatus) -> PodTrouble:
        end = _last_end(status) or Period()
        problem: PodProblem = "restarting"
        if end.reason == "OOMKilled":
            problem = "oom-killed"
        elif status.state.terminated and (pod.has_ended or not pod.restarts_after(end)):
            problem = "failed" if end.exit_code else "completed"
        if pod.status.reason:
            end = replace(end, reason=pod.status.reason, message=pod.status.message)
        running = status.state.running
        is_new = running and self._now - (running.started_at or NEVER) < SETTLED
        specs = (*pod.spec.containers, *pod.spec.init_containers)
        limits = next(spec.resources.limits for spec in specs if spec.name == status.name)
        return replace(
            self._trouble(pod, problem, end),
            is_down=not running or bool(is_new and status.restart_count > 1),
            container=status.name,
            waiting_reason=_word(status.state.waiting.reason) if status.state.waiting else "",
            restarts=status.restart_count,
            memory_limit=_word(limits.get("memory", "")),
        )

    def _of_vanished(self, pod: Pod, vanished: list[list[Event]]) -> PodTrouble | None:
        """Return the end of a pod that was deleted, and of which only events are left."""
        created = pod.metadata.creation_timestamp
        for events in sorted(vanished, key=lambda events: events[-1].time if events else NEVER)[
            ::-1
        ]:
            news = [event for event in events if event.reason in _NEWS]
            gone = news[0].involved_object if news else Reference()
            if gone.kind == "Pod" and _could_replace(pod, gone.name):
                if abs(news[0].time - created) > SETTLED:
                    continue
                removal = next((event for event in news if event.reason in _REMOVALS), None)
                problem: PodProblem = "evicted" if removal else "restarting"
                reason, message = (removal.reason, removal.message) if removal else ("Deleted", "")
                age = self._age(news[0].time)
                return PodTrouble(gone.name, problem, False, reason, _text(message), age)
        return None

    def _trouble(self, pod: Pod, problem: PodProblem, cause: Period) -> PodTrouble:
        latest = {event.reason: _text(event.message) for event in self._events[pod.metadata.uid]}
        latest.pop("Killing", None)
        message = _text(cause.message)
        events = [f"{reason}: {text}" for reason, text in latest.items() if text != message]
        since = pod.metadata.creation_timestamp if problem == "pending" else cause.finished_at
        return PodTrouble(
            pod.name,
            problem,
            True,
            _word(cause.reason),
            message,
            self._age(since) if since else None,
            cause.exit_code,
            events=tuple(events[-MAX_EVENTS:]),
            has_warnings=bool(latest or message),
        )

    def _age(self, time: datetime) -> int:
        return max(0, int((self._now - time).total_seconds()))


def _last_end(status: ContainerStatus) -> Period | None:
    return status.state.terminated or status.last_state.terminated


def _is_failing(status: ContainerStatus) -> bool:
    end = _last_end(status)
    return bool(end and end.exit_code and not status.state.running)


def _wait_of(pod: Pod) -> Period:
    """Return why a pod has not started."""
    if unplaced := condition_among(pod.status.conditions, "PodScheduled", "False"):
        return Period(unplaced.reason, unplaced.message)
    statuses = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    waits = [status.state.waiting for status in statuses if status.state.waiting]
    return max(waits, key=lambda wait: bool(wait.message), default=Period())


def _predecessors(pods: list[Pod]) -> dict[str, Pod]:
    """Return, by the name of each pod that replaced one that had ended, that earlier pod."""
    families: dict[str, list[Pod]] = defaultdict(list)
    for pod in sorted(pods, key=lambda pod: pod.metadata.creation_timestamp):
        families[pod.metadata.generate_name or pod.name].append(pod)
    found = {}
    for family in families.values():
        ended: list[Pod] = []
        for pod in family:
            created = pod.metadata.creation_timestamp
            if earlier := next((old for old in ended if _end_time(old) <= created), None):
                ended.remove(earlier)
                found[pod.name] = earlier
            if pod.has_ended or pod.metadata.deletion_timestamp:
                ended.append(pod)
    return found


def _end_time(pod: Pod) -> datetime:
    """Return the earliest time at which a pod could have been replaced."""
    ends = [status.state.terminated for status in pod.status.container_statuses]
    times = [end.finished_at for end in ends if end and end.finished_at]
    disruption = condition_among(pod.status.conditions, "DisruptionTarget", "True")
    if disruption and disruption.last_transition_time:
        times.append(disruption.last_transition_time)
    return min(times, default=pod.metadata.creation_timestamp + timedelta(seconds=1))


def _could_replace(pod: Pod, name: str) -> bool:
    """A StatefulSet's pods keep their names. The others' differ in a random ending."""
    prefix = pod.metadata.generate_name
    if not prefix or "statefulset.kubernetes.io/pod-name" in pod.metadata.labels:
        return name == pod.name
    return name.startswith(prefix) and len(name) == len(pod.name)


def _word(text: str) -> str:
    """Return a reason or a quantity, which is public, unless it is some other text."""
    return text if re.fullmatch(r"[A-Za-z0-9.]{1,40}", text) else ""


def _text(text: str) -> str:
    return " ".join(text.split())[:MAX_TEXT]
