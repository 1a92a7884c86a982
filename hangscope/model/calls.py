"""What each communication call means. Both the collectors and the analysis go by this table.

Argument places count from 0, and come from the MPI standard's C bindings.
"""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple

Kind = Literal[
    "collective",  # every member of a group must make it
    "startup",  # every rank must make it, and the library retries and chatters meanwhile
    "send",
    "recv",
    "exchange",  # a send and a receive at once
    "requests",  # completes operations that were started earlier
    "window",  # one-sided communication
    "local",  # returns without the help of another rank
    "other",  # may wait for something outside the job: a client, a file, a device
]


class MessagePlaces(NamedTuple):
    """Where a call has the arguments of one message."""

    kind: Literal["send", "recv"]
    peer: int
    tag: int
    elements: int | None = None  # the count, which the datatype follows


class ArgumentPlaces(NamedTuple):
    communicator: int | None = None
    messages: tuple[MessagePlaces, ...] = ()
    root: int | None = None
    elements: int | None = None  # the count, which the datatype follows
    requests: int | None = None  # an array; unless it comes first, its length does


@dataclass(frozen=True, slots=True)
class Meaning:
    kind: Kind
    arguments: ArgumentPlaces | None = None
    rooted: bool = False  # some members may leave before others arrive
    gathers: bool = False  # only its root needs to wait for the others
    synchronising: bool = False  # no member leaves before all have arrived
    same_size: bool = False  # all members must pass the same amount of data
    leaving: bool = False  # the rank communicates no more after it
    polls: bool = False  # it returns at once, with or without a result
    any_request: bool = False  # one completed request is enough
    needs_lock: bool = False  # it can wait for a lock on a window
    file_io: bool = False
    nonblocking_form: str | None = None
    blocking_form: str | None = None  # of a call that only starts an operation

    @property
    def is_collective(self) -> bool:
        return self.kind in ("collective", "startup")

    @property
    def names_one_message(self) -> bool:
        return self.kind in ("send", "recv")


FINALIZE = "MPI_Finalize"
TORCH_RENDEZVOUS = "dist.init_process_group"


def _collective(communicator: int, root: int | None = None, elements: int | None = None) -> Meaning:
    places = ArgumentPlaces(communicator, root=root, elements=elements)
    return Meaning("collective", places, rooted=root is not None)


_SEND = Meaning("send", ArgumentPlaces(5, (MessagePlaces("send", 3, 4, 1),)))
_PROBE = Meaning("recv", ArgumentPlaces(2, (MessagePlaces("recv", 0, 1),)))
_ONE_REQUEST = Meaning("requests", ArgumentPlaces(requests=0))
_ALL_REQUESTS = Meaning("requests", ArgumentPlaces(requests=1))
_ANY_REQUEST = replace(_ALL_REQUESTS, any_request=True)

# Each of these also has a nonblocking form, such as MPI_Ibcast.
_WITH_NONBLOCKING_FORM = {
    "Send|Ssend|Rsend|Bsend": _SEND,
    "Recv": Meaning("recv", ArgumentPlaces(5, (MessagePlaces("recv", 3, 4, 1),))),
    "Sendrecv": Meaning(
        "exchange",
        ArgumentPlaces(10, (MessagePlaces("send", 3, 4, 1), MessagePlaces("recv", 8, 9, 6))),
    ),
    "Sendrecv_replace": Meaning(
        "exchange",
        ArgumentPlaces(7, (MessagePlaces("send", 3, 4, 1), MessagePlaces("recv", 5, 6, 1))),
    ),
    "Barrier": replace(_collective(0), synchronising=True),
    "Bcast": replace(_collective(4, root=3, elements=1), same_size=True),
    "Gather": replace(_collective(7, root=6, elements=4), gathers=True),
    "Gatherv": replace(_collective(8, root=7), gathers=True),
    "Scatter": _collective(7, root=6, elements=4),
    "Scatterv": _collective(8, root=7, elements=5),
    "Reduce": replace(_collective(6, root=5, elements=2), gathers=True, same_size=True),
    "Allreduce": replace(_collective(5, elements=2), synchronising=True, same_size=True),
    "Scan|Exscan|Reduce_scatter_block": _collective(5, elements=2),
    "Reduce_scatter": _collective(5),
    "Allgather|Alltoall": replace(_collective(6, elements=4), synchronising=True),
    "Neighbor_allgather|Neighbor_alltoall": _collective(6, elements=4),
    "Allgatherv|Neighbor_allgatherv": _collective(7),
    "Alltoallv|Alltoallw|Neighbor_alltoallv|Neighbor_alltoallw": _collective(8),
}
# The keys are regular expressions, and the first that fits counts.
_MPI = {
    "Init|Init_thread|Session_init": Meaning("startup"),
    "Finalize": Meaning("collective", synchronising=True, leaving=True),
    "Probe|Mprobe": _PROBE,
    "Iprobe|Improbe": replace(_PROBE, polls=True),
    "Wait": _ONE_REQUEST,
    "Waitall": _ALL_REQUESTS,
    "Waitany|Waitsome": _ANY_REQUEST,
    "Test": replace(_ONE_REQUEST, polls=True),
    "Testall": replace(_ALL_REQUESTS, polls=True),
    "Testany|Testsome": replace(_ANY_REQUEST, polls=True),
    "Comm_split": replace(_collective(0), synchronising=True),
    "Comm_dup|Comm_dup_with_info|Comm_create|Comm_split_type|Cart_create|Cart_sub": _collective(0),
    "Graph_create|Dist_graph_create|Dist_graph_create_adjacent": _collective(0),
    r"Comm_(create_group|create_from_group|free|disconnect|spawn\w*)": Meaning("collective"),
    r"Intercomm_(create|merge)|Win_(create_dynamic|fence|free)": Meaning("collective"),
    "Win_allocate|Win_allocate_shared": _collective(3),
    "Win_create": _collective(4),
    r"Win_(lock|unlock|flush)\w*|Put|Get|Accumulate|Get_accumulate": Meaning(
        "window", needs_lock=True
    ),
    r"Win_\w+": Meaning("window"),
    "File_open": replace(_collective(0), file_io=True),
    r"File_(close|sync|preallocate|set_(view|size|info|atomicity)|\w+_(all|ordered)\w*)": Meaning(
        "collective", file_io=True
    ),
    r"File_\w+": Meaning("other", file_io=True),
    r"Wtime|Start(all)?|Pack\w*|Unpack\w*|Reduce_local|Get_\w+|(Type|Group|Op|Info)_\w+"
    r"|Comm_(rank|size|group)|\w+_init": Meaning("local"),
}
_TORCH = {
    r"dist\.init_process_group": Meaning("startup"),
    r"dist\.destroy_process_group": Meaning("collective", leaving=True),
    r"dist\.(all_\w+|broadcast\w*|reduce\w*|gather\w*|scatter\w*|(monitored_)?barrier|new_group)"
    r"|DDP .*": Meaning("collective"),
    r"dist\.send": Meaning("send"),
    r"dist\.recv": Meaning("recv"),
    r"Work\.wait": Meaning("requests"),
}
_UNLISTED = Meaning("other")


@lru_cache(maxsize=4096)
def meaning_of(call: str | None) -> Meaning:
    """For a name such as MPI_Bcast or dist.all_reduce. An unlisted one has the kind `other`."""
    name = call or ""
    if not name.startswith("MPI_"):
        return _look_up(_TORCH, name) or _UNLISTED
    name = name.removeprefix("MPI_")
    if meaning := _look_up(_WITH_NONBLOCKING_FORM, name):
        return replace(meaning, nonblocking_form=f"MPI_I{name.lower()}")
    blocking = name[1:].capitalize()
    if name.startswith("I") and _look_up(_WITH_NONBLOCKING_FORM, blocking):
        return Meaning("local", blocking_form=f"MPI_{blocking}")
    return _look_up(_MPI, name) or _UNLISTED


def _look_up(table: dict[str, Meaning], name: str) -> Meaning | None:
    return next((meaning for names, meaning in table.items() if re.fullmatch(names, name)), None)
