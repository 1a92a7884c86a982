"""Reading the position of each member at a stuck collective.

Most members of a reduce or a broadcast may leave it before others arrive. So a member that is
elsewhere has either done its part or not, and the libraries and the source tell which.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import TypeVar

from hangscope.analysis.blame.needs import NOBODY, Collective, Deadlock, Ranks
from hangscope.analysis.job.states import Status, ranks_of
from hangscope.analysis.job.wording import name_ranks
from hangscope.analysis.recorded.histories import Histories
from hangscope.analysis.recorded.positions import Positions, recorded_positions
from hangscope.analysis.runtimes.messaging.amounts import has_counts_per_rank
from hangscope.analysis.runtimes.messaging.collective_waits import (
    CollectiveKey,
    CollectiveWaits,
    awaited_by,
)
from hangscope.analysis.runtimes.messaging.libraries import Arrival, Libraries
from hangscope.analysis.runtimes.messaging.members import MAX_READ, Members
from hangscope.analysis.runtimes.messaging.started_waits import Started, StartedWaits
from hangscope.analysis.runtimes.messaging.substitutes import called_instead
from hangscope.analysis.waiters import Waiter
from hangscope.model.calls import meaning_of
from hangscope.model.capture import Call, Communicator

Key = TypeVar("Key", CollectiveKey, Started)


def collective_needs(
    deadlock: Deadlock,
    blocking: CollectiveWaits,
    started: StartedWaits,
    libraries: Libraries,
    histories: Histories,
) -> Iterator[Collective]:
    """Yield each collective of a deadlock once, although not all its members read it in full."""
    for keys in _joined([key for key in blocking.waiters if key.point in deadlock.core]):
        key, waiters = keys[0], [waiter for key in keys for waiter in blocking.waiters[key]]
        if not meaning_of(key.name).leaving:
            call = _collective(waiters, key.name, key.root, Communicator(key.members, key.context))
            namesakes = (
                other for other in blocking.waiters if other[:3] == key[:3] and other not in keys
            )
            rivals = NOBODY.union(
                *(w.ranks for other in namesakes for w in blocking.waiters[other])
            )
            members = _Placing(
                deadlock, libraries, call, waiters, awaited_by(waiters), rivals=rivals
            )
            yield members.placed(recorded_positions(histories, call))
    for alike in _joined([key for key in started.waiters if key.point in deadlock.core]):
        one, waiters = alike[0], [waiter for key in alike for waiter in started.waiters[key]]
        call = _collective(waiters, one.name, one.root, Communicator(one.members, one.context))
        call.is_nonblocking, call.sequence = True, one.sequence
        awaited = NOBODY.union(*map(started.awaited_in, alike))
        behind = started.behind[one]
        yield _Placing(deadlock, libraries, call, waiters, awaited, behind).placed(
            recorded_positions(histories, call)
        )


def _joined(keys: list[Key]) -> list[list[Key]]:
    """Group the keys that may be one collective. The most fully read of each comes first."""
    groups: list[list[Key]] = []
    for key in sorted(keys, key=lambda key: key.count(None)):
        alike = (group for group in groups if None in key and group[0].may_be(key))
        if group := next(alike, None):
            group.append(key)
        else:
            groups.append([key])
    return groups


def _collective(
    waiters: list[Waiter], name: str | None, root: int | None, group: Communicator
) -> Collective:
    inside = NOBODY.union(*(waiter.ranks for waiter in waiters))
    return Collective(inside=inside, thread=waiters[0].thread, group=group, name=name, root=root)


class _Placing(Members):
    """Tells from the evidence where each member stands."""

    def placed(self, recorded: Positions | None) -> Collective:
        """Return the collective with its positions filled in. Recorded ones overrule the rest."""
        call, missing = self.call, self._missing()
        call.made_it, reason = self._that_made_it(missing)
        all_have_called = bool(recorded and not recorded.missing)
        recorded = None if all_have_called else recorded
        if recorded:
            missing, call.made_it, reason = recorded.missing, recorded.made_it, recorded.evidence
        call.may_have_made_it = self.absent - missing - call.made_it
        call.before = missing & self.where(lambda reading: reading.is_before) - self.leaving
        call.past = self._gone_on(missing - call.before)
        if recorded:
            call.before = (call.before | recorded.before) - recorded.past
            call.past = (call.past | recorded.past) - recorded.before
        call.unknown = missing - call.before - call.past
        if self.meaning.among_neighbours and missing:  # the others have no part in it
            call.may_have_made_it = NOBODY
        suspects = call.past or call.unknown or call.may_have_made_it
        skipped = self.where(lambda reading: reading.made_it is False) | self.never_called
        call.is_absence_inferred = skipped.isdisjoint(suspects) and not (
            recorded and has_counts_per_rank(call.label)
        )
        call.instead = called_instead(self, suspects, all_have_called) if suspects else None
        if recorded and (recorded.instead or (call.instead and call.instead.what == "zero")):
            call.instead = recorded.instead
        if call.instead and call.instead.what == "zero":  # which is a fault of few ranks
            call.made_it, call.may_have_made_it = call.made_it | call.may_have_made_it, NOBODY
        outsiders = islice(self.launch.everyone - self.absent - call.inside, MAX_READ // 4)
        call.is_made_by_other_groups = any(self.read(rank).made_it for rank in outsiders)
        call.evidence = (*self._evidence(missing), *filter(None, [reason]))
        return call

    @cached_property
    def _messages(self) -> list[Arrival]:
        """Return this collective's own messages that lie unreceived."""
        lying = self.libraries.collective_messages(self.call.group)
        # With no tag known, only what a rank sent from inside the call is surely the call's.
        return [
            m for m in lying if m.tag in self.tags or (not self.tags and m.sender in self.calls)
        ]

    def _missing(self) -> Ranks:
        """Return the members that are known not to have done their part."""
        meaning, name = self.meaning, self.call.name or ""
        may_leave_early = meaning.rooted or meaning.among_neighbours or has_counts_per_rank(name)
        if not (may_leave_early or "scan" in name.lower() or not name):
            return self.behind or self.absent
        not_receiving = {m.receiver for m in self._messages if m.sender in self.call.inside}
        missing = self.behind | self.never_called | self.where(lambda r: r.made_it is False)
        missing |= self.rivals - self.where(lambda reading: reading.is_past)
        missing |= self.absent & (self.awaited or not_receiving or self._neighbours)
        if self._has_heard_from_nobody():
            return self.absent
        # Nobody gets through a broadcast or a scatter without its root.
        is_source_missing = meaning.rooted and not meaning.gathers and self.call.root in missing
        return self.absent if is_source_missing or len(self.absent) == 1 else missing

    @cached_property
    def _is_past_first_partner(self) -> bool | None:
        """Say whether a lone root has had the data that it takes first.

        On one node, the root of a gather begins with the next rank, the first or the last. Intel
        MPI's takes the data as it comes, so there nothing can be said.
        """
        call, is_plain = self.call, self.call.group.context == 0 and len(self.launch.by_host) == 1
        is_lone_root = self.meaning.gathers and call.inside == {call.root} and self.absent
        if not is_plain or not is_lone_root or not self.awaited or self.vendor == "Intel MPI":
            return None
        first = {min(self.absent), max(self.absent), (self.first + 1) % self.launch.size}
        return first.isdisjoint(self.awaited)

    def _has_heard_from_nobody(self) -> bool:
        """Say whether a root still awaits its first partner, and no other's data lies anywhere."""
        if self._is_past_first_partner is not False or has_counts_per_rank(self.call.label):
            return False
        is_read = self.tags and self.libraries.of(self.first).collective_messages is not None
        is_next = min(self.absent) in self.awaited
        has_sign = self._messages or self.where(lambda reading: reading.made_it is True)
        return bool(is_read and is_next and not has_sign and not self.never_called)

    @cached_property
    def _neighbours(self) -> Ranks:
        """Return the ranks that are next to all of those inside, in a topology."""
        around = [frozenset(call.sources or ()) for call in self.calls.values()]
        return frozenset.intersection(*around) if len(around) > 1 else NOBODY

    def _that_made_it(self, missing: Ranks) -> tuple[Ranks, str]:
        """Return the other members that are known to have done their part, and what shows it."""
        others, name = self.absent - missing, self.call.name or ""
        by_source = self.where(lambda reading: reading.made_it is True)
        senders = others & {m.sender for m in self._messages if self._is_in_its_place(m, missing)}
        delivered = others.intersection(r for call in self.calls.values() for r in self._had(call))
        signs = {
            "what {} sent in it has arrived": senders,
            "it has received from {}": delivered,
            # These two say something only where they do not hold of the missing members too.
            "{} called it": self.libraries.that_called(name, others)
            if self.never_called
            else NOBODY,
            "the source shows that {} made it": NOBODY if by_source & missing else by_source,
            "{} started it": others if self.behind else NOBODY,
            "it is past the rank that it takes first": others
            if self._is_past_first_partner
            else NOBODY,
        }
        made = NOBODY.union(*signs.values())
        reasons = (text.format(name_ranks(ranks)) for text, ranks in signs.items() if ranks)
        return made, next(reasons, "")

    def _is_in_its_place(self, message: Arrival, missing: Ranks) -> bool:
        """Say whether a message went where this collective would send it.

        With another root, the same call is another collective, whose messages look the same.
        """
        if self.meaning.gathers:
            return message.receiver in self.call.inside
        return message.receiver in missing and not self.rivals

    def _had(self, call: Call) -> list[int]:
        """Return the ranks from which a call expects data, and no longer awaits it."""
        is_local = self.meaning.among_neighbours
        if not call.awaits or not (is_local or has_counts_per_rank(call.name)):
            return []
        expected = [r for share in call.receives or () for r in range(share.first, share.last + 1)]
        if call.receives is None and self.meaning.gathers:
            expected = list(self.absent)
        if self.vendor == "Open MPI" and not is_local:  # it takes the members in order
            is_in_order = self.meaning.gathers and self.call.group.context == 0
            return [rank for rank in expected if is_in_order and rank < min(call.awaits)]
        # Intel MPI's MPI_Alltoallv can take its partners one at a time, in an order of its own.
        if self.vendor == "Intel MPI" and not (self.meaning.gathers or is_local):
            return []
        return [rank for rank in expected if rank not in call.awaits]

    def _gone_on(self, ranks: Ranks) -> Ranks:
        """Return those of the missing members that will never come to the call."""
        states = self.launch.states_of(ranks)
        made_it = self.launch.states_of(self.call.made_it)
        places = {(state.lead.doing, state.lead.site.path) for state in made_it[:MAX_READ]}
        with_the_rest = (
            state
            for state in states[:MAX_READ]
            if (
                state.lead.meaning.is_collective
                and (state.lead.doing, state.lead.site.path) in places
            )
            or self.libraries.is_ahead_in_exchange(state, self.call.inside)
        )
        polling = self.behind & self.launch.ranks_that_are(Status.POLLING) & ranks
        return (
            ranks & self.leaving
            | polling
            | ranks_of(with_the_rest)
            | ranks & self.where(lambda r: r.is_past)
        )

    def _evidence(self, missing: Ranks) -> Iterator[str]:
        call = self.call
        if call.made_it and (awaited := self.awaited & missing):
            needs = "needs" if len(call.inside) == 1 else "need"
            yield f"in {call.label}, {name_ranks(call.inside)} still {needs} {name_ranks(awaited)}"
        if self.behind:
            yield f"by the library's count, {name_ranks(self.behind)} did not start {call.label}"
        if self.never_called and self.never_called != self.absent:
            yield f"{name_ranks(self.never_called)} never called it"
        if call.before and (there := self.source[min(call.before)].place):
            yield f"{name_ranks(call.before)} would call {call.label} later, at {there}"
