"""The constants of mpi.h. Each family has kept them fixed for as long as it has existed."""

from typing import NamedTuple


class Abi(NamedTuple):
    handle_size: int
    world: int
    self: int
    byte: int
    null_request: int
    null_info: int
    errors_return: int
    any_source: int
    any_tag: int
    proc_null: int
    root: int
    in_place: int
    tag_ub_key: int
    thread_multiple: int
    source_in_status: int  # an offset, and the tag follows it
    cartesian: int
    graph: int
    distributed_graph: int


MPICH = Abi(
    handle_size=4,
    world=0x44000000,
    self=0x44000001,
    byte=0x4C00010D,
    null_request=0x2C000000,
    null_info=0x1C000000,
    errors_return=0x54000001,
    any_source=-2,
    any_tag=-1,
    proc_null=-1,
    root=-3,
    in_place=-1,
    tag_ub_key=0x64400001,
    thread_multiple=3,
    source_in_status=8,
    cartesian=2,
    graph=1,
    distributed_graph=3,
)
# Its handles are the addresses of the objects named below, so they differ in each process.
OPEN_MPI = Abi(
    handle_size=8,
    world=0,
    self=0,
    byte=0,
    null_request=0,
    null_info=0,
    errors_return=0,
    any_source=-1,
    any_tag=-1,
    proc_null=-2,
    root=-4,
    in_place=1,
    tag_ub_key=0,
    thread_multiple=3,
    source_in_status=0,
    cartesian=1,
    graph=2,
    distributed_graph=3,
)
OPEN_MPI_OBJECTS = {
    "world": "ompi_mpi_comm_world",
    "self": "ompi_mpi_comm_self",
    "byte": "ompi_mpi_byte",
    "null_request": "ompi_request_null",
    "null_info": "ompi_mpi_info_null",
    "errors_return": "ompi_mpi_errors_return",
}
# That of MPI 5. In the MPICH family, a handle that is not predefined is its object's address.
STANDARD = Abi(
    handle_size=8,
    world=0x101,
    self=0x102,
    byte=0x247,
    null_request=0x180,
    null_info=0x130,
    errors_return=0x143,
    any_source=-1,
    any_tag=-2,
    proc_null=-3,
    root=-4,
    in_place=1,
    tag_ub_key=501,
    thread_multiple=4096,
    source_in_status=0,
    cartesian=211,
    graph=212,
    distributed_graph=213,
)
STANDARD_PREDEFINED = range(4096)
