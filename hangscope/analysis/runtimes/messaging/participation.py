"""Who took part in a collective that lets members leave early.

Most of its members may have gone on, so the smaller side is often not the one to blame: the root
of a reduce is left alone by the one member that skipped it.
"""

from collections.abc import Collection
from functools import cached_property

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import ProcessState, ranks_of
from hangscope.analysis.job.wording import listed, name_ranks, ranks_are, size_text, whereabouts
from hangscope.analysis.program.source import Source
from hangscope.analysis.runtimes.messaging.amounts import (
    calls_by_rank,
    has_counts_per_rank,
    is_like_the_rest,
    size_for,
)
from hangscope.analysis.runtimes.messaging.collective_waits import (
    Collective,
    awaited_by,
    collective_of,
)
from hangscope.analysis.runtimes.messaging.libraries import Libraries, Message
from hangscope.analysis.runtimes.messaging.started_waits import pending_collective
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter
from hangscope.model.calls import meaning_of
from hangscope.model.capture import Call, Frame
from hangscope.model.ranksets import unfold


def called_instead(libraries: Libraries, ranks: Collection[int], others: Collection[int]) -> str:
    """The collectives that all of `ranks` have called and none of `others` ever has, in words."""
    if not ranks or not others:
        return ""
    names = [name for name in libraries.of(min(ranks)).called if _is_collective(name)]
    return listed(
        name
        for name in names
        if len(libraries.that_called(name, ranks)) == len(ranks)
        if len(libraries.that_never_called(name, others)) == len(others)
    )


def _is_collective(name: str) -> bool:
    """Of the kind that moves data, whether it blocks or not."""
    meaning = meaning_of(meaning_of(name).blocking_form or name)
    return meaning.is_collective and bool(meaning.nonblocking_form)


def _is_staying(name: str) -> bool:
    return meaning_of(name).is_collective and not meaning_of(name).leaving


class Participation:
    """Of one collective in a deadlock's core."""

    def __init__(
        self,
        analysis: WaitAnalysis,
        libraries: Libraries,
        key: Collective,
        waiters: list[Waiter],
        core: set[Vertex],
    ) -> None:
        self._analysis, self._libraries, self._key, self._core = analysis, libraries, key, core
        self._thread, self._meaning = waiters[0].thread, meaning_of(key.name)
        self._calls, self._awaited = calls_by_rank(waiters), awaited_by(waiters)
        self._absent = unfold(key.members or "").difference(self._calls)
        tags = {call.message_tag for call in self._calls.values()} - {None}
        on_group = libraries.collective_messages(self._thread.group)
        # With no tag known, only what a rank sent from inside the call is surely the call's.
        self._messages: list[Message] = [
            m for m in on_group if m.tag in tags or (not tags and m.sender in self._calls)
        ]
        self._never_called = libraries.that_never_called(key.name, self._absent)
        self.suspects = self._find_suspects()

    def fact(self) -> Fact | None:
        """None unless a few members can be told from others that made the call and went on."""
        if fact := self._misaddressed():
            return fact
        suspects = self._analysis.states_in(self.suspects)
        have_gone_on = all(map(self._has_gone_on, suspects))
        is_minority = 2 * len(suspects) < len(self._absent) + len(self._calls)
        if not suspects or not have_gone_on or not is_minority or not self.suspects & self._core:
            return None
        reason, is_sure = self._sign_that_others_took_part()
        if not reason:
            return None
        fact = self._fact(suspects, reason)
        are_past_it = all(s.lead.meaning.is_collective or pending_collective(s) for s in suspects)
        fact.confidence = "high" if is_sure and (are_past_it or self._never_called) else "medium"
        self._add_what_they_did(fact)
        return fact

    def _fact(self, suspects: list[ProcessState], reason: str) -> Fact:
        """That blames the suspects."""
        subjects = self._analysis.states_in(self._core)
        awaited = f"{name_ranks(self._calls)} still need{'s' * (len(self._calls) == 1)}"
        evidence = whereabouts(subjects)
        evidence += [f"in {self._key.name}, {awaited} {name_ranks(self.suspects)}", reason]
        theirs = (state.lead.doing for state in suspects)
        values = {
            "call": self._key.name,
            "location": place(self._thread.site.location),
            "waiters": name_ranks(self._calls),
            "leavers": ranks_are(self.suspects),
            "calls": listed([self._key.name, *theirs], " and "),
        }
        return Fact("collectives", subjects, self.suspects, evidence, values, waiters=self._core)

    def _misaddressed(self) -> Fact | None:
        """A rank is alone in the call, and the same call's data has come to it in another way."""
        (rank, call), *company = self._calls.items()
        if company or call.message_tag is None or len(self._absent) < 2:
            return None
        own = self._thread.group
        alike = [
            m
            for m in self._libraries.collective_messages_at(rank)
            if m.tag == call.message_tag and not self._may_use_its_tag(m.sender)
        ]
        on_twin = [m for m in alike if m.group.members == own.members and m.group != own]
        # Whoever is not the root of a broadcast or a scatter hears from just one rank.
        has_one_source = self._meaning.rooted and not self._meaning.gathers and call.root != rank
        from_other = [m for m in alike if m.group == own and has_one_source]
        if not on_twin and not (from_other and not call.in_loop and not self._never_called):
            return None
        # If the data of other members has come in the right way, the sender is the odd one.
        has_company = on_twin and any(m.group == own for m in alike) and self._meaning.gathers
        self.suspects = frozenset(m.sender for m in on_twin) if has_company else frozenset([rank])
        how = "on another communicator" if on_twin else "as if it had another root"
        sender = (on_twin or from_other)[0].sender
        subjects = self._analysis.states_in(self._core)
        evidence = whereabouts(subjects)
        evidence.append(f"rank {sender}'s data for {call.name} has come to rank {rank}, {how}")
        values = {"differ_in": "communicator" if on_twin else "root"}
        values["calls"] = f"{call.name} with different roots"
        fact = Fact("collectives", subjects, self.suspects, evidence, values, waiters=self._core)
        fact.confidence = "medium"
        return fact

    def _may_use_its_tag(self, rank: int) -> bool:
        """MPICH tags nonblocking and neighbourhood collectives alike, by their number."""
        state = self._analysis.launch.ranks.get(rank)
        return self._meaning.among_neighbours and bool(state and pending_collective(state))

    def _has_gone_on(self, suspect: ProcessState) -> bool:
        """One that waits for a message may not have come to the call yet."""
        site, meaning = suspect.lead.site, suspect.lead.meaning
        if meaning.is_collective or meaning.kind == "window":
            return True
        is_with_the_rest = site.location is not None and site.location in self._places_of_the_rest
        if pending_collective(suspect):
            return is_with_the_rest
        if self._libraries.is_ahead_in_exchange(suspect, self._calls):
            return True
        path = self._thread.site.path
        if self._source.is_unconditional(path) and self._source.has_come_through(site.path, path):
            return True
        return is_with_the_rest and not self._is_a_round_behind(suspect)

    def _is_a_round_behind(self, suspect: ProcessState) -> bool:
        """The ranks at its line have sent to those in the call, and it has not."""
        senders, operations = self._senders_to_the_call, suspect.lead.operations
        awaits_them = any(op.kind == "recv" and op.peer in self._calls for op in operations)
        return awaits_them and bool(senders) and suspect.rank not in senders

    @cached_property
    def _senders_to_the_call(self) -> set[object]:
        """The ranks whose messages lie unreceived at those in the call."""
        return {m.peer for rank in self._calls for m in self._libraries.of(rank).arrived or ()}

    @cached_property
    def _places_of_the_rest(self) -> set[Frame | None]:
        others = self._analysis.launch.states_of(self._absent - self.suspects)
        return {state.lead.site.location for state in others}

    @cached_property
    def delivered(self) -> frozenset[int]:
        """The members that have left the call, and whose data it is known to have taken."""
        expected = (rank for call in self._calls.values() for rank in self._posted_at_once(call))
        return (self._absent - self.suspects).intersection(expected)

    @cached_property
    def _astray(self) -> list[Message]:
        """What the suspects sent in a gather or a reduce, to ranks that are not in it."""
        sent = (m for m in self._messages if m.sender in self.suspects and self._meaning.gathers)
        return [message for message in sent if message.receiver not in self._calls]

    def _find_suspects(self) -> frozenset[int]:
        # A library that forgets its pending sends shows them only where they have come.
        not_receiving = {m.receiver for m in self._messages if m.sender in self._calls}
        suspects = (self._awaited & self._absent) or (self._absent & not_receiving)
        if self._never_called and self._never_called != self._absent:
            return self._never_called
        return suspects

    def _sign_that_others_took_part(self) -> tuple[str, bool]:
        """In words, and whether it is sure."""
        others, name = self._absent - self.suspects, self._key.name
        if not others or self._never_called == self._absent:
            return "", False
        if self._never_called:
            callers = self._libraries.that_called(name, others)
            never = f"{name_ranks(self.suspects)} never called it"
            return f"{never}, and {name_ranks(callers)} did" if callers else "", True
        # With another root, the same call is another collective, whose messages look the same.
        receivers = self._calls.keys() if self._meaning.gathers else self.suspects
        if senders := others & {m.sender for m in self._messages if m.receiver in receivers}:
            return f"what {name_ranks(senders)} sent in it has arrived", True
        if self.delivered:
            return f"it has received from {name_ranks(self.delivered)}", True
        states = self._analysis.launch.states_of(self._absent)
        if any(state.lead.doing == name for state in states):
            return "", False
        if self._astray and self.suspects <= self._awaited:
            return f"{name_ranks(self.suspects)} made it, but sent the data elsewhere", False
        if senders := others & {m.sender for m in self._messages if m.receiver in self.suspects}:
            return (
                f"what {name_ranks(senders)} sent in it lies at {name_ranks(self.suspects)}",
                False,
            )
        # That points to a count of 0, which only a call with counts for each rank allows.
        is_varying = has_counts_per_rank(name)
        if (
            is_varying
            and self._is_made_once()
            and others == self._libraries.that_called(name, others)
        ):
            return "the call is in no loop, and the others have called it", False
        if self._is_past_its_first_partner():
            return "it is past the rank that it takes first, so others took part", False
        return "", False

    def _posted_at_once(self, call: Call) -> list[int]:
        """The ranks that it expects data from and awaits no more. Open MPI's MPI_Gatherv takes its
        members one by one, in order."""
        is_local = self._meaning.among_neighbours
        if not call.awaits or not (is_local or has_counts_per_rank(call.name)):
            return []
        expected = [r for share in call.receives or () for r in range(share.first, share.last + 1)]
        if self._vendor() == "Open MPI" and not is_local:
            is_in_order = self._meaning.gathers and self._thread.group.context == 0
            return [rank for rank in expected if is_in_order and rank < min(call.awaits)]
        # Intel MPI's MPI_Alltoallv can take its partners one at a time, in an order of its own.
        if self._vendor() == "Intel MPI" and not (self._meaning.gathers or is_local):
            return []
        return [rank for rank in expected if rank not in call.awaits]

    def _is_made_once(self) -> bool:
        return all(call.in_loop is False for call in self._calls.values())

    def _is_past_its_first_partner(self) -> bool:
        """On one node, a root begins with the next rank, or with the first or the last."""
        root, launch = self._key.root, self._analysis.launch
        is_plain = self._thread.group.context == 0 and len(launch.by_host) == 1
        if not is_plain or not self._meaning.gathers or list(self._calls) != [root]:
            return False
        first = {min(self._absent), max(self._absent), ((root or 0) + 1) % launch.size}
        return first.isdisjoint(self.suspects)

    def _vendor(self) -> str | None:
        library = self._analysis.launch.ranks[min(self._calls)].model.library
        return library.vendor if library else None

    def _add_what_they_did(self, fact: Fact) -> None:
        """Sets `differ_in`: whether the suspects left the call out, or made it differently."""
        key, launch = self._key, self._analysis.launch
        theirs = {collective_of(state.lead) for state in launch.states_of(self.suspects)}
        others = launch.states_of(self._absent - self.suspects)
        is_apart = not theirs & {collective_of(state.lead) for state in others}
        instead = called_instead(self._libraries, self.suspects, self._absent - self.suspects)
        if is_apart and all(other[:3] == key[:3] for other in theirs):
            fact.values["differ_in"] = "root"
            fact.values["calls"] = listed((c.text for c in (key, *theirs)), " and ")
        elif is_apart and all(other.name == key.name for other in theirs):
            fact.values["differ_in"] = "communicator"
        elif is_apart and all(_is_staying(other.name) for other in theirs):
            fact.values["differ_in"] = "call"
        elif instead and self._never_called:
            fact.values |= {"differ_in": "call", "calls": f"{key.name} and {instead}"}
        elif astray := self._astray:
            fact.values |= {"differ_in": "root", "calls": f"{key.name} with different roots"}
            fact.evidence.append(f"rank {astray[0].sender} sent to rank {astray[0].receiver} in it")
        elif self._seem_to_have_made_it():
            self._add_counts(fact)
        else:
            fact.values["differ_in"] = "absence"
            if has_counts_per_rank(key.name) and not self._never_called:
                fact.values["may_be_zero"], fact.confidence = "yes", "medium"

    def _seem_to_have_made_it(self) -> bool:
        """With a count of 0, a member makes the call and sends nothing."""
        if not has_counts_per_rank(self._key.name) or self._never_called:
            return False
        if not self._meaning.rooted and not self._meaning.among_neighbours:
            # Had they left it out, what the ranks that have gone on sent them would be lying there.
            were_read = all(
                self._libraries.of(r).collective_messages is not None for r in self.suspects
            )
            unreceived = (m for m in self._messages if m.receiver in self.suspects)
            return were_read and all(message.sender in self._calls for message in unreceived)
        have_called = self._libraries.that_called(self._key.name, self.suspects)
        return (have_called == self.suspects and self._is_made_once()) or self._is_on_their_way()

    def _is_on_their_way(self) -> bool:
        """Whether the source shows that the suspects cannot have gone round the call."""
        source, path = self._source, self._thread.site.path
        leads = (state.lead for state in self._analysis.launch.states_of(self.suspects))
        return all(
            source.has_come_through(lead.site.path, path)
            or (lead.meaning.leaving and source.is_unconditional(path))
            for lead in leads
        )

    @cached_property
    def _source(self) -> Source:
        return Source(self._analysis.launch.capture)

    def _add_counts(self, fact: Fact) -> None:
        suspect = min(self.suspects)
        needing = [rank for rank, call in self._calls.items() if suspect in (call.awaits or ())]
        rank = min(needing or self._calls)
        call = self._calls[rank]
        is_expected = bool(size_for(call.receives, suspect))
        shares = call.receives if is_expected else call.sends
        size = size_for(shares, suspect)
        amount = size_text(size) if size else "data"
        verb = f"expects {amount} from" if is_expected else f"sends {amount} to"
        fact.values |= {"differ_in": "zero", "amounts": f"rank {rank} {verb} rank {suspect}"}
        fact.confidence = "medium"
        if len(self._calls) == 1 and shares and not is_like_the_rest(shares, suspect, rank):
            fact.culprits |= ranks_of(self._analysis.states_in([rank]))
