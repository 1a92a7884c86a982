"""The fields that hangscope reads of Kubernetes' objects."""

from datetime import UTC, datetime
from typing import Generic, TypeVar

from msgspec import Struct

Item = TypeVar("Item")
NEVER = datetime.fromtimestamp(0, UTC)


class Fields(Struct, rename="camel", frozen=True):
    pass


class Reference(Fields, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""

    @property
    def resource(self) -> str:
        """Return its kind as kubectl takes it with no doubt, such as `job.batch`."""
        return f"{self.kind.lower()}.{self.api_version.rpartition('/')[0]}".rstrip(".")


class Metadata(Fields, frozen=True):
    name: str = ""
    uid: str = ""
    generate_name: str = ""
    creation_timestamp: datetime = NEVER
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[Reference] = []


class Condition(Fields, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class Resources(Fields, frozen=True):
    limits: dict[str, str] = {}


class Container(Fields, frozen=True):
    name: str
    resources: Resources = Resources()


class Period(Fields, frozen=True):
    """A container's time of waiting or running, or its end."""

    reason: str = ""
    message: str = ""
    exit_code: int | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None


class ContainerState(Fields, frozen=True):
    waiting: Period | None = None
    running: Period | None = None
    terminated: Period | None = None


class ContainerStatus(Fields, frozen=True):
    name: str
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    restart_count: int = 0


class PodSpec(Fields, frozen=True):
    containers: list[Container] = []
    init_containers: list[Container] = []
    restart_policy: str = "Always"


class PodStatus(Fields, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []


class Pod(Fields, frozen=True):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = PodStatus()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    def status_of(self, container: str) -> ContainerStatus:
        found = (status for status in self.status.container_statuses if status.name == container)
        return next(found, ContainerStatus(container))

    def runs(self, container: str) -> bool:
        return not self.has_ended and self.status_of(container).state.running is not None

    def restarts_after(self, end: Period) -> bool:
        policy = self.spec.restart_policy
        return policy == "Always" or (policy == "OnFailure" and bool(end.exit_code))


class RunPolicy(Fields, frozen=True):
    suspend: bool | None = None


class OwnerSpec(Fields, frozen=True):
    suspend: bool | None = None
    run_policy: RunPolicy = RunPolicy()  # of Kubeflow's jobs
    active_deadline_seconds: int | None = None


class OwnerStatus(Fields, frozen=True):
    conditions: list[Condition] | None = None
    start_time: datetime | None = None


class Identified(Fields, frozen=True):
    """What objects of every kind have."""

    api_version: str
    kind: str
    metadata: Metadata

    @property
    def reference(self) -> Reference:
        return Reference(self.api_version, self.kind, self.metadata.name, self.metadata.uid)


class Owner(Fields, frozen=True):
    """What the kinds of jobs have in common."""

    spec: OwnerSpec = OwnerSpec()
    status: OwnerStatus = OwnerStatus()


class EventSeries(Fields, frozen=True):
    last_observed_time: datetime | None = None


class Event(Fields, frozen=True):
    involved_object: Reference
    type: str = ""
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None
    event_time: datetime | None = None
    series: EventSeries | None = None

    @property
    def time(self) -> datetime:
        repeated = self.series.last_observed_time if self.series else None
        return repeated or self.last_timestamp or self.event_time or NEVER


class Listing(Fields, Generic[Item], frozen=True):
    items: list[Item] = []


def condition_among(conditions: list[Condition] | None, kind: str, status: str) -> Condition | None:
    return next((c for c in conditions or () if (c.type, c.status) == (kind, status)), None)
