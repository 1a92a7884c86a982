"""The part of data flow analysis that is the same on every CPU."""

import heapq
import time
from collections.abc import Container, Hashable

from .analysis import ENTRY_SP, AnalysisError, Argument, Exit, State, Value

MAX_STEPS = 400_000


class Paths:
    """Follows a function's straight runs until what holds at the start of each is settled.

    With `state_at`, a subclass is an analysis.FunctionFlow."""

    def __init__(self, entry: int, state: State, deadline: float) -> None:
        """Analyse a function.

        Raise AnalysisError past the budget, or if a path cannot be followed."""
        self._entry = entry
        self._states = {entry: state}
        self._run_start: dict[int, int] = {}  # for each instruction, where its straight run begins
        self._call_before: dict[int, int] = {}
        self._bounds: dict[int, int] = {}  # the last index of the jump table that a run leads to
        self._pending = [entry]
        self._steps = 0
        self.exits: dict[int, Exit] = {}
        while self._pending:
            if self._steps > MAX_STEPS or time.monotonic() > deadline:
                raise AnalysisError("the function is too large")
            self._run(heapq.heappop(self._pending))

    def reaches(self, pc: int, exact: bool) -> bool:
        return pc in (self._run_start if exact else self._call_before)

    def _run(self, start: int) -> None:
        raise NotImplementedError

    def _merge(self, address: int, state: State) -> None:
        known = self._states.get(address)
        if known is None:
            self._states[address] = dict(state)
            if address in self._run_start:  # a run that passed through here must now merge in
                self._queue(self._run_start[address])
        else:
            common = {place: value for place, value in known.items() if state.get(place) == value}
            # The same value, copied at two widths on two paths, is still good at the narrower.
            for place in known.keys() - common.keys():
                if (theirs := state.get(place)) and theirs[:2] == known[place][:2]:
                    common[place] = min(theirs, known[place], key=lambda value: value.width)
            if common == known:
                return
            self._states[address] = common
        self._queue(address)

    def _queue(self, address: int) -> None:
        if address not in self._pending:
            heapq.heappush(self._pending, address)


def overwrite(state: State, address: Value | None, size: int, may_alias: bool) -> None:
    """Forget the memory that a store changes, and with `may_alias` all at other unknowns."""
    for place, held in list(state.items()):
        if isinstance(place, str):
            continue
        if address and place[0] == address.base:
            if address.offset - held.width < place[1] < address.offset + size:
                del state[place]
        elif may_alias:
            del state[place]


def forget_at_call(
    state: State,
    arguments: tuple[str, ...],
    clobbered: Container[str],
    stack: Hashable,
    trusts_spills: bool,
) -> None:
    """Forget what a callee may change. `stack` is the unknown that the stack pointer rests on."""
    lent = {state[name][:2] for name in arguments if name in state}
    for place, held in list(state.items()):
        if isinstance(place, str):
            keeps = place not in clobbered
        else:
            is_spill = isinstance(held.base, Argument) or place[0] in (ENTRY_SP, stack)
            keeps = trusts_spills and is_spill and place not in lent
        if not keeps:
            del state[place]
