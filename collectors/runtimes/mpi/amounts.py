"""How many bytes a call moves, and between which ranks."""

import struct
from collections import Counter
from collections.abc import Sequence

from hangscope.model.calls import AmountPlaces
from hangscope.model.capture import Share
from hangscope.model.verbose import Attempt

from ...stacks.arguments import Arguments
from ...target.emulator import EmulationError
from .communicators import Resolved
from .library import RankLibrary

MAX_SHARES = 128  # beyond which the counts of all ranks would grow as the square of the job
MAX_PEERS = 1 << 16


class Amounts:
    """Reads the counts of one call. What cannot be read is None."""

    def __init__(
        self,
        library: RankLibrary,
        arguments: Arguments,
        count_size: int,
        type_sizes: dict[int | None, int],
    ) -> None:
        """Prepare to read one call's counts.

        `type_sizes` keeps the sizes of predefined datatypes for the whole node.
        """
        self._library, self._arguments = library, arguments
        self._count_size, self._type_sizes = count_size, type_sizes

    def size(self, position: int | None) -> int | None:
        """Return the bytes given by the count at this position and the datatype that follows it."""
        if position is None:
            return None
        count = self._arguments.get(position, self._count_size)
        if count is None or count < 0:
            return None
        element = self._size_of(self._arguments.get(position + 1, self._library.abi.handle_size))
        return None if element is None else count * element

    def shares(self, places: AmountPlaces, peers: Sequence[int | None]) -> tuple[Share, ...] | None:
        """Return the bytes for each of `peers`, in the order of the call's arrays.

        A peer that is None gets nothing.
        """
        if len(peers) > MAX_PEERS:
            return None
        if places.per_peer:
            sizes = self._sizes_in_array(places, len(peers))
        else:
            size = self.size(places.counts)
            sizes = None if size is None else [size] * len(peers)
        if sizes is None:
            return None
        totals: Counter[int] = Counter()
        for peer, size in zip(peers, sizes, strict=True):
            if peer is not None and size:
                totals[peer] += size
        shares: list[Share] = []
        for peer, size in sorted(totals.items()):
            extends_run = shares and (shares[-1].last, shares[-1].size) == (peer - 1, size)
            shares.append(Share(shares.pop().first if extends_run else peer, peer, size))
        return tuple(shares) if len(shares) <= MAX_SHARES else None

    def _sizes_in_array(self, places: AmountPlaces, length: int) -> list[int] | None:
        handle_size = self._library.abi.handle_size
        counts = self._array(places.counts, length, self._count_size)
        if counts is None or any(count < 0 for count in counts):
            return None
        if places.types_per_peer:
            types = self._array(places.datatype, length, handle_size)
        else:
            datatype = self._arguments.get(places.datatype, handle_size)
            types = None if datatype is None else [datatype] * length
        if types is None:
            return None
        used = {datatype for count, datatype in zip(counts, types, strict=True) if count}
        elements = {datatype: size for datatype in used if (size := self._size_of(datatype))}
        if len(elements) < len(used):
            return None
        return [count and count * elements[t] for count, t in zip(counts, types, strict=True)]

    def _array(self, position: int, length: int, size: int) -> list[int] | None:
        address = self._arguments.get(position, 8)
        data = self._library.space.read(address, length * size) if address else b""
        if len(data) < length * size:
            return None
        return [word for (word,) in struct.iter_unpack("i" if size == 4 else "q", data)]

    def _size_of(self, datatype: int | None) -> int | None:
        if datatype is None:
            return None
        handle = self._library.handle(datatype)
        key = self._library.predefined(handle)
        if key in self._type_sizes:
            return self._type_sizes[key]
        with Attempt("read a datatype's size", EmulationError):
            size = self._library.ask("Type_size", handle)
            if key and size >= 0:
                self._type_sizes[key] = size
            return size if size >= 0 else None
        return None


def neighbours_of(
    library: RankLibrary, handle: int, on: Resolved
) -> tuple[list[int | None], list[int | None]]:
    """Return the world ranks from which a neighbourhood collective receives, and those to which it
    sends, in the order of its arrays.

    Raises EmulationError.
    """
    abi, out = library.abi, library.out
    topology = library.ask("Topo_test", handle)
    if topology == abi.cartesian:
        sources = []
        for dimension in range(library.ask("Cartdim_get", handle)):
            library.call("Cart_shift", handle, dimension, 1, out, out + 4)
            sources += library.integers(out, 2)
        targets = sources
    elif topology == abi.graph:
        rank = library.ask("Comm_rank", handle)
        count = library.ask("Graph_neighbors_count", handle, rank)
        array = library.emulator.allocate(4 * count + 4)
        library.call("Graph_neighbors", handle, rank, count, array)
        sources = targets = library.integers(array, count)
    elif topology == abi.distributed_graph:
        library.call("Dist_graph_neighbors_count", handle, out, out + 4, out + 8)
        ins, outs = library.integers(out, 2)
        arrays = [library.emulator.allocate(4 * max(ins, outs) + 4) for _ in range(3)]
        weights = arrays[2]
        library.call("Dist_graph_neighbors", handle, ins, arrays[0], weights, outs, *arrays[1:])
        sources, targets = library.integers(arrays[0], ins), library.integers(arrays[1], outs)
    else:
        raise EmulationError("the communicator has no topology")
    return list(map(on.world_rank, sources)), list(map(on.world_rank, targets))
