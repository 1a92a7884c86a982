"""What the ranks' libraries hold besides their calls, with each communicator looked up."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.library_state import LibraryState, field_of_each, library_of
from hangscope.analysis.job.states import ProcessState
from hangscope.model.capture import Communicator, Operation

RanksByFunctions = dict[tuple[str, ...], list[int]]


class Arrival(NamedTuple):
    """A message that has come to a rank, and that it has not received."""

    sender: int
    receiver: int
    tag: int
    group: Communicator
    size: int | None = None


def is_same_group(ours: Communicator, theirs: Communicator) -> bool:
    """Say whether two communicators were both read, and are the same."""
    is_read = ours.members is not None and ours.context is not None
    return is_read and (ours.members, ours.context) == (theirs.members, theirs.context)


class Libraries:
    """Answers questions about the libraries of one launch.

    Each list is made when it is first needed.
    """

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    @cached_property
    def arrived(self) -> list[Arrival]:
        """Return the program's messages, each rank's in the order in which they came."""
        return list(self._messages_in("arrived"))

    def collective_messages(self, group: Communicator) -> list[Arrival]:
        """Return the unreceived messages of the collectives on a communicator."""
        return self._collective_messages.get((group.members, group.context), [])

    def collective_messages_among(self, members: str | None) -> list[Arrival]:
        """Return those on any communicator that has these members."""
        by_group = self._collective_messages
        return [message for key in by_group if key[0] == members for message in by_group[key]]

    def that_called(self, name: str, ranks: Iterable[int]) -> frozenset[int]:
        """Return those of the ranks that are known to have called a function at some time."""
        return _that_list(name, ranks, self._ranks_by_called)

    def that_never_called(self, name: str, ranks: Iterable[int]) -> frozenset[int]:
        return _that_list(name, ranks, self._ranks_by_never_called)

    def is_ahead_in_exchange(self, state: ProcessState, others: Collection[int]) -> bool:
        """Say whether a rank waits for messages from `others` alone, while one of them has left the
        rank's own message lying.

        They have then not come to that exchange.
        """
        peers = [op.peer for op in state.lead.operations if op.kind == "recv"]
        # In a loop, it may instead be making one round too many.
        if not peers or (state.lead.call and state.lead.call.in_loop):
            return False
        has_sent = any(rank in others for rank in self._receivers.get(state.rank, ()))
        return has_sent and all(peer in others for peer in peers)

    def have_made_persistent_requests(self) -> bool:
        """Say whether any rank may have made a persistent request."""
        made = any(name.endswith("_init") for names in self._ranks_by_called for name in names)
        return made or any(
            any(field_of_each(equivalents, "unstarted")) for equivalents in self._launch.equivalents
        )

    def of(self, rank: int) -> LibraryState:
        return library_of(self._launch.ranks.get(rank))

    @cached_property
    def _receivers(self) -> dict[int | None, list[int]]:
        """Return the ranks at which each sender's messages lie."""
        found: dict[int | None, list[int]] = defaultdict(list)
        for message in self.arrived:
            found[message.sender].append(message.receiver)
        return found

    @cached_property
    def _collective_messages(self) -> dict[tuple[str | None, int | None], list[Arrival]]:
        by_group: dict[tuple[str | None, int | None], list[Arrival]] = defaultdict(list)
        for message in self._messages_in("collective_messages"):
            if message.group.context is not None:
                by_group[message.group.members, message.group.context].append(message)
        return by_group

    @cached_property
    def _ranks_by_called(self) -> RanksByFunctions:
        return self._ranks_by("called")

    @cached_property
    def _ranks_by_never_called(self) -> RanksByFunctions:
        return self._ranks_by("never_called")

    def _ranks_by(self, field: str) -> RanksByFunctions:
        found: RanksByFunctions = defaultdict(list)
        for equivalents in self._launch.equivalents:
            for names, pairs in groupby(
                zip(field_of_each(equivalents, field), equivalents, strict=True), itemgetter(0)
            ):
                found[names] += [state.rank or 0 for _, state in pairs]
        return found

    def _messages_in(self, field: str) -> Iterator[Arrival]:
        """Yield the messages in one field of the libraries' state, in the order of
        their receivers."""
        held = [
            (state, operations)
            for equivalents in self._launch.equivalents
            for state, operations in zip(
                equivalents, field_of_each(equivalents, field), strict=True
            )
            if operations
        ]
        for state, operations in sorted(held, key=lambda pair: pair[0].rank or 0):
            yield from _messages(state, operations)


def _that_list(name: str, ranks: Iterable[int], by_functions: RanksByFunctions) -> frozenset[int]:
    listing = (its for names, its in by_functions.items() if name in names)
    found = frozenset(chain.from_iterable(listing))
    return found.intersection(ranks) if found else found


def _messages(state: ProcessState, arrived: Iterable[Operation] | None) -> Iterator[Arrival]:
    for found in arrived or ():
        if isinstance(found.peer, int) and isinstance(found.tag, int):
            group = state.communicator(found.communicator)
            yield Arrival(found.peer, state.rank or 0, found.tag, group, found.size)
