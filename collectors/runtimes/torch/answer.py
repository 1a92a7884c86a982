"""Asking a process for its rank, its groups, their histories, and what its threads wait for."""

from pathlib import Path

from msgspec import Struct

from hangscope.model.capture import Rank
from hangscope.model.flight_recorder import Dump, Group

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

    def record(self) -> Group:
        members = range(*self.spaced) if self.spaced else self.members
        return Group(self.name, self.description, members, self.backend)


class _Distributed(Struct):
    port: str
    rank: Rank
    world_size: Rank
    groups: list[_Group] = []


def device_queries(space: AddressSpace) -> list[int]:
    """The functions through which a recorder's dump would reach for a GPU."""
    names = ("cudaEventQuery", "hipEventQuery")
    return [at for name in names for at in addresses(space, name, _DEVICE_LIBRARIES)]


def ask_torch(interpreter: Interpreter, threads: Threads) -> TorchAnswer | None:
    """Its rank and its groups. None for a process that is no rank. Raises EmulationError."""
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
    return TorchAnswer(told.rank, told.world_size, told.port, groups, waits, {})


def ask_calls(interpreter: Interpreter, threads: Threads, answer: TorchAnswer) -> None:
    """Adds the group and root that each thread's frames name. Raises EmulationError."""
    for ident, (name, root) in interpreter.ask("calls", dict[int, tuple[str, int | None]]).items():
        members = answer.groups[name].members or ()
        if tid := threads.tids.get(ident):
            world_root = members[root] if root is not None and 0 <= root < len(members) else None
            answer.waits[tid] = answer.waits.get(tid, TorchWait(name))._replace(root=world_root)


def ask_recorders(interpreter: Interpreter, answer: TorchAnswer) -> dict[str, Dump]:
    """By backend, those that this PyTorch has and its groups may use. Raises EmulationError."""
    used = " ".join(group.backend or "" for group in answer.groups.values())
    backends = [name for name in ("gloo", "nccl") if name in used]
    dumps = {name: read_recorder(interpreter, f"{name}_recorder") for name in backends}
    return {name: dump for name, dump in dumps.items() if dump}
