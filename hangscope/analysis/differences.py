"""How ranks and their nodes differ, in ways that could matter, the likeliest first."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from hangscope.analysis.activity import Member
from hangscope.analysis.wording import library_text, listed, name_ranks
from hangscope.analysis.world import World
from hangscope.model.capture import Machine

# Settings on which all ranks must agree. Pinning, devices and logging rightly differ.
_MUST_AGREE = re.compile(
    r"FI_PROVIDER|I_MPI_(OFI_PROVIDER|FABRICS|ADJUST_\w+|TUNING\w*|PLATFORM|COLL_\w+|SHM)"
    r"|OMPI_MCA_(pml|btl|mtl|osc|coll\w*)|UCX_TLS|MPIR_CVAR_\w*(ALGORITHM|NETMOD|MSG_SIZE)\w*"
    r"|MV2_\w*(TUNING|THRESHOLD)|NCCL_(ALGO|PROTO|NET|IB_DISABLE)"
)


class Difference(NamedTuple):
    what: str
    sides: dict[str, frozenset[int]]  # each value, and the ranks that have it
    decisive: bool  # enough to hang a job by itself

    def text(self) -> str:
        smallest_first = sorted(self.sides.items(), key=lambda side: len(side[1]))
        return f"{self.what}: " + listed(
            (f"{v} on {name_ranks(r)}" for v, r in smallest_first), "; "
        )


def differences(world: World) -> list[Difference]:
    # Ranks of one node that share their settings and library are compared as one.
    alike: dict[Hashable, list[Member]] = defaultdict(list)
    for member in world.ranks.values():
        alike[member.node.host, member.process.environment, member.process.library].append(member)
    groups = list(alike.values())

    def compare(
        what: str, read: Callable[[Member], str | None], decisive: bool
    ) -> list[Difference]:
        sides: dict[str, list[int]] = defaultdict(list)
        for group in groups:
            if (value := read(group[0])) is not None:
                sides[value] += [member.rank or 0 for member in group]
        frozen = {value: frozenset(ranks) for value, ranks in sides.items()}
        return [Difference(what, frozen, decisive)] if len(sides) > 1 else []

    def setting(name: str) -> Callable[[Member], str | None]:
        return lambda m: (
            None if m.process.environment is None else m.environment().get(name, "unset")
        )

    def machine(read: Callable[[Machine], str]) -> Callable[[Member], str | None]:
        return lambda member: read(member.node.machine) if member.node.machine else None

    names = sorted({name for group in groups for name in group[0].environment()})
    found = compare("MPI library", _library, True)
    for name in filter(_MUST_AGREE.fullmatch, names):
        found += compare(name, setting(name), True)
    found += compare("network plug-ins", _plug_ins, False)
    found += compare("LD_PRELOAD", setting("LD_PRELOAD"), False)
    found += compare("fabric devices", machine(lambda m: listed(m.fabric_devices) or "none"), False)
    found += compare("CPU vendor", machine(lambda m: m.cpu_vendor), False)
    found += compare("CPU model", machine(lambda m: m.cpu_model), False)
    found += compare("OS", machine(lambda m: m.os), False)
    return found + compare("kernel", machine(lambda m: m.kernel), False)


def _library(member: Member) -> str | None:
    return library_text(member.process.library) or None


def _plug_ins(member: Member) -> str | None:
    library = member.process.library
    return " ".join(library.fabric) or "none" if library else None
