"""What the scheduler says of a job."""

from typing import Literal

from hangscope.model.capture.base import Record, Value
from hangscope.model.privacy import (
    Account,
    DataPath,
    Dropped,
    Host,
    Name,
    Numbers,
    Public,
    User,
)

Interruption = Literal["suspended", "completing"]
PodProblem = Literal[
    "pending", "not-created", "evicted", "oom-killed", "restarting", "failed", "completed"
]


class PodTrouble(Value, frozen=True):
    """What Kubernetes says of a pod that does not run, or has been started again."""

    pod: Host
    problem: PodProblem
    is_down: bool  # its container does not run, or keeps restarting
    reason: Public = ""  # one word, such as Unschedulable
    message: Dropped = ""
    seconds_ago: int | None = None  # when it ended, or began to wait
    exit_code: int | None = None
    container: Name = ""  # that ended
    restarts: int = 0
    waiting_reason: Public = ""  # such as CrashLoopBackOff
    memory_limit: Public = ""
    events: tuple[Dropped, ...] = ()
    has_warnings: bool = False  # a pod that is Pending without any is only on its way
    earlier_pod: Host = ""  # to which it happened, where `pod` has replaced that
    log: DataPath = ""  # of the container that ended


class Job(Record):
    id: Numbers
    name: Name = ""
    scheduler: Public | None = None
    user: User = ""
    account: Account = ""
    state: Public = ""
    hosts: list[Host] = []
    command: Dropped = ""
    outputs: list[DataPath] = []
    exclusive: bool | None = None
    # Set where the scheduler has taken the job off its CPUs, or is ending it.
    interruption: Interruption | None = None
    pod_troubles: list[PodTrouble] = []
    elapsed_seconds: int | None = None  # when the capture began
    cpus: int | None = None  # that the scheduler has given it
