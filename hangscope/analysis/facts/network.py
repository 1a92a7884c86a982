"""Connections and nodes that do not answer."""

from collections.abc import Iterator

from hangscope.analysis.activity import Member
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.situation import Situation
from hangscope.analysis.wording import MAX_LISTED
from hangscope.hosts import fold_hosts
from hangscope.model.capture import Socket

Ends = list[tuple[Member, Socket]]


def network_facts(situation: Situation) -> Iterator[Fact]:
    world = situation.world
    if world.ranks and not situation.held:
        return
    connecting: Ends = []
    unanswered: Ends = []
    for member in world.members:
        for file in member.process.files:
            socket = file.tcp
            if not socket or socket.moved or (situation.watched and not socket.lasting):
                continue
            if socket.state == "SYN_SENT":
                connecting.append((member, socket))
            elif socket.state == "ESTABLISHED" and socket.unsent and socket.retransmits:
                unanswered.append((member, socket))
    if ends := _that_matter(situation, connecting):
        yield _fact(situation, "connecting", ends, "has been connecting (SYN-SENT) to")
    if ends := _that_matter(situation, unanswered):
        yield _fact(situation, "unresponsive", ends, "retransmits queued data to")
    elif (
        (silent := world.capture.silent_hosts)
        and not situation.cores
        and world.unseen & situation.awaited
    ):
        hosts = fold_hosts(silent)
        evidence = [f"{hosts} did not answer us either, and ranks wait for those that ran there"]
        yield Fact(
            "unresponsive", (), frozenset(), evidence, {"peers": hosts}, silent, False, "medium"
        )


def _that_matter(situation: Situation, ends: Ends) -> Ends:
    """A helper thread that cannot reach the internet explains no deadlock or straggler."""
    world = situation.world
    among_nodes = [end for end in ends if world.hosts_with_address(end[1].remote)]
    explained = situation.cores or situation.working
    return among_nodes or ([] if explained and not world.unseen else ends)


def _fact(situation: Situation, kind: str, ends: Ends, verb: str) -> Fact:
    world = situation.world
    evidence, peers = [], []
    for member, socket in ends[: 16 * MAX_LISTED]:
        owners = world.hosts_with_address(socket.remote)
        peers += owners
        on = f" ({fold_hosts(owners)})" if owners else ""
        evidence.append(f"{member.name} on {member.node.host} {verb} {socket.remote}{on}")
    shared = [s.remote for _, s in ends[:MAX_LISTED] if len(world.hosts_with_address(s.remote)) > 1]
    evidence = evidence[:MAX_LISTED] + [
        f"several nodes have the address of {s}" for s in shared[:1]
    ]
    values = {"peers": fold_hosts(peers) or ends[0][1].remote}
    hosts = [*peers, *(member.node.host for member, _ in ends)]
    return Fact(kind, [member for member, _ in ends], frozenset(), evidence, values, hosts)
