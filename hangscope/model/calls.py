"""What each communication call means. Both the collectors and the analysis go by this table.

Argument places count from 0, and come from the MPI standard's C bindings.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Literal, NamedTuple

Kind = Literal[
    "collective",  # every member of a group must make it
    "startup",  # every rank must make it, and the library retries and chatters meanwhile
    "send",
    "recv",
    "exchange",  # a send and a receive at once
    "requests",  # completes operations that were started earlier
    "window",  # one-sided communication
    "team",  # waits for other threads of its own process, in OpenMP
    "local",  # returns without the help of another rank
    "other",  # may wait for something outside the job: a client, a file, a device
]


class MessagePlaces(NamedTuple):
    """Where a call has the arguments of one message."""

    kind: Literal["send", "recv"]
    peer: int
    tag: int
    elements: int | None = None  # the count, which the datatype follows


class AmountPlaces(NamedTuple):
    """Where a collective has one side's counts, which follow that side's buffer."""

    counts: int
    datatype: int
    per_peer: bool = False  # the counts are an array
    types_per_peer: bool = False


class ArgumentPlaces(NamedTuple):
    communicator: int | None = None
    messages: tuple[MessagePlaces, ...] = ()
    root: int | None = None
    elements: int | None = None  # the count, which the datatype follows
    requests: int | None = None  # an array; unless it comes first, its length does
    sends: AmountPlaces | None = None
    receives: AmountPlaces | None = None
    window: int | None = None
    by_reference: bool = False  # the window or file is given by its address
    target: int | None = None
    group: int | None = None
    file: int | None = None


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
    manages_request: bool = False  # it makes, starts or frees a request, and does not wait
    needs_lock: bool = False  # it can wait for a lock on a window
    file_io: bool = False
    among_neighbours: bool = False  # a collective of each rank with its neighbours in a topology
    request_place: int | None = None  # where a call that starts a collective puts its request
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


def _moving(meaning: Meaning, sends: AmountPlaces, receives: AmountPlaces) -> Meaning:
    places = (meaning.arguments or ArgumentPlaces())._replace(sends=sends, receives=receives)
    return replace(meaning, arguments=places)


def _one_sided(window: int, target: int | None = None, needs_lock: bool = True) -> Meaning:
    return Meaning("window", ArgumentPlaces(window=window, target=target), needs_lock=needs_lock)


def _each(counts: int) -> AmountPlaces:
    return AmountPlaces(counts, counts + 1)


def _varying(counts: int, types_too: bool = False) -> AmountPlaces:
    return AmountPlaces(counts, counts + 2, per_peer=True, types_per_peer=types_too)


_GATHER = _moving(_collective(7, root=6, elements=4), _each(1), _each(4))
_GATHERV = _moving(_collective(8, root=7), _each(1), _varying(4))
_ALL_TO_ALL = _moving(_collective(6, elements=4), _each(1), _each(4))
_ALL_GATHERV = _moving(_collective(7), _each(1), _varying(4))
_ALL_TO_ALLV = _moving(_collective(8), _varying(1), _varying(5))
_ALL_TO_ALLW = _moving(_collective(8), _varying(1, types_too=True), _varying(5, types_too=True))
_SEND = Meaning("send", ArgumentPlaces(5, (MessagePlaces("send", 3, 4, 1),)))
_PROBE = Meaning("recv", ArgumentPlaces(2, (MessagePlaces("recv", 0, 1),)))
_ONE_REQUEST = Meaning("requests", ArgumentPlaces(requests=0))
_ALL_REQUESTS = Meaning("requests", ArgumentPlaces(requests=1))
_MANAGES_REQUEST = Meaning("local", manages_request=True)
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
    "Gather": replace(_GATHER, gathers=True),
    "Gatherv": replace(_GATHERV, gathers=True),
    "Scatter": _GATHER,
    "Scatterv": _moving(_collective(8, root=7, elements=5), _varying(1), _each(5)),
    "Reduce": replace(_collective(6, root=5, elements=2), gathers=True, same_size=True),
    "Allreduce": replace(_collective(5, elements=2), synchronising=True, same_size=True),
    "Scan|Exscan|Reduce_scatter_block": _collective(5, elements=2),
    "Reduce_scatter": _collective(5),
    "Allgather|Alltoall": replace(_ALL_TO_ALL, synchronising=True),
    "Allgatherv": _ALL_GATHERV,
    "Alltoallv": _ALL_TO_ALLV,
    "Alltoallw": _ALL_TO_ALLW,
    "Neighbor_allgather|Neighbor_alltoall": replace(_ALL_TO_ALL, among_neighbours=True),
    "Neighbor_allgatherv": replace(_ALL_GATHERV, among_neighbours=True),
    "Neighbor_alltoallv": replace(_ALL_TO_ALLV, among_neighbours=True),
    "Neighbor_alltoallw": replace(_ALL_TO_ALLW, among_neighbours=True),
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
    r"Comm_idup\w*": replace(_MANAGES_REQUEST, blocking_form="MPI_Comm_dup"),
    "Intercomm_create": Meaning("collective"),
    "Intercomm_merge": _collective(0),
    "Win_create_dynamic": _collective(1),
    "Win_fence": Meaning("collective", ArgumentPlaces(window=1)),
    "Win_free": Meaning("collective", ArgumentPlaces(window=0, by_reference=True)),
    "Win_allocate|Win_allocate_shared": _collective(3),
    "Win_create": _collective(4),
    "Win_lock": _one_sided(3, target=1),
    "Win_lock_all": _one_sided(1),
    "Win_unlock|Win_flush|Win_flush_local": _one_sided(1, target=0),
    r"Win_(unlock|flush|flush_local)_all": _one_sided(0),
    "Put|Get": _one_sided(7, target=3),
    "Accumulate": _one_sided(8, target=3),
    "Get_accumulate": _one_sided(11, target=6),
    "Fetch_and_op": _one_sided(6, target=3),
    "Compare_and_swap": _one_sided(6, target=4),
    "Win_start": Meaning("window", ArgumentPlaces(window=2, group=0)),
    "Win_complete|Win_wait": _one_sided(0, needs_lock=False),
    r"Win_\w+": Meaning("window"),
    "File_open": replace(_collective(0), file_io=True),
    "File_close": Meaning("collective", ArgumentPlaces(file=0, by_reference=True), file_io=True),
    r"File_i(read|write)\w*_all": replace(_MANAGES_REQUEST, blocking_form="MPI_File_write_all"),
    r"File_(sync|preallocate|set_(view|size|info|atomicity)|\w+_(all|ordered)\w*)": Meaning(
        "collective", ArgumentPlaces(file=0), file_io=True
    ),
    r"File_\w+": Meaning("other", file_io=True),
    r"Start(all)?|Request_free|\w+_init": _MANAGES_REQUEST,
    r"Wtime|Pack\w*|Unpack\w*|Reduce_local|Get_\w+|(Type|Group|Op|Info)_\w+"
    r"|Comm_(rank|size|group)": Meaning("local"),
}
_OTHER_RUNTIMES = {
    r"omp\.\w+": Meaning("team"),
    r"dist\.init_process_group": Meaning("startup"),
    r"dist\.destroy_process_group": Meaning("collective", leaving=True),
    r"dist\.(all_\w+|broadcast\w*|reduce\w*|gather\w*|scatter\w*|(monitored_)?barrier|new_group)"
    r"|DDP .*": Meaning("collective"),
    r"dist\.send": Meaning("send"),
    r"dist\.recv": Meaning("recv"),
    r"Work\.wait": Meaning("requests"),
    r"jax\.distributed\.initialize": Meaning("startup"),
    r"jax\.distributed\.shutdown": Meaning("collective", synchronising=True, leaving=True),
    "XLA collective-permute": Meaning("collective", among_neighbours=True),
    "(jax[. ]|XLA ).+": Meaning("collective", synchronising=True),
    "shmem_init|shmem_init_thread": Meaning("startup"),
    "shmem_finalize": Meaning("collective", synchronising=True, leaving=True),
    "shmem_broadcast": Meaning("collective", rooted=True),
    r"shmem_((barrier|sync)(_all)?|\w+_to_all|f?collect|alltoalls?|[mc]alloc|realloc|align|free)": (
        Meaning("collective", synchronising=True)
    ),
    r"shmem_(wait|(signal_)?wait_until\w*|set_lock)": Meaning("window"),
}
_UNLISTED = Meaning("other")


@lru_cache(maxsize=4096)
def meaning_of(call: str | None) -> Meaning:
    """Return what a call such as MPI_Bcast does. One that is not listed has the kind `other`."""
    name = call or ""
    if not name.startswith("MPI_"):
        return _look_up(_OTHER_RUNTIMES, name) or _UNLISTED
    name = name.removeprefix("MPI_")
    if meaning := _look_up(_WITH_NONBLOCKING_FORM, name):
        return replace(meaning, nonblocking_form=f"MPI_I{name.lower()}")
    is_persistent = name.endswith("_init")
    blocking = name.removesuffix("_init") if is_persistent else name.removeprefix("I").capitalize()
    if meaning := _look_up(_WITH_NONBLOCKING_FORM, blocking):
        communicator = meaning.arguments.communicator if meaning.arguments else None
        # The request follows the communicator, or in a persistent collective the info after that.
        place = (communicator or 0) + 1 + is_persistent if meaning.is_collective else None
        return replace(_MANAGES_REQUEST, blocking_form=f"MPI_{blocking}", request_place=place)
    return _look_up(_MPI, name) or _UNLISTED


def _look_up(table: dict[str, Meaning], name: str) -> Meaning | None:
    return next((meaning for key, meaning in table.items() if _matcher_of(key)(name)), None)


@cache
def _matcher_of(key: str) -> Callable[[str], object]:
    """Return the test for a key of the tables, which is a list of names or a pattern.

    Most keys only list names, and compiling those would delay each collector's start."""
    is_list = key.replace("|", "_").isidentifier()
    return set(key.split("|")).__contains__ if is_list else re.compile(key).fullmatch
