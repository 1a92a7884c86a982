"""Jobs that have not finished starting."""

from collections.abc import Iterator

from hangscope.analysis import torch
from hangscope.analysis.activity import Member, Status
from hangscope.analysis.facts.fact import Fact, ranks_of
from hangscope.analysis.situation import Situation
from hangscope.analysis.wording import epoll_text, listed, name_ranks, syscall_text, whereabouts
from hangscope.model.mpi_names import STARTUP


def startup_facts(situation: Situation) -> Iterator[Fact]:
    world = situation.world
    yield from _launchers(situation)
    waiting = [m for m in world.ranks.values() if m.status == Status.WAITING and m.lead.call]
    if starting := [member for member in waiting if member.lead.doing in STARTUP]:
        evidence = whereabouts(world.ranks.values())
        chosen = max(starting[:64], key=lambda m: bool(m.lead.syscall and m.lead.syscall.fds))
        if syscall := syscall_text(world, chosen, chosen.lead):
            verb = (
                "spins on" if chosen.lead.syscall and chosen.lead.syscall.spinning else "waits in"
            )
            evidence.append(f"{chosen.name} {verb} {syscall}")
        if "epoll" not in syscall and (prepared := epoll_text(world, chosen)):
            evidence.append(f"not caught there, but set up to {prepared}")
        evidence += _last_line(situation)
        if world.unseen:
            evidence.append(f"not seen: {name_ranks(world.unseen)}")
        yield Fact(
            "in-startup",
            starting,
            evidence=evidence,
            values={"ranks": name_ranks(ranks_of(starting))},
        )

    # One that is still finding its way to the store is not absent.
    meeting = [
        m for m in (*world.ranks.values(), *world.duplicates) if m.lead.doing == torch.RENDEZVOUS
    ]
    if any(member.status == Status.WAITING for member in meeting):
        absent = world.everyone - ranks_of(meeting)
        evidence = [f"{len(ranks_of(meeting))} of {world.size} ranks wait on the store"]
        evidence += whereabouts(world.ranks.values())
        if world.duplicates:
            evidence.append(f"claimed twice: {name_ranks(ranks_of(world.duplicates))}")
        values = {"absent": name_ranks(absent) if absent else "a connection to the store"}
        yield Fact(
            "in-rendezvous",
            meeting,
            absent,
            evidence,
            values,
            confidence="high" if absent else "low",
        )


def _launchers(situation: Situation) -> Iterator[Fact]:
    world = situation.world
    if any(node.newcomers for node in world.capture.nodes) or situation.working or situation.held:
        return
    alive = [m for m in world.launchers if m.status not in (Status.ENDED, Status.STOPPED)]
    if world.ranks:
        alive = [launcher for launcher in alive if _lacks_step(situation, launcher)]
    # Ranks may be running on a node that we did not reach.
    if not alive or len(world.capture.nodes) < len(world.capture.job.hosts):
        return
    evidence = ["no rank has started" if not world.ranks else "an srun has no step yet"]
    for launcher in sorted(alive, key=lambda m: m.status != Status.COMPUTING)[:3]:
        busy = launcher.status == Status.COMPUTING
        doing = (
            "spins" if busy else f"waits in {syscall_text(world, launcher, launcher.lead) or '?'}"
        )
        frames = listed(name for name in launcher.lead.site.names.split(" < ") if name[:1] != "?")
        evidence.append(f"{launcher.name}, {launcher.process.age_seconds} s old, {doing}: {frames}")
    values = {"launchers": listed(launcher.process.name for launcher in alive)}
    yield Fact(
        "no-ranks", alive, evidence=evidence + _last_line(situation), values=values, proven=True
    )


def _lacks_step(situation: Situation, launcher: Member) -> bool:
    """srun forks a helper once it has its step."""
    world = situation.world
    parent = world.member_with_pid(launcher.node.host, launcher.process.parent)
    is_helper = parent and parent.process.name == "srun"
    return launcher.process.name == "srun" and not is_helper and not world.children(launcher)


def _last_line(situation: Situation) -> list[str]:
    return [f"the log ends: {line.text.strip()}" for line in situation.world.lines[-1:]]
