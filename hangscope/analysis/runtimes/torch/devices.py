"""Ranks that wait for their GPUs although no other rank is known to hold them up."""

from collections import defaultdict
from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Doubt, Vertex, Wait, ranks_in
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IN_CALL, ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, doing_at, name_ranks, whereabouts
from hangscope.analysis.runtimes.torch.gpu_reports import gpu_evidence, gpus_of, is_lost
from hangscope.analysis.runtimes.torch.habits import Habits
from hangscope.analysis.runtimes.torch.histories import Histories, histories_of
from hangscope.analysis.runtimes.torch.stream_waits import StreamWaits
from hangscope.analysis.runtimes.torch.streams import Queued, device_call_of
from hangscope.analysis.runtimes.torch.wording import group_text, line_of, queued_text, ranks_have
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.model.capture import Communicator

_MAY_BE_KERNEL = Doubt("the wait for the GPU may be for a kernel, and for no rank", grave=True)
_BATCH_BOTH_SIDES = (
    "Use dist.batch_isend_irecv on both sides or on neither: each way has its own communicator."
)
_RERUN_WITH_TIMING = (
    "Rerun with TORCH_NCCL_ENABLE_TIMING=1: PyTorch then notes which GPUs began the operation."
)


def unrecorded_waits(launch: Launch, waiting: list[ProcessState]) -> Iterator[Wait]:
    """Yield a guess for ranks whose GPUs may be in an operation that nothing records.

    They are taken to wait for the ranks that are neither on a GPU nor in a call.
    """
    outside = launch.ranks_that_are(
        Status.COMPUTING, Status.SLEEPING, Status.SPINNING, Status.STOPPED
    )
    for state in waiting if outside else ():
        if state.rank is not None and (unread := _what_is_unread(state)):
            doubts = (_MAY_BE_KERNEL,)
            yield Wait(
                [state.rank], outside, any_of=True, inferred=outside, unread=unread, doubts=doubts
            )


def device_facts(
    analysis: WaitAnalysis, waits: StreamWaits, habits: Habits, waiting: list[ProcessState]
) -> Iterator[Fact]:
    """`waiting` are the processes in a call to a GPU that no known operation accounts for."""
    launch = analysis.launch
    yield from _faulty_gpus(analysis)
    yield from _overtaken_ranks(launch, waits)
    yield from _matched_operations(analysis, waits, habits)
    waiting = [state for state in waiting if not analysis.graph.targets(state.vertex)]
    # Code outside PyTorch can call NCCL too, so of several ranks only the awaited are blamed.
    alone = [state for state in waiting if not _what_is_unread(state)]
    if len(alone) > 1 and any(map(_uses_nccl, alone)):
        alone = [state for state in alone if state.rank in analysis.awaited]
    if alone:
        yield _fact(launch, alone, "alone")
    elif waiting:
        yield from _odd_count(analysis, waits.streams.histories, ranks_of(waiting))
        unread = [f"not read: {what}" for what in set(map(_what_is_unread, waiting)) if what]
        is_unrecorded = any(history.ends_unread for history in histories_of(waiting[0]))
        fact = _fact(launch, waiting, "unread" if is_unrecorded else "unknown", *sorted(unread))
        fact.culprits, fact.confidence = frozenset(), "low"
        yield fact


def _faulty_gpus(analysis: WaitAnalysis) -> Iterator[Fact]:
    launch, faulty = analysis.launch, []
    for state in launch.states_of(launch.ranks_that_are(*IN_CALL)):
        if state.node.gpus and device_call_of(state):
            gpus = [gpu for gpu in gpus_of(launch, state) if gpu.fault]
            # Old memory errors are no cause where the rank has another rank to wait for.
            is_held_up = gpus and ranks_in(analysis.graph.beyond([state.vertex]))
            if any(map(is_lost, gpus)) or (gpus and not is_held_up):
                faulty.append(state)
    if faulty:
        fact = _fact(launch, faulty, "fault")
        fact.confidence = "medium"
        yield fact


def _overtaken_ranks(launch: Launch, waits: StreamWaits) -> Iterator[Fact]:
    """Yield a fact for each operation that some ranks completed and others did not."""
    by_point: dict[Vertex, list[int]] = defaultdict(list)
    for rank, (queued, _) in sorted(waits.overtaken.items()):
        by_point[waits.point_of(queued)].append(rank)
    for ranks in by_point.values():
        (queued, peers), states = waits.overtaken[ranks[0]], launch.states_of(ranks)
        what = queued_text(states[0], queued)
        text = f"{name_ranks(peers)} completed {what}, and {name_ranks(ranks)} did not"
        fact = _fact(launch, states, "overtaken", text)
        fact.values |= _values_of(states[0], queued)
        # A member that fails halfway through a collective leaves some of the others in it.
        if len(ranks) > 1:
            fact.tied, fact.confidence = [frozenset([rank]) for rank in ranks], "medium"
        sequence, histories = queued.first.sequence, waits.streams.histories
        if sequence and (unknown := histories.attendance(queued.group, sequence).unknown):
            fact.evidence.append(f"not read, and may have failed during it: {name_ranks(unknown)}")
            fact.confidence = "low"
        yield fact


def _matched_operations(
    analysis: WaitAnalysis, waits: StreamWaits, habits: Habits
) -> Iterator[Fact]:
    """Yield a fact for each operation that is the oldest on every rank that it needs."""
    if analysis.working or analysis.graph.deadlocked:
        return
    launch = analysis.launch
    for point, shares in waits.by_point().items():
        wait = analysis.graph.wait_of(point)
        if wait.targets or wait.unread:
            continue
        unfit = _unfit_splits(launch, waits.streams.histories, habits, shares[0])
        parts = {queued.rank: queued.first for queued in shares}
        for call, counterpart in waits.pairings(shares[0]):
            if call.peer is not None and counterpart.call and not counterpart.call.finished:
                parts[call.peer] = counterpart.call
        started = {rank for rank, call in parts.items() if call.started}
        if unfit:
            yield unfit
        elif not started or started == parts.keys():
            yield _unexplained_fact(launch, waits, shares)
        elif late := [queued for queued in shares if queued.rank not in started]:
            yield _unstarted_fact(launch, late, started)


def _unstarted_fact(launch: Launch, late: list[Queued], started: set[int]) -> Fact:
    states = launch.states_of(queued.rank for queued in late)
    what = queued_text(states[0], late[0])
    text = f"issued by all, but begun only on {name_ranks(started)}: {what}"
    fact = _fact(launch, states, "unstarted", text)
    fact.subjects = states + launch.states_of(started)
    fact.values |= _values_of(states[0], late[0])
    return fact


def _unexplained_fact(launch: Launch, waits: StreamWaits, shares: list[Queued]) -> Fact:
    states, first = launch.states_of(queued.rank for queued in shares), shares[0]
    what = queued_text(states[0], first)
    evidence = [f"the oldest unfinished operation of {name_ranks(ranks_of(states))} is {what}"]
    values = _values_of(states[0], first) | {"reason": "none"}
    fact = Fact("delay", states, evidence=evidence, values=values, confidence="low")
    if any(pairing.differs_in_batching for pairing in waits.pairings(first)):
        evidence.append("one side issued its half in a batch, and the other did not")
        fact.advice.append(_BATCH_BOTH_SIDES)
    elif first.first.started:
        evidence.append("every rank that it needs has issued it, and their GPUs have begun it")
    else:
        evidence.append("all have issued it, but a GPU may be stuck in a kernel before it")
        fact.advice.append(_RERUN_WITH_TIMING)
    evidence += gpu_evidence(launch, states)
    return fact


def _unfit_splits(
    launch: Launch, histories: Histories, habits: Habits, queued: Queued
) -> Fact | None:
    """Return a fact for an all-to-all whose sizes do not add up, or break one rank's pattern."""
    totals = histories.totals(queued.group, queued.first)
    if not totals:
        return None
    calls = sorted(histories.calls(queued.group, queued.first.sequence or 0))
    if len({size for _, call in calls for size in (call.elements, call.received)}) == 1:
        return None
    state = launch.ranks[queued.rank]
    evidence = [f"all have issued {queued_text(state, queued)}"]
    evidence += [
        f"rank {rank} sends {call.elements} elements, and expects {call.received}"
        for rank, call in calls[: 2 * MAX_LISTED]
    ]
    values = _values_of(state, queued) | {"differ_in": "splits"}
    states = launch.states_of(rank for rank, _ in calls)
    fact = Fact("collectives", states, evidence=evidence, values=values, confidence="medium")
    habits.blame(fact)
    sent, expected = totals
    if sent != expected:
        values["amounts"] = f"its members send {sent} elements in all, and expect {expected}"
    return fact if fact.culprits or sent != expected else None


def _odd_count(
    analysis: WaitAnalysis, histories: Histories, on_device: frozenset[int]
) -> Iterator[Fact]:
    """Yield a fact if one rank alone has issued another number of collectives than the rest."""
    used: list[Communicator] = []
    odd: dict[int, str] = {}
    for group in histories.groups:
        by_count = defaultdict(set)
        for rank, history in histories.of(group).items():
            by_count[history.issued].add(rank)
        used += [group] if set(by_count) != {0} else []
        if len(by_count) == 1:
            continue
        (count, few), (usual, most) = sorted(by_count.items(), key=lambda side: len(side[1]))[-2:]
        if len(by_count) > 2 or len(few) > 1 or len(most) < 2 or count is None or usual is None:
            return
        odd[min(few)] = (
            f"{ranks_have(few)} issued {count} collectives in {group_text(group)}, "
            f"and {ranks_have(most)} issued {usual}"
        )
    if len(odd) != 1:
        return
    ((rank, text),) = odd.items()
    # One that is ahead may only be waiting for the rest, which are stuck in a group of their own.
    if on_device == {rank} or all(rank in histories.of(group) for group in used):
        states = analysis.launch.states_of(analysis.held)
        evidence = [text, *whereabouts(states), "the calls themselves were not recorded"]
        fact = Fact("collectives", states, frozenset([rank]), evidence, {"differ_in": "number"})
        fact.confidence = "low"  # a long kernel also leaves ranks at different counts
        yield fact


def _fact(launch: Launch, states: list[ProcessState], resource: str, *seen: str) -> Fact:
    evidence = whereabouts(states) or [f"{states[0].name} is {doing_at(states[0].lead)}"]
    evidence = [*seen, *evidence, *gpu_evidence(launch, states[:MAX_LISTED])]
    return Fact(
        "resource", states, ranks_of(states), evidence, {"on": "device", "resource": resource}
    )


def _values_of(state: ProcessState, queued: Queued) -> dict[str, str]:
    return {"call": queued.name, "location": line_of(state, queued.first)}


def _what_is_unread(state: ProcessState) -> str | None:
    """Return which operations the process's GPU may be in that are not known, if any."""
    torch, histories = state.model.torch, histories_of(state)
    if not _uses_nccl(state):
        return None
    on_device = [history for history in histories if history.backend != "gloo"]
    if not on_device or any(h.issued is None or h.ends_unread for h in on_device):
        return "which calls to NCCL are unfinished"
    # A collective that is captured into a graph is counted, but not recorded.
    has_captured = any(
        (history.issued or 0) > max((call.sequence or 0 for call in history.calls), default=0)
        for history in on_device
        if history.is_whole
    )
    return (
        "the collectives in CUDA graphs" if has_captured or (torch and torch.uses_graphs) else None
    )


def _uses_nccl(state: ProcessState) -> bool:
    if histories := histories_of(state):
        return any("ccl" in (history.backend or "ccl") for history in histories)
    library = state.model.library
    return bool(library and "nccl" in library.fabric) or "ccl" in state.lead.site.names
