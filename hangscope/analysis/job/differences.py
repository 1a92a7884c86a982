"""How ranks and their nodes differ, in ways that could matter, the likeliest first."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from itertools import chain
from typing import NamedTuple

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState, ranks_of
from hangscope.analysis.job.wording import library_text, listed, name_ranks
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


def differences(launch: Launch) -> list[Difference]:
    """What is not the same for all the ranks that it was read of."""
    # Ranks of one node that share their settings and library are compared as one.
    alike: dict[Hashable, list[ProcessState]] = defaultdict(list)
    for equivalents in launch.equivalents:
        alike[
            equivalents[0].node.host, equivalents[0].model.environment, equivalents[0].model.library
        ] += equivalents
    groups = list(alike.values())

    def compare(
        what: str, read: Callable[[ProcessState], str | None], decisive: bool
    ) -> list[Difference]:
        sides: dict[str, list[list[ProcessState]]] = defaultdict(list)
        for group in groups:
            if (value := read(group[0])) is not None:
                sides[value].append(group)
        if len(sides) < 2:
            return []
        ranks = {value: ranks_of(chain.from_iterable(side)) for value, side in sides.items()}
        return [Difference(what, ranks, decisive)]

    def setting(name: str) -> Callable[[ProcessState], str | None]:
        def read(state: ProcessState) -> str | None:
            is_read = state.model.environment is not None
            return state.environment().get(name, "unset") if is_read else None

        return read

    def machine(read: Callable[[Machine], str]) -> Callable[[ProcessState], str | None]:
        return lambda state: read(state.node.machine) if state.node.machine else None

    names = sorted({name for group in groups for name in group[0].environment()})
    found = compare("MPI library", _version, True) or compare("MPI library", _vendor, True)
    for name in filter(_MUST_AGREE.fullmatch, names):
        found += compare(name, setting(name), True)
    found += compare("network plug-ins", _plug_ins, False)
    found += compare("LD_PRELOAD", setting("LD_PRELOAD"), False)
    found += compare("fabric devices", machine(lambda m: listed(m.fabric_devices) or "none"), False)
    found += compare("CPU vendor", machine(lambda m: m.cpu_vendor), False)
    found += compare("CPU model", machine(lambda m: m.cpu_model), False)
    found += compare("OS", machine(lambda m: m.os), False)
    return found + compare("kernel", machine(lambda m: m.kernel), False)


def _vendor(state: ProcessState) -> str | None:
    library = state.model.library
    return library.vendor if library and library.vendor != "MPI" else None


def _version(state: ProcessState) -> str | None:
    library = state.model.library
    return library_text(library) if library and library.version else None


def _plug_ins(state: ProcessState) -> str | None:
    library = state.model.library
    return " ".join(library.fabric) or "none" if library else None
