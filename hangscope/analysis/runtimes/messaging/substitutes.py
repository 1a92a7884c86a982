"""What the members that are missing from a stuck collective called in its place."""

import math

from hangscope.analysis.blame.needs import UNNAMED, Difference, Ranks
from hangscope.analysis.blame.source_positions import Reading
from hangscope.analysis.job.wording import listed, name_ranks, size_text
from hangscope.analysis.runtimes.messaging.amounts import has_counts_per_rank, size_for
from hangscope.analysis.runtimes.messaging.members import MAX_READ, Members
from hangscope.analysis.runtimes.messaging.started_waits import started_count
from hangscope.model.calls import meaning_of
from hangscope.model.capture import Call, Communicator


def called_instead(members: Members, suspects: Ranks, all_have_called: bool) -> Difference | None:
    """Return how the call that the suspects made in its place differs, if they made one.

    `all_have_called` is the word of the recorder.
    """
    call, who = members.call, name_ranks(suspects)
    reading = members.source.get(min(suspects), Reading())
    if reading.instead:
        return reading.instead._replace(evidence=f"{who} called {reading.instead.evidence}")
    if reading.made_it is False:
        return None
    if has_counts_per_rank(call.label) and (
        all_have_called or _has_surely_called(members, suspects, reading)
    ):
        return Difference("zero", _amounts(members, min(suspects)))
    if other := _other_call(members, suspects):
        return Difference("call", f"{call.text} and {other}", f"{who} called {other}")
    return _misdirected(members, suspects) or _started_otherwise(members, suspects)


def _has_surely_called(members: Members, suspects: Ranks, reading: Reading) -> bool:
    is_made_once = members.deadlock.routes.is_in_a_loop(members.first) is False
    have_called = members.libraries.that_called(members.call.label, suspects) == suspects
    return bool(reading.made_it) or (is_made_once and have_called and not members.step)


def _amounts(members: Members, suspect: int) -> str:
    needing = [rank for rank, call in members.calls.items() if suspect in (call.awaits or ())]
    rank = min(needing or members.call.inside)
    call = members.calls.get(rank, Call(""))
    is_expected = bool(size_for(call.receives, suspect))
    size = size_for(call.receives if is_expected else call.sends, suspect)
    amount = size_text(size) if size else "data"
    verb = f"expects {amount} from" if is_expected else f"sends {amount} to"
    return f"rank {rank} {verb} rank {suspect}"


def _other_call(members: Members, suspects: Ranks) -> str:
    """Return a collective that all the suspects have called, and nobody inside ever has."""
    libraries, inside = members.libraries, members.call.inside
    current = {state.lead.doing for state in members.launch.states_of(suspects)[:MAX_READ]}
    names = [
        name
        for name in libraries.of(min(suspects)).called
        if name not in current and _moves_data(name) and suspects <= members.never_called
        if libraries.that_called(name, suspects) == suspects
        if libraries.that_never_called(name, inside) == inside
    ]
    ours, theirs = (
        _started_on(members, members.call.group, r) for r in (members.first, min(suspects))
    )
    has_started_one = not members.call.is_nonblocking and ours < theirs
    return listed(names) or (UNNAMED if has_started_one else "")


def _started_on(members: Members, group: Communicator, rank: int) -> float:
    """Return how many nonblocking collectives a rank has started on a group, or else NaN."""
    state = members.launch.ranks.get(rank)
    count = started_count(state, (group.members, group.context)) if state else None
    return math.nan if count is None else count


def _misdirected(members: Members, suspects: Ranks) -> Difference | None:
    """Return a difference if the suspects' data for the same kind of call went another way."""
    call, group = members.call, members.call.group
    if members.meaning.among_neighbours:  # which MPICH tags like a nonblocking collective
        return None
    for message in members.libraries.collective_messages_among(group.members):
        is_ours = message.sender in suspects or message.receiver in call.inside
        if not is_ours or message.sender in call.inside | call.made_it or not message.size:
            continue
        data = f"rank {message.sender}'s data has come to rank {message.receiver}"
        is_same_group = message.group.context == group.context
        if message.tag not in members.tags:
            if (
                members.tags
                and is_same_group
                and not members.deadlock.is_in_collective(message.sender)
                # Intel MPI's MPI_Finalize makes a reduction of its own.
                and not (message.sender in members.leaving and members.vendor == "Intel MPI")
            ):
                return Difference("call", f"{call.text} and another collective", "", True)
        elif not is_same_group:
            return Difference("communicator", call.text, f"{data} on another communicator", True)
        elif members.meaning.rooted and members.meaning.gathers != (
            message.receiver in call.inside
        ):
            text = f"{call.label} with different roots"
            return Difference("root", text, f"{data}, as if the root were another", True)
    return None


def _started_otherwise(members: Members, suspects: Ranks) -> Difference | None:
    """Return a difference if the suspects have started another nonblocking collective."""
    call, suspect = members.call, min(suspects)
    state = members.launch.ranks.get(suspect)
    if not call.is_nonblocking or not state:
        return None
    for entry in members.libraries.of(members.first).collective_counts:
        sibling = members.launch.ranks[members.first].communicator(entry.communicator)
        # The MPICH family also counts the blocking neighbourhood collective that a rank is in.
        own = state.lead.meaning.among_neighbours and state.lead.group == sibling
        is_ahead = _started_on(members, sibling, suspect) - own > entry.started
        if suspect in members.behind and sibling.members == call.group.members and is_ahead:
            return Difference("communicator", call.text)
    is_waiting_in_one = members.deadlock.is_in_collective(suspect)
    if suspect in members.behind or is_waiting_in_one or call.sequence is None:
        return None
    return Difference("arguments", call.text, is_inferred=True)


def _moves_data(name: str) -> bool:
    meaning = meaning_of(meaning_of(name).blocking_form or name)
    return meaning.is_collective and bool(meaning.nonblocking_form)
