"""What the ranks' libraries hold besides their calls, with each communicator looked up."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState
from hangscope.model.capture import Communicator, MpiState, Operation

_NOT_READ = MpiState()


class Message(NamedTuple):
    """One that has come to a rank, or that a rank offers, and that nobody has received."""

    sender: int
    receiver: int
    tag: int
    group: Communicator
    size: int | None = None


def library_of(state: ProcessState | None) -> MpiState:
    """One in which nothing is known, where it was not read."""
    index = state.twins.mpi_states[state.at] if state else None
    return _NOT_READ if state is None or index is None else state.node.mpi_states[index]


def is_same_group(ours: Communicator, theirs: Communicator) -> bool:
    """Only where both were read."""
    is_read = ours.members is not None and ours.context is not None
    return is_read and (ours.members, ours.context) == (theirs.members, theirs.context)


class Libraries:
    """Of one launch. Each list is made when it is first needed."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    @cached_property
    def arrived(self) -> list[Message]:
        """The program's messages, each rank's in the order in which they came."""
        lists = ((state, library_of(state).arrived) for state in self._launch.ranks.values())
        return [m for state, arrived in lists if arrived for m in _messages(state, arrived)]

    def collective_messages(self, group: Communicator) -> list[Message]:
        """Those that belong to some collective on a communicator."""
        return self._collective_messages.get((group.members, group.context), [])

    def collective_messages_at(self, rank: int) -> list[Message]:
        """Those that have come to one rank, on any communicator."""
        state = self._launch.ranks[rank]
        return list(_messages(state, library_of(state).collective_messages))

    def that_called(self, name: str, ranks: Iterable[int]) -> frozenset[int]:
        """Those of the ranks that are known to have called a function at some time."""
        return self._that_list(name, ranks, lambda library: library.called)

    def that_never_called(self, name: str, ranks: Iterable[int]) -> frozenset[int]:
        return self._that_list(name, ranks, lambda library: library.never_called)

    def have_made_persistent_requests(self) -> bool:
        """Whether any rank may have."""
        made = any(name.endswith("_init") for names in self._function_lists for name in names)
        return made or any(s.unstarted for node in self._launch.nodes for s in node.mpi_states)

    def _that_list(
        self, name: str, ranks: Iterable[int], names_of: Callable[[MpiState], tuple[str, ...]]
    ) -> frozenset[int]:
        if not any(name in names for names in self._function_lists):
            return frozenset()
        return frozenset(rank for rank in ranks if name in names_of(self.of(rank)))

    @cached_property
    def _function_lists(self) -> set[tuple[str, ...]]:
        libraries = [state for node in self._launch.nodes for state in node.mpi_states]
        return {state.called for state in libraries} | {state.never_called for state in libraries}

    def of(self, rank: int) -> MpiState:
        return library_of(self._launch.ranks.get(rank))

    @cached_property
    def _collective_messages(self) -> dict[tuple[str | None, int | None], list[Message]]:
        by_group: dict[tuple[str | None, int | None], list[Message]] = defaultdict(list)
        for state in self._launch.ranks.values():
            for message in _messages(state, library_of(state).collective_messages):
                if message.group.context is not None:
                    by_group[message.group.members, message.group.context].append(message)
        return by_group


def _messages(state: ProcessState, arrived: Iterable[Operation] | None) -> Iterator[Message]:
    for found in arrived or ():
        if isinstance(found.peer, int) and isinstance(found.tag, int):
            group = state.communicator(found.communicator)
            yield Message(found.peer, state.rank or 0, found.tag, group, found.size)


def never_starts_requests(state: ProcessState) -> bool:
    """Whether the rank has made persistent requests, and has never started any."""
    library = library_of(state)
    has_made_one = any(name.endswith("_init") for name in library.called)
    return has_made_one and {"MPI_Start", "MPI_Startall"}.isdisjoint(library.called)
