"""What torch.distributed holds in a rank."""

from typing import Annotated

from msgspec import Meta

from hangscope.model.capture.base import MAX_RANKS, Index, Rank, Value
from hangscope.model.privacy import (
    Public,
)


class IssuedCall(Value, frozen=True):
    """One entry of PyTorch's Flight Recorder."""

    name: Public  # such as dist.all_reduce
    order: int  # among the calls of all the rank's groups
    sequence: int | None = None  # among the group's collectives, from 1; None for a message
    finished: bool = False
    elements: int | None = None  # of all its inputs
    dtype: Public | None = None
    peer: Rank | None = None  # of a message
    stack: Index | None = None  # into Node.stacks: the Python frames that issued it
    received: int | None = None  # the elements of all its outputs, for an all-to-all
    number: int | None = None  # of a message among those to, or from, its peer in the group
    batch: int | None = None  # the order of the first of the messages that start together with it
    started: bool = False  # its GPU was seen to begin it, which PyTorch notes only on request


class GroupHistory(Value, frozen=True):
    """One process group, as one of its members has it."""

    communicator: Index
    backend: Public | None = None
    issued: int | None = None  # the sequence number of its last collective; 0 before the first
    calls: tuple[IssuedCall, ...] = ()  # oldest first: the latest, and the first unfinished ones
    is_whole: bool = False  # the recorder had overwritten nothing, so messages have their numbers
    ends_unread: bool = False  # nothing noted which calls ended, so `finished` says nothing


class TorchState(Value, frozen=True):
    """What torch.distributed holds in a process."""

    rank: Rank
    world_size: Annotated[int, Meta(ge=0, le=MAX_RANKS)] | None = None
    groups: tuple[GroupHistory, ...] = ()
    advanced: bool = False  # the rank, or one of its calls, got on during the window
    uses_graphs: bool = False  # CUDA graphs, whose collectives PyTorch neither records nor counts
