"""Finds a wait for a GPU in a stack, so that progress is judged by the code that called it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hangscope.model.capture import Stack
from hangscope.model.frames.device_calls import device_call

from ...worker_results import CallReading
from ..interface import CallBoundary, ThreadInCall

if TYPE_CHECKING:  # drgn belongs in the worker alone
    from ...stacks.unwind import RawFrame
    from ...target.address_space import AddressSpace


class DeviceReader:
    """See CallReader. These calls have no arguments that tell what is awaited."""

    def find_call(
        self, space: AddressSpace, frames: list[RawFrame], named: list[Stack]
    ) -> CallBoundary | None:
        found = device_call([names[-1] for names in named])
        if not found:
            return None
        caller = user = found[1] + 1
        # A sleeping thread's stack can lack one of the binding's frames, which is no movement.
        while user < len(named) - 1 and (named[user][-1].function or "").startswith("pybind11::"):
            user += 1
        return CallBoundary(found[0], caller, user)

    def read_calls(
        self, space: AddressSpace, threads: dict[int, ThreadInCall], ranks: Sequence[int]
    ) -> dict[int, CallReading]:
        return {}

    def polled_in_loop(self, space: AddressSpace, frames: list[RawFrame]) -> str | None:
        return None
