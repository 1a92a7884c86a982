"""What the source says of a rank's position: before a stuck operation, or past it."""

from collections import Counter
from typing import NamedTuple

from hangscope.analysis.blame.needs import Difference, Message
from hangscope.analysis.blame.routes import Routes, Step
from hangscope.model.capture import Communicator, Operation, Stack


class Reading(NamedTuple):
    """What the source says of one rank and one operation. With no field set, it says nothing."""

    is_before: bool = False
    is_past: bool = False
    made_it: bool | None = None
    instead: Difference | None = None
    place: str = ""  # of the call that shows it


def at_collective(routes: Routes, rank: int, inside: int, path: Stack, own: Step | None) -> Reading:
    """Return a rank's position at the collective that another rank called from a path.

    `own` is that other rank's step for the call. It is None if a library makes the call.
    """
    if routes.has_left_the_program(rank):
        return Reading(is_past=True, made_it=routes.would_reach(rank, path))
    sites = [
        s for s in routes.of(rank) if own and s.call.name == own.call.name and s.leads_to(path)
    ]
    if not own or not sites:
        return Reading()
    site = next((step for step in sites if step.is_taken and _is_same(step, own)), sites[-1])
    order, rounds = site.call.order, routes.rounds_ahead(rank, inside)
    if rounds and rounds < 0:
        return Reading(is_before=True, made_it=False, place=site.place)
    if rounds or (rounds is None and order != "other arm"):
        return Reading(is_past=bool(rounds))
    if order == "here":
        return Reading()
    if order == "later" and site.is_taken is not False:
        return Reading(is_before=True, made_it=False, place=site.place)
    ours, theirs = ([s for s in routes.later(r) if _is_same(s, own)] for r in (rank, inside))
    if site.is_taken is None or (site.is_taken and site.call.has_own_loop):
        return Reading(is_past=len(ours) <= len(theirs))
    made = [site] if site.is_taken else _made_in_other_arm(routes, rank, site)
    if any(step.call.order == "earlier" and _is_same(step, own) for step in made):
        return Reading(is_past=True, made_it=True)
    instead = _difference(own, made[0]) if made else None
    if len(ours) > len(theirs):
        return Reading(is_before=True, made_it=False, instead=instead, place=ours[0].place)
    # Where each rank has code of its own, it may have made the call there.
    done, done_inside = (
        [s for s in routes.of(r) if s.call.order == "earlier" and s.is_taken and _is_same(s, own)]
        for r in (rank, inside)
    )
    if len(done) > len(done_inside) - (own.call.order == "earlier"):
        return Reading(is_past=True, made_it=True)
    return Reading(is_past=order != "later", made_it=False, instead=instead, place=site.place)


def own_step(routes: Routes, rank: int, name: str | None, is_nonblocking: bool) -> Step | None:
    """Return the step by which a rank entered a collective, or last started one of that name."""
    for step in reversed(routes.of(rank)):
        is_started = step.call.name.startswith("MPI_I") or step.call.name.endswith("_init")
        is_named = step.call.name == name or (name is None and is_started)
        is_there = step.call.order == ("earlier" if is_nonblocking else "here")
        if is_named and is_there and step.meaning.is_collective and step.is_taken is not False:
            return step
    return None


def _made_in_other_arm(routes: Routes, rank: int, site: Step) -> list[Step]:
    """Return the collectives that a rank made in the `if` that kept it from a call."""
    tests = {guard.line for guard in site.call.guards}

    def is_in_that_if(step: Step) -> bool:
        if site.call.order != "other arm":
            return any(guard.line in tests for guard in step.call.guards)
        return len(step.frames) > len(site.frames) or step.call.line >= min(tests, default=0)

    steps = (s for s in routes.of(rank) if s.call.order in ("earlier", "here") and s.is_taken)
    in_reach = (s for s in steps if len(s.frames) >= len(site.frames) and s.meaning.is_collective)
    return list(filter(is_in_that_if, in_reach))


def _is_same(step: Step, other: Step) -> bool:
    return _difference(step, other) is None


def _difference(ours: Step, theirs: Step) -> Difference | None:
    name, other = ours.call.name, theirs.call.name
    if name != other:
        return Difference("call", f"{name} and {other}", f"{other} at {theirs.place}")
    # In two functions, one group may have two names.
    is_comparable = ours.frames[-1].function == theirs.frames[-1].function
    if is_comparable and None not in (ours.group, theirs.group) and ours.group != theirs.group:
        return Difference("communicator", name, f"{name} on another communicator at {theirs.place}")
    if None not in (ours.peer, theirs.peer) and ours.peer != theirs.peer:
        text = f"{name} (root {ours.peer}) and {name} (root {theirs.peer})"
        return Difference("root", text, f"{name} with root {theirs.peer} at {theirs.place}")
    return None


def first_difference(routes: Routes, rank: int, other: int, group: str | None) -> Step | None:
    """Return the first earlier collective on a group that a rank made and another did not."""
    ours, theirs = (
        [
            step
            for step in routes.of(each, in_any_round=True)
            if step.meaning.is_collective and step.is_taken is not False
            if step.call.order != "later" or step.call.repeats
            if step.group == group or step.call.name.startswith("MPI_Win_fence")
        ]
        for each in (rank, other)
    )
    surplus = Counter(step.call.name for step in ours) - Counter(s.call.name for s in theirs)
    avoided = [step for step in routes.of(other, in_any_round=True) if step.is_taken is False]
    for step in ours:
        is_avoided = any(s.call.name == step.call.name and s.leads_to(step.path) for s in avoided)
        if (
            is_avoided
            and step.call.name in surplus
            and (step.is_taken or len(step.call.guards) == 1)
        ):
            return step
    return None


def at_message(routes: Routes, rank: int, message: Message) -> Reading:
    """Return a rank's position at the other end of a message that another rank waits in."""
    owner, ours = message.rank, message.operation
    facing = [step for step in routes.of(rank) if _faces(step, owner, ours, message.group)]
    rounds = routes.rounds_ahead(rank, owner)
    if rounds:
        is_before = rounds < 0 and bool(facing)
        return Reading(is_before, is_past=rounds > 0, place=facing[0].place if facing else "")
    coming = [step for step in facing if step.call.order == "later" and step.is_taken is not False]
    # Some of those may be meant for the calls that the owner itself has ahead of it.
    reverse = Operation("send" if ours.kind == "recv" else "recv", owner, ours.tag)
    claimed = [
        s for s in routes.later(owner) if s.is_taken and _faces(s, rank, reverse, message.group)
    ]
    if any(step.call.has_own_loop for step in coming) or len(coming) > len(claimed):
        sure = [step for step in coming if step.is_taken and step.tag is not None]
        is_addressed = any(step.peer is not None or step.call.has_own_loop for step in sure)
        return Reading(is_before=is_addressed, place=coming[0].place)
    sure = [step for step in facing if None not in (step.peer, step.tag)]
    behind = [s for s in sure if s.is_taken is not False and s.call.order == "earlier"]
    if behind:
        comes_round = any(s.call.repeats for s in behind) and not routes.share_a_loop(rank, owner)
        made_it = any(step.is_taken for step in behind) or None
        return Reading(is_past=rounds == 0 and not comes_round, made_it=made_it)
    avoided = [step for step in sure if step.is_taken is False and step.call.order != "other arm"]
    if avoided and not any(step.is_taken is not False and step not in coming for step in facing):
        return Reading(is_past=True, made_it=False, place=avoided[-1].place)
    return Reading(is_past=rounds == 0 and routes.has_come_through(rank, message.thread.site.path))


def will_receive(routes: Routes, rank: int, send: Message) -> bool | None:
    """Say whether a rank has a receive ahead of it that can take a message. None if it may."""
    ahead = [step for step in routes.of(rank, in_any_round=True) if step.call.repeats]
    steps = (step for step in (*routes.later(rank), *ahead) if step.is_taken is not False)
    facing = [step for step in steps if _faces(step, send.rank, send.operation, send.group)]
    if any(step.is_taken and step.tag is not None for step in facing):
        return True
    return None if facing or not routes.of(rank) else False


def _faces(step: Step, owner: int, theirs: Operation, group: Communicator) -> bool:
    """Say whether a step may be the other end of a rank's operation on a group."""
    kind = step.meaning.kind
    if kind not in ("send", "recv", "exchange") or kind == theirs.kind:
        return False
    has_tag = step.tag in (None, "any", theirs.tag) or theirs.tag in (None, "any")
    # The source gives a peer's rank within its communicator, which is its own only in the world.
    is_addressed = step.group != "WORLD" or (
        step.peer in (None, "any", owner) and not group.context
    )
    # A persistent request that was made earlier may or may not have been started.
    is_idle = step.call.name.endswith("_init") and step.call.order != "later"
    return has_tag and is_addressed and not is_idle
