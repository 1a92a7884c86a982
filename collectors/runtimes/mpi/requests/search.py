"""Finding the requests that no argument names: a collective's own, and those not waited for."""

from ..free_lists import objects_in
from ..library import RankLibrary
from ..pools import Pools
from .known import KnownRequests

FREE_LISTS = ("mca_pml_base_recv_requests", "mca_pml_base_send_requests")


def find_requests(library: RankLibrary, known: KnownRequests, pools: Pools) -> list[int]:
    """Return the addresses of requests.

    In Open MPI they are sends and receives, and may be free.
    """
    if not library.is_open_mpi:
        return pools.in_use(library, "Request")
    records = filter(None, map(library.object_named, FREE_LISTS))
    return sorted({at for r in records for at in objects_in(library.space, r, known.classes)})
