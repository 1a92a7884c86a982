"""Reading the position of each partner of a stuck send or receive, and of an unreceived message."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from hangscope.analysis.blame.needs import NOBODY, Deadlock, Message, Ranks
from hangscope.analysis.blame.source_positions import at_message, will_receive
from hangscope.analysis.graph.waits import ranks_in
from hangscope.analysis.job.library_state import library_of
from hangscope.analysis.job.states import ranks_of
from hangscope.analysis.job.wording import name_ranks
from hangscope.analysis.runtimes.messaging.libraries import Arrival, Libraries
from hangscope.analysis.runtimes.messaging.message_waits import EAGER_BYTES, MessageWaits
from hangscope.analysis.waiters import Waiter
from hangscope.model.calls import meaning_of
from hangscope.model.capture import Operation
from hangscope.model.ranksets import unfold

MAX_PARTNERS = 64  # that are considered for an operation that names none
MAX_WAITERS = 1000  # of one deadlock, whose needs are read


class MessageNeeds:
    """Reads the messages of one deadlock."""

    def __init__(self, deadlock: Deadlock, waits: MessageWaits, libraries: Libraries) -> None:
        self._deadlock, self._waits, self._libraries = deadlock, waits, libraries
        self._launch, self._routes = deadlock.analysis.launch, deadlock.routes
        self._ranks = ranks_in(deadlock.core)
        self.waiters = [w for w in waits.within(deadlock.core) if w.thread.meaning.kind != "window"]

    def read(self) -> list[Message]:
        """Return the awaited operations, and the loose ends that may be their other halves."""
        waiters = self.waiters if len(self.waiters) <= MAX_WAITERS else self._nearest_to_the_fault()
        awaited = [message for waiter in waiters for message in self._awaited_by(waiter)]
        if not awaited:
            return []
        sends: set[tuple[int, object, object]] = {
            (m.rank, m.operation.peer, m.operation.tag) for m in awaited if _is_send(m)
        }
        lying = islice(filter(self._is_left_lying, self._libraries.arrived), MAX_WAITERS)
        loose = [*map(self._unreceived, lying), *self._posted(sends)]
        return awaited + loose + self._receives_outside(sends)

    def _nearest_to_the_fault(self) -> list[Waiter]:
        """Return some of very many waiters, and leave the rest aside.

        Those come first that wait for a rank in another kind of call, or have a message lying.
        """
        graph, waiting = self._deadlock.analysis.graph, ranks_of(w.state for w in self.waiters)
        nearest = graph.direct_waiters(self._ranks - waiting)
        nearest.update(m.receiver for m in self._libraries.arrived if self._is_left_lying(m))
        chosen = [waiter for waiter in self.waiters if waiter.vertex in nearest] or self.waiters
        self._deadlock.left_aside = waiting - ranks_of(w.state for w in chosen[:MAX_WAITERS])
        return chosen[:MAX_WAITERS]

    def _awaited_by(self, waiter: Waiter) -> Iterator[Message]:
        rank, meaning = waiter.state.rank or 0, waiter.thread.meaning
        is_one_of_several_threads = not isinstance(waiter.vertex, int)
        if meaning.any_request or meaning.kind == "exchange" or is_one_of_several_threads:
            self._deadlock.content_with_one.add(rank)
        operations = [op for op in self._waits.unmatched(waiter) if not op.collective]
        is_any_read = any(
            op.peer is not None or op.collective for op in self._waits.unmatched(waiter)
        )
        for operation in operations:
            is_served = isinstance(operation.peer, int) and operation.peer not in self._ranks
            if not is_served and (operation.peer is not None or not is_any_read):
                yield self._message(waiter, operation)

    def _message(self, waiter: Waiter, operation: Operation) -> Message:
        rank, group = waiter.state.rank or 0, waiter.state.communicator(operation.communicator)
        inside = frozenset([rank])
        message = Message(
            inside=inside, thread=waiter.thread, rank=rank, operation=operation, group=group
        )
        if isinstance(operation.peer, int):
            partners = frozenset([operation.peer])
        else:
            message.any_of = True
            partners = self._sample_of(group.members) - inside or inside
        source = {p: at_message(self._routes, p, message) for p in partners}
        leaving = frozenset(filter(self._is_leaving, partners))
        message.before = frozenset(p for p in partners if source[p].is_before) - leaving
        message.have_sent = frozenset(p for p in partners if source[p].made_it)
        message.left_it_out = frozenset(p for p in partners if source[p].made_it is False)
        if message.any_of and operation.kind == "recv" and not message.left_it_out:
            self._add_what_the_linker_shows(message, partners - message.before)
        gone_on = leaving | {p for p in partners if source[p].is_past}
        message.past = message.left_it_out | gone_on - message.before
        message.unknown = partners - message.before - message.past
        if operation.kind == "send" and isinstance(operation.peer, int):
            message.lacks_other_end = will_receive(self._routes, operation.peer, message) is False
        other_end = "send" if operation.kind == "recv" else "receive"
        if message.before:
            there = source[min(message.before)].place
            message.evidence = (
                f"{name_ranks(message.before)} would {other_end} it later, at {there}",
            )
        elif message.left_it_out and (there := source[min(message.left_it_out)].place):
            who = name_ranks(message.left_it_out)
            message.evidence = (f"a condition keeps {who} from the {other_end} at {there}",)
        return message

    def _add_what_the_linker_shows(self, message: Message, partners: Ranks) -> None:
        """Mark a possible sender that has never sent anything, where others have."""
        libraries = {rank: self._libraries.of(rank) for rank in partners}
        senders = frozenset(r for r in partners if any(map(_sends, libraries[r].called)))
        silent = frozenset(r for r in partners if any(map(_sends, libraries[r].never_called)))
        lying = {m.sender for m in self._libraries.arrived if m.receiver == message.rank}
        if silent := silent - senders if senders else NOBODY:
            message.have_sent, message.left_it_out = senders - lying, silent
            message.evidence = (f"{name_ranks(silent)} never sent anything",)

    def _sample_of(self, members: str | None) -> Ranks:
        if members not in self._samples:
            ranks = unfold(members) if members else self._launch.everyone
            in_calls_last = sorted(ranks, key=lambda rank: bool(self._waits.of_rank(rank)))
            self._samples[members] = frozenset(in_calls_last[:MAX_PARTNERS])
        return self._samples[members]

    @cached_property
    def _samples(self) -> dict[str | None, Ranks]:
        return {}

    def _is_leaving(self, rank: int) -> bool:
        state = self._launch.ranks.get(rank)
        return state is not None and state.lead.meaning.leaving

    def _is_left_lying(self, arrival: Arrival) -> bool:
        """Say whether a message lies between stuck ranks, with no sender waiting for it."""
        deadlocked, ranks = self._deadlock.analysis.graph.deadlocked, arrival[:2]
        if self._ranks.isdisjoint(ranks) or not deadlocked.issuperset(ranks):
            return False
        sender = self._launch.ranks.get(arrival.sender)
        sends = (op for op in (sender.lead.operations if sender else ()) if op.kind == "send")
        is_awaited = any((op.peer, op.tag) == (arrival.receiver, arrival.tag) for op in sends)
        is_exchange = sender and sender.lead.meaning.kind == "exchange"
        # The small send of an exchange has left its sender already.
        return not is_awaited or bool(is_exchange and (arrival.size or 0) <= EAGER_BYTES)

    def _unreceived(self, arrival: Arrival) -> Message:
        sender, receiver = arrival.sender, frozenset([arrival.receiver])
        send = Operation("send", arrival.receiver, arrival.tag, arrival.size)
        thread = self._launch.ranks[arrival.receiver].lead
        message = Message(
            inside=NOBODY, thread=thread, rank=sender, operation=send, group=arrival.group
        )
        by_source = will_receive(self._routes, arrival.receiver, message)
        message.lacks_other_end = by_source is False
        if self._is_leaving(arrival.receiver):
            message.past = receiver
        elif by_source or (by_source is None and self._is_for_later(arrival)):
            message.before = receiver
        else:
            message.unknown = receiver
        return message

    def _is_for_later(self, arrival: Arrival) -> bool:
        """Say whether a message has only come early, for a receive that is still ahead."""
        lead = self._launch.ranks[arrival.receiver].lead
        # A loop over the ranks that stops at a silent one leaves the later ones' messages lying.
        if lead.call and len(lead.operations) == 1 and lead.doing != "MPI_Waitall":
            (awaited,) = lead.operations
            is_later = isinstance(awaited.peer, int) and arrival.sender > awaited.peer
            if is_later and awaited.tag == arrival.tag and lead.call.in_loop is not False:
                return True
        # It belongs to a later exchange if a third rank waits for that tag at another line.
        awaiting = self._lines_by_tag[arrival.tag]
        elsewhere = (ranks for ranks, at in awaiting if at != lead.site.location)
        return any(arrival.sender not in ranks for ranks in elsewhere)

    @cached_property
    def _lines_by_tag(self) -> dict[object, list[tuple[tuple[object, ...], object]]]:
        """Return some of the receives that wait for each tag, as their two ranks and their line."""
        found: dict[object, list[tuple[tuple[object, ...], object]]] = defaultdict(list)
        for waiter in self._waits.waiters.values():
            for operation in waiter.thread.operations:
                if operation.kind == "recv" and len(found[operation.tag]) < MAX_PARTNERS:
                    ranks = waiter.state.rank, operation.peer
                    found[operation.tag].append((ranks, waiter.thread.site.location))
        return found

    def _posted(self, sends: set[tuple[int, object, object]]) -> Iterator[Message]:
        """Yield the receives that the stuck sends' peers have posted, and do not wait for."""
        peers = {peer for _, peer, _ in sends if isinstance(peer, int)}
        for state in self._launch.states_of(peers):
            for operation in library_of(state).posted:
                awaited = [(op.kind, op.peer, op.tag) for op in state.lead.operations]
                is_awaited = (
                    "recv",
                    operation.peer,
                    operation.tag,
                ) in awaited or state.lead.meaning.polls
                if operation.kind == "recv" and not is_awaited:
                    group, rank = state.communicator(operation.communicator), state.rank or 0
                    yield Message(
                        inside=NOBODY,
                        thread=state.lead,
                        rank=rank,
                        operation=operation,
                        group=group,
                    )

    def _receives_outside(self, sends: set[tuple[int, object, object]]) -> list[Message]:
        """Return the receives that a stuck send may have been meant for. Nobody waits for their
        ranks, which therefore lie outside the core."""
        envelopes = {(rank, tag) for rank, _, tag in sends}
        outside = (w for w in self._waits.waiters.values() if w.state.rank not in self._ranks)
        return [
            self._message(waiter, operation)
            for waiter in (outside if sends else ())
            for operation in self._waits.unmatched(waiter)
            if operation.kind == "recv" and (operation.peer, operation.tag) in envelopes
        ]


def _is_send(message: Message) -> bool:
    return message.operation.kind == "send"


def _sends(name: str) -> bool:
    return meaning_of(meaning_of(name).blocking_form or name).kind in ("send", "exchange")
