"""Asking a process for its rank, its groups, their histories, and what its threads wait for."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from hangscope.model.capture import Rank
from hangscope.model.flight_recorder import Group

from ...target.address_space import AddressSpace
from ..answers import TorchAnswer, TorchWait
from ..python.answer import Threads
from ..python.interpreter import Interpreter, addresses
from ..python.memory import Memory
from .gloo import WRAPPED_OBJECT, Gloo
from .recorder import read_recorder

QUESTION = Path(__file__).with_name("question.py")
_DEVICE_LIBRARIES = ("libcudart", "libamdhip64")


class _Group(Struct):
    name: str
    description: str
    backend: str
    gloo: int | None  # the address of its backend's Python object
    members: list[Rank] = []
    spaced: tuple[int, int, int] | None = None  # the members as a range
    issued: int | None = None

    def record(self) -> Group:
        members = range(*self.spaced) if self.spaced else self.members
        return Group(self.name, self.description, members, self.backend, self.issued)


class _Distributed(Struct):
    port: str
    rank: Rank
    world_size: Rank
    groups: list[_Group] = []
    uses_graphs: bool = False


class _Call(Struct):
    """The arguments of a call. Its ranks are places in the group."""

    group: str
    root: int | None = None
    kind: Literal["send", "recv"] | None = None
    peer: int | None = None


def device_queries(space: AddressSpace) -> list[int]:
    """Return the functions through which a recorder's dump would reach for a GPU."""
    names = ("cudaEventQuery", "hipEventQuery")
    return [at for name in names for at in addresses(space, name, _DEVICE_LIBRARIES)]


def ask_torch(interpreter: Interpreter, threads: Threads) -> TorchAnswer | None:
    """Return a process's rank and groups, or None if it is no rank. Raises EmulationError."""
    interpreter.load(QUESTION)
    told: _Distributed | None = interpreter.ask("distributed", _Distributed | None)  # type: ignore[arg-type]
    if not told:
        return None
    groups = {group.name: group.record() for group in told.groups}
    wrappers = {group.gloo: groups[group.name] for group in told.groups if group.gloo}
    backends = {interpreter.emulator.word(at + WRAPPED_OBJECT): g for at, g in wrappers.items()}
    gloo = Gloo(Memory(interpreter.space), backends)
    found = ((tid, gloo.wait_on(futex)) for tid, futex in threads.futexes().items())
    waits = {tid: wait for tid, wait in found if wait}
    return TorchAnswer(
        told.rank, told.world_size, told.port, groups, waits, {}, told.uses_graphs, []
    )


def ask_calls(interpreter: Interpreter, threads: Threads, answer: TorchAnswer) -> None:
    """Add the group, root and peer that each thread's frames name. Raises EmulationError."""
    for ident, call in interpreter.ask("calls", dict[int, _Call]).items():
        group, tid = answer.groups[call.group], threads.tids.get(ident)
        if not tid:
            continue
        wait = answer.waits.get(tid, TorchWait(call.group))
        wait = wait._replace(root=_world_rank(group, call.root))
        if call.kind and not wait.is_gloo and "nccl" in (group.backend or ""):
            peer = _world_rank(group, call.peer)
            wait = wait._replace(is_message=True, kind=call.kind, peer=peer)
        answer.waits[tid] = wait


def _world_rank(group: Group, place: int | None) -> int | None:
    members = group.members or ()
    return members[place] if place is not None and 0 <= place < len(members) else None


def ask_recorders(interpreter: Interpreter, answer: TorchAnswer) -> None:
    """Add the dump of each recorder that the groups may use. Raises EmulationError."""
    used = " ".join(group.backend or "" for group in answer.groups.values())
    for backend in ("gloo", "nccl"):
        if backend in used and (read := read_recorder(interpreter, backend)):
            answer.dumps[backend] = read.dump
            answer.end_marks.extend(read.end_marks if backend == "nccl" else ())
