"""The positions of the arguments that matter, from the MPI standard's C bindings."""

from typing import Literal, NamedTuple


class Message(NamedTuple):
    kind: Literal["send", "recv"]
    peer: int
    tag: int
    elements: int | None = None  # the count, which the datatype follows


class Prototype(NamedTuple):
    communicator: int | None = None
    messages: tuple[Message, ...] = ()
    root: int | None = None
    elements: int | None = None  # the count, which the datatype follows
    requests: int | None = None  # an array; unless it comes first, its length does


_SEND = Prototype(5, (Message("send", 3, 4, 1),))
_PROBE = Prototype(2, (Message("recv", 0, 1),))

PROTOTYPES = {
    **dict.fromkeys(("Send", "Ssend", "Rsend", "Bsend"), _SEND),
    **dict.fromkeys(("Probe", "Mprobe", "Iprobe", "Improbe"), _PROBE),
    "Recv": Prototype(5, (Message("recv", 3, 4, 1),)),
    "Sendrecv": Prototype(10, (Message("send", 3, 4, 1), Message("recv", 8, 9, 6))),
    "Sendrecv_replace": Prototype(7, (Message("send", 3, 4, 1), Message("recv", 5, 6, 1))),
    **dict.fromkeys(("Wait", "Test"), Prototype(requests=0)),
    **{
        f"{verb}{which}": Prototype(requests=1)
        for verb in ("Wait", "Test")
        for which in ("all", "any", "some")
    },
    "Bcast": Prototype(4, root=3, elements=1),
    "Gather": Prototype(7, root=6, elements=4),
    "Gatherv": Prototype(8, root=7),
    "Scatter": Prototype(7, root=6, elements=4),
    "Scatterv": Prototype(8, root=7, elements=5),
    "Reduce": Prototype(6, root=5, elements=2),
    **dict.fromkeys(
        ("Allreduce", "Scan", "Exscan", "Reduce_scatter_block"), Prototype(5, elements=2)
    ),
    **dict.fromkeys(("Allgather", "Alltoall"), Prototype(6, elements=4)),
    **dict.fromkeys(("Neighbor_allgather", "Neighbor_alltoall"), Prototype(6, elements=4)),
    **dict.fromkeys(("Allgatherv", "Neighbor_allgatherv"), Prototype(7)),
    **dict.fromkeys(
        ("Alltoallv", "Alltoallw", "Neighbor_alltoallv", "Neighbor_alltoallw"), Prototype(8)
    ),
    "Reduce_scatter": Prototype(5),
    **dict.fromkeys(("Barrier", "Comm_dup", "Comm_dup_with_info", "Comm_create"), Prototype(0)),
    **dict.fromkeys(("Comm_split", "Comm_split_type", "Cart_create", "Cart_sub"), Prototype(0)),
    **dict.fromkeys(
        ("Graph_create", "Dist_graph_create", "Dist_graph_create_adjacent"), Prototype(0)
    ),
    "File_open": Prototype(0),
    **dict.fromkeys(("Win_allocate", "Win_allocate_shared"), Prototype(3)),
    "Win_create": Prototype(4),
}
