"""The MPI functions that are recorded. The library and its reader number them by this list."""

from hangscope.model.calls import ArgumentPlaces, meaning_of

_MESSAGES = "Send Ssend Rsend Bsend Recv"
_EXCHANGES = "Sendrecv Sendrecv_replace"
_COLLECTIVES = (
    "Barrier Bcast Gather Gatherv Scatter Scatterv Reduce Allreduce Scan Exscan Reduce_scatter "
    "Reduce_scatter_block Allgather Allgatherv Alltoall Alltoallv Alltoallw Neighbor_allgather "
    "Neighbor_allgatherv Neighbor_alltoall Neighbor_alltoallv Neighbor_alltoallw"
)
_CONSTRUCTORS = (
    "Comm_dup Comm_dup_with_info Comm_idup Comm_create Comm_split Comm_split_type Cart_create "
    "Cart_sub Graph_create Dist_graph_create Dist_graph_create_adjacent Win_create "
    "Win_create_dynamic Win_allocate Win_allocate_shared File_open"
)
_FREEING = ("MPI_Comm_free", "MPI_Comm_disconnect")
_BLOCKING = f"{_MESSAGES} {_EXCHANGES} {_COLLECTIVES}".split()

# A change to this list needs a new FORMAT, here and in native/recorder.h.
FORMAT = 1
FUNCTIONS = (
    *(f"MPI_{name}" for name in _BLOCKING),
    *(f"MPI_I{name.lower()}" for name in _BLOCKING),
    *(f"MPI_{name}_init" for name in _MESSAGES.split()),
    *(f"MPI_{name}" for name in _CONSTRUCTORS.split()),
    "MPI_Mprobe",
    "MPI_Improbe",
    *_FREEING,
)


def places_of(name: str) -> ArgumentPlaces:
    """Return where a function has its arguments, which its nonblocking forms have there too."""
    return meaning_of(meaning_of(name).blocking_form or name).arguments or ArgumentPlaces()


def c_table() -> str:
    """Return the initialisers of the library's `struct function` for all the functions."""
    return ",".join(map(_initialiser, FUNCTIONS))


def _initialiser(name: str) -> str:
    places = places_of(name)
    numbers = [number for message in places.messages for number in (message.peer, message.tag)]
    if name in _FREEING:
        kind = "FREE"
    elif not numbers:
        kind, numbers = "COLLECTIVE", [-1 if places.root is None else places.root]
    elif meaning_of(name).polls:
        kind = "POLL"
    else:
        kind = "EXCHANGE" if len(places.messages) > 1 else "MESSAGE"
    fields = [f'"{name.removeprefix("MPI_").lower()}"', kind, places.communicator or 0, *numbers]
    return "{" + ",".join(map(str, fields)) + "}"
