"""The repairs of stuck messages: another argument, a call added or dropped, or another order."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator

from hangscope.analysis.blame.argument_repairs import has_used_wildcard
from hangscope.analysis.blame.needs import NOBODY, Deadlock, Message, Need, Ranks
from hangscope.analysis.blame.repairs import Repair
from hangscope.analysis.graph.components import cyclic_components
from hangscope.analysis.graph.waits import Vertex, ranks_in
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.wording import listed, name_ranks, size_text
from hangscope.logs.lines import Line

MAX_CYCLE = 16  # in a longer one, the ranks are not tried one by one
MAX_LOG_LINES = 200
_NAMES_RANK = re.compile(r"(?i)\b(?:rank|worker|proc(?:ess)?)[ =#:]*([0-9]{1,7})\b")
_COMPLAINT = re.compile(r"(?i)\b(error|fail\w*|cannot|can't|could not|unable|skip\w*|exception)\b")


def message_repairs(deadlock: Deadlock) -> list[Repair]:
    awaited = [message for message in deadlock.messages if message.inside]
    if not awaited:
        return []
    return [
        *_cycle_repairs(deadlock, awaited),
        *_call_repairs(deadlock, awaited),
        *_crossing_repairs(deadlock, awaited),
        *_farm_repairs(deadlock, awaited),
    ]


def _by_line(messages: list[Message]) -> list[list[Message]]:
    """Return those of each line together, and then the first few of each line one by one."""
    by_line: dict[Hashable, list[Message]] = defaultdict(list)
    for message in messages:
        by_line[message.line].append(message)
    singles = ([message] for alike in by_line.values() if len(alike) > 1 for message in alike[:8])
    return [*by_line.values(), *singles]


def _values(
    deadlock: Deadlock, messages: list[Message], peers: Ranks, pattern: str
) -> dict[str, str]:
    others = deadlock.analysis.launch.states_of(peers)[:64]
    return {
        "pattern": pattern,
        "waiters": name_ranks({message.rank for message in messages}),
        "peers": name_ranks(peers),
        "call": messages[0].thread.doing,
        "location": place(messages[0].thread.site.location),
        "other_call": listed(state.lead.doing for state in others),
        "other_location": place(others[0].lead.site.location) if others else "",
    }


def _call_repairs(deadlock: Deadlock, awaited: list[Message]) -> Iterator[Repair]:
    """The other end's call was left out, or this end's is one too many."""
    in_messages = deadlock.in_messages

    def gone_on(message: Message) -> Ranks:
        """Return its partners, without those that wait for a message and may yet come."""
        if message.any_of and message.before:
            return NOBODY
        # Those that avoided the send stand out only among others that made it.
        if message.any_of and 0 < len(message.left_it_out) <= len(message.have_sent):
            return message.left_it_out
        return message.past | message.unknown - in_messages

    for alike in _by_line([message for message in awaited if gone_on(message)]):
        supplies: dict[Need, Ranks] = {message: gone_on(message) for message in alike}
        peers, waiters = NOBODY.union(*supplies.values()), NOBODY.union(*(m.inside for m in alike))
        values = _values(deadlock, alike, peers, "unanswered")
        values["taken_by"], evidence = alike[0].taken_by, list(alike[0].evidence)
        if alike[0].left_it_out and not peers.isdisjoint(in_messages):
            values["skipped"] = "yes"
        if len(waiters) > 1 and all(message.operation.peer is None for message in alike):
            evidence.append(f"{values['waiters']} may instead be waiting for each other")
        assumptions = int(any(not ranks <= need.past for need, ranks in supplies.items()))
        assumptions += bool(alike[0].thread.site.via)
        left_out = Repair(peers, "messages", values, evidence, supplies, assumptions=assumptions)
        extra = Repair(waiters, "messages", values, evidence, assumptions=assumptions)
        extra.removes.update(alike)
        # The same call was right for the ranks that did send, so it is no call too many.
        extra.assumptions += bool(alike[0].have_sent and peers == alike[0].left_it_out)
        is_named_receive = alike[0].operation.kind == "recv" and not alike[0].any_of
        if (
            is_named_receive
            and peers <= alike[0].have_sent
            and has_used_wildcard(deadlock, alike[0])
        ):
            guess = f"{values['peers']} did send, and an earlier wildcard may have taken it"
            evidence += [] if alike[0].taken_by else [guess]
            left_out.assumptions += 1
        yield from (left_out, extra)


def _crossing_repairs(deadlock: Deadlock, awaited: list[Message]) -> Iterator[Repair]:
    """One side has the message before a collective, and the other side after it."""
    for call in deadlock.collectives:
        crossed = [message for message in awaited if message.before & call.inside]
        crossed = [message for message in crossed if message.rank in call.before | call.unknown]
        if not crossed:
            continue
        peers = NOBODY.union(*(message.before & call.inside for message in crossed))
        waiters = NOBODY.union(*(message.inside for message in crossed))
        values = _values(deadlock, crossed, peers, "crossed") | {"other_call": call.label}
        evidence = list(crossed[0].evidence)
        yield Repair(peers, "messages", values, evidence, dict.fromkeys(crossed, peers))
        yield Repair(waiters, "messages", values, evidence, {call: waiters})


def _cycle_repairs(deadlock: Deadlock, awaited: list[Message]) -> Iterator[Repair]:
    """Each rank of a cycle would do its part after its own wait, so one should do it first."""
    in_messages = deadlock.in_messages
    if deadlock.left_aside and ranks_in(deadlock.core) <= in_messages:
        yield Repair(
            in_messages,
            "messages",
            _cycle_values(awaited),
            removes=set(awaited),
            is_one_of=True,
            assumptions=1,
        )
        return
    successors: dict[Vertex, list[Vertex]] = defaultdict(list)
    predecessors: dict[Vertex, list[Vertex]] = defaultdict(list)
    for message in awaited:
        partners = (message.any_of and message.before) or message.missing
        # A wildcard that a rank outside could have answered makes no cycle.
        for partner in partners & in_messages if partners <= in_messages else ():
            successors[message.rank].append(partner)
            predecessors[partner].append(message.rank)
    for found in cyclic_components(set(successors), successors, predecessors):
        cycle = frozenset(rank for rank in found if isinstance(rank, int))
        links = [m for m in awaited if m.rank in cycle and not cycle.isdisjoint(m.missing)]
        values = _cycle_values(links)
        broken = {link: link.past & cycle for link in links if link.past and not link.before}
        alone = [frozenset([rank]) for rank in cycle] if len(cycle) <= MAX_CYCLE else []
        for ranks in dict.fromkeys([*alone, cycle]):
            repair = Repair(ranks, "messages", values, covers=set(links))
            repair.assumptions = max(
                (1 + m.lacks_other_end for m in links if not m.before), default=0
            )
            repair.supplies = {m: ranks for m in links if not ranks.isdisjoint(m.missing)}
            repair.supplies.update(broken.items())
            repair.conflicts, repair.is_one_of = bool(broken), not alone
            yield repair


def _cycle_values(links: list[Message]) -> dict[str, str]:
    kinds = {
        "wait" if link.thread.meaning.kind == "requests" else link.operation.kind or "wait"
        for link in links
    }
    sizes = [m.operation.size for m in links if m.operation.kind == "send" and m.operation.size]
    return {
        "pattern": "cycle",
        "calls": kinds.pop() if len(kinds) == 1 else "wait",
        "size": size_text(min(sizes)) if sizes else "an unknown size",
    }


def _farm_repairs(deadlock: Deadlock, awaited: list[Message]) -> Iterator[Repair]:
    """A master loops on results from any worker, and every worker loops on work from the master."""
    for wildcard in [message for message in awaited if message.operation.peer == "any"][:MAX_CYCLE]:
        master, workers = wildcard.rank, wildcard.missing - {wildcard.rank}
        idle = [m for m in awaited if m.rank in workers and m.operation.kind == "recv"]
        idle = [message for message in idle if message.operation.peer in (master, "any")]
        if not workers or {message.rank for message in idle} != workers:
            continue
        in_loops = [deadlock.routes.is_in_a_loop(rank) for rank in (master, idle[0].rank)]
        is_open_ended = idle[0].operation.tag == "any" and (len(workers) > 1 or all(in_loops))
        is_serving = deadlock.routes.has_own_loop(idle[0].rank, master)
        is_farm = False not in in_loops and (is_serving or is_open_ended)
        if not is_farm or not _may_have_sent(deadlock, master):
            continue
        suspects, evidence = _worker_that_lost_it(deadlock, wildcard, workers)
        values = _values(deadlock, [wildcard], workers, "lost-result")
        values["sender"] = name_ranks(suspects) if suspects else ""
        repair = Repair(suspects or wildcard.inside, "messages", values, evidence, detail=3)
        repair.removes = {wildcard, *idle}
        repair.wins_ties = True  # it says more than the cycle, which is the same wait
        yield repair


def _may_have_sent(deadlock: Deadlock, rank: int) -> bool:
    """Say whether a rank may have sent anything yet."""
    steps = [step for step in deadlock.routes.of(rank) if step.meaning.kind == "send"]
    return not steps or any(step.call.order == "earlier" for step in steps)


def _worker_that_lost_it(
    deadlock: Deadlock, wildcard: Message, workers: Ranks
) -> tuple[Ranks, list[str]]:
    """Return the workers that their variables or the log point to, with the evidence."""
    complaints = _complaints_of(deadlock.analysis.launch.lines, workers)
    quoted = [f"log: {text}" for text in list(complaints.values())[-4:]]
    if wildcard.left_it_out and (wildcard.left_it_out != workers or len(workers) == 1):
        return wildcard.left_it_out, [*wildcard.evidence, *quoted]
    return (
        (frozenset(complaints), quoted)
        if len(complaints) < max(2, len(workers))
        else (NOBODY, quoted)
    )


def _complaints_of(lines: list[Line], ranks: Ranks) -> dict[int, str]:
    """Return each rank's last complaint, among the log's last lines."""
    found = {}
    for line in lines[-MAX_LOG_LINES:]:
        named = _NAMES_RANK.search(line.text)
        rank = int(named[1]) if named else line.rank
        if rank is not None and rank in ranks and _COMPLAINT.search(line.text):
            found[rank] = line.text.strip()[:200]
    return found
