"""Pairing the receives that wait in vain with the messages that nobody receives.

A pair that differs in just one of its tag, communicator, destination and source names the fault.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple

from hangscope.analysis.job.library_state import library_of
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.runtimes.messaging.libraries import Libraries, Message, is_same_group
from hangscope.analysis.runtimes.messaging.message_waits import MessageWaits, operations_of
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter
from hangscope.model.capture import Communicator, Operation
from hangscope.model.ranksets import unfold

MAX_RECEIVES = 2000  # of one deadlock, as is the next
MAX_PEERS = 20_000  # whose posted receives are looked at
Difference = Literal["tag", "communicator", "destination", "source"]


class Receive(NamedTuple):
    state: ProcessState
    operation: Operation

    @property
    def rank(self) -> int:
        return self.state.rank or 0

    @property
    def group(self) -> Communicator:
        return self.state.communicator(self.operation.communicator)

    @property
    def is_only_posted(self) -> bool:
        """Whether its rank's call is for something else."""
        lead = self.state.lead
        return not lead.meaning.polls and self.operation not in lead.operations

    def takes_tag(self, message: Message) -> bool:
        return self.operation.tag in (message.tag, "any")

    def takes_sender(self, message: Message) -> bool:
        return self.operation.peer in (message.sender, "any")


class NearMatch(NamedTuple):
    difference: Difference
    receive: Receive
    message: Message

    @property
    def suspects(self) -> frozenset[int]:
        """A wrong peer is its own rank's fault. Of two tags, either may be the wrong one."""
        sender, receiver = self.message.sender, self.receive.rank
        by_difference = {"destination": [sender], "source": [receiver]}
        return frozenset(by_difference.get(self.difference, (sender, receiver)))


class _Awaiting(NamedTuple):
    ranks: set[int | None]
    peers: set[object]  # from which they wait to receive


class Envelopes:
    """Of one launch."""

    def __init__(self, analysis: WaitAnalysis, messages: MessageWaits, libraries: Libraries):
        self._launch, self._messages, self._libraries = analysis.launch, messages, libraries
        self._deadlocked = analysis.graph.deadlocked

    def near_matches(self, waiters: list[Waiter]) -> list[NearMatch]:
        """The likeliest kind of those that involve what the waiters of one deadlock wait for."""
        found: dict[Difference, list[NearMatch]] = defaultdict(list)
        for receive in islice(self._receives_of(waiters), MAX_RECEIVES):
            for match in self._matches_of(receive):
                # A rank that can go on may yet receive the one message, or send the other.
                ranks = {match.message.sender, match.message.receiver, receive.operation.peer}
                if ranks - {"any"} <= self._deadlocked:
                    found[match.difference].append(match)
        # A rank with a wrong neighbour can also have another message with the right one.
        peers = _of_likeliest_rank([*found["destination"], *found["source"]])
        on_envelope = found["communicator"] or found["tag"]
        if found["tag"] and all(map(self._has_gone_astray, found["tag"])):
            return peers or [self._astray(match)[0] for match in found["tag"]]
        explains_more = len({match.message for match in peers}) > len(on_envelope)
        is_both_ways = len({match.difference for match in peers}) > 1
        return peers if not on_envelope or (explains_more and is_both_ways) else on_envelope

    def is_being_sent(self, message: Message) -> bool:
        """Whether its sender is waiting for it to be received."""
        return message._replace(size=None) in self._being_sent

    def _receives_of(self, waiters: list[Waiter]) -> Iterator[Receive]:
        """Those that the waiters wait for, and those that their sends' peers have only posted."""
        peers = set()
        for waiter in waiters:
            for operation in self._messages.unmatched(waiter):
                if operation.kind == "recv" and None not in (operation.peer, operation.tag):
                    yield Receive(waiter.state, operation)
                elif operation.kind == "send" and isinstance(operation.peer, int):
                    peers.add(operation.peer)
        if peers and self._messages.has_any("recv"):
            yield from self._receives_outside({waiter.state.rank for waiter in waiters})
        for state in self._launch.states_of(peers)[:MAX_PEERS]:
            awaited = state.lead.operations
            for operation in library_of(state).posted:
                if operation.kind == "recv" and operation not in awaited:
                    yield Receive(state, operation)

    def _receives_outside(self, inside: set[int | None]) -> Iterator[Receive]:
        """Of ranks that may be waiting for a send of the deadlock that went elsewhere."""
        for other in self._messages.waiters.values():
            for op in self._messages.unmatched(other) if other.state.rank not in inside else ():
                is_read = op.kind == "recv" and op.tag is not None
                if is_read and op.peer in inside and self._faces_a_send(op):
                    yield Receive(other.state, op)

    def _faces_a_send(self, receive: Operation) -> bool:
        sends = self._by_sender.get(receive.peer, ()) if isinstance(receive.peer, int) else ()
        return any(self.is_being_sent(m) and m.tag == receive.tag for m in sends)

    def _matches_of(self, receive: Receive) -> Iterator[NearMatch]:
        to_it = self._by_receiver.get(receive.rank, [])
        for message in to_it:
            is_same = is_same_group(receive.group, message.group)
            is_other = not is_same and None not in (receive.group.context, message.group.context)
            if not receive.takes_sender(message):
                continue
            if (
                not receive.takes_tag(message)
                and not is_other
                and not self._is_early(receive, message)
            ):
                yield NearMatch("tag", receive, message)
            elif receive.takes_tag(message) and is_other:
                yield NearMatch("communicator", receive, message)
        strangers = [m for m in to_it if not receive.takes_sender(m) and _fits(receive, m)]
        if strangers and not _may_take_them_in_turn(receive, strangers):
            one_of_each = {message.sender: message for message in reversed(strangers)}
            yield from (NearMatch("source", receive, m) for m in one_of_each.values())
        peer = receive.operation.peer
        for message in self._by_sender.get(peer, ()) if peer != "any" else self._unreceived[:100]:
            is_elsewhere = message.receiver != receive.rank and _fits(receive, message)
            if is_elsewhere and self._will_not_be_received(message):
                yield NearMatch("destination", receive, message)

    def _has_gone_astray(self, match: NearMatch) -> bool:
        """Whether other ranks use the tag that came, while the awaited one lies somewhere else."""
        to_it = self._by_receiver[match.receive.rank]
        senders = {message.sender for message in to_it if message.tag == match.message.tag}
        return len(senders) > 1 and bool(self._astray(match))

    def _astray(self, match: NearMatch) -> list[NearMatch]:
        receive = match.receive
        sent = self._by_sender[match.message.sender]
        elsewhere = (m for m in sent if m.receiver != receive.rank and _fits(receive, m))
        return [NearMatch("destination", receive, message) for message in elsewhere]

    def _is_early(self, receive: Receive, message: Message) -> bool:
        """Whether it belongs to a later exchange. A third rank then waits for that very tag at
        another line: the one to which the sender has gone on, or for the receiver's own message."""
        sender, own = self._launch.ranks.get(message.sender), receive.state.lead.site.location
        senders_line = sender.lead.site.location if sender else None
        awaiting = self._awaiting.get(message.tag, {})
        return any(
            location not in (None, own) and (location == senders_line or receive.rank in peers)
            for location, (ranks, peers) in awaiting.items()
            if len(ranks) > 1 or message.sender not in ranks
        )

    @cached_property
    def _awaiting(self) -> dict[object, dict[object, _Awaiting]]:
        """By the tag that they wait to receive, and by their line."""
        found: dict[object, dict[object, _Awaiting]] = defaultdict(dict)
        for waiter in self._messages.waiters.values():
            location = waiter.thread.site.location
            for operation in operations_of(waiter):
                if operation.kind == "recv":
                    by_line = found[operation.tag]
                    if location not in by_line:
                        by_line[location] = _Awaiting(set(), set())
                    by_line[location].ranks.add(waiter.state.rank)
                    by_line[location].peers.add(operation.peer)
        return found

    def _will_not_be_received(self, message: Message) -> bool:
        """A rank that waits in an earlier receive may yet come to this message's."""
        state = self._launch.ranks.get(message.receiver)
        if not state or message.sender == message.receiver or self.is_being_sent(message):
            return True
        return state.lead.meaning.is_collective or state.lead.meaning.kind == "window"

    @cached_property
    def _being_sent(self) -> dict[Message, int | None]:
        """Without their sizes, which the values hold."""
        sends = {}
        for waiter in self._messages.waiters.values() if self._messages.has_any("send") else ():
            for op in self._messages.unmatched(waiter):
                if op.kind == "send" and isinstance(op.peer, int) and isinstance(op.tag, int):
                    group = waiter.state.communicator(op.communicator)
                    sends[Message(waiter.state.rank or 0, op.peer, op.tag, group)] = op.size
        return sends

    @cached_property
    def _unreceived(self) -> list[Message]:
        arrived = self._libraries.arrived
        known = {message[:3] for message in arrived}
        sent = (m._replace(size=size) for m, size in self._being_sent.items() if m[:3] not in known)
        return [*arrived, *sent]

    @cached_property
    def _by_sender(self) -> dict[object, list[Message]]:
        found: dict[object, list[Message]] = defaultdict(list)
        for message in self._unreceived:
            found[message.sender].append(message)
        return found

    @cached_property
    def _by_receiver(self) -> dict[int, list[Message]]:
        found = defaultdict(list)
        for message in self._unreceived:
            found[message.receiver].append(message)
        return found


def _fits(receive: Receive, message: Message) -> bool:
    return receive.takes_tag(message) and is_same_group(receive.group, message.group)


def _may_take_them_in_turn(receive: Receive, strangers: list[Message]) -> bool:
    """A loop over the ranks that stops at a silent one leaves the later ones' messages lying."""
    senders, call = {message.sender for message in strangers}, receive.state.lead.call
    peer = receive.operation.peer
    if not call or not isinstance(peer, int) or receive.state.lead.doing == "MPI_Waitall":
        return False
    if len(senders) > 1 or call.in_loop is False:
        return len(senders) > 1
    later = {rank for rank in unfold(receive.group.members or "") if rank > peer}
    return later - {receive.rank} == senders and call.operations == (receive.operation,)


def _of_likeliest_rank(matches: list[NearMatch]) -> list[NearMatch]:
    """Those of the rank, or ranks, that the most of them point to."""
    votes = Counter(rank for match in matches for rank in match.suspects)
    most = max(votes.values(), default=0)
    return [match for match in matches if all(votes[rank] == most for rank in match.suspects)]
