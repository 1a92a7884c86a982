"""What maintainers ask for first: versions, hardware, settings and the command, node by node."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from hangscope.analysis.job.wording import library_text
from hangscope.hosts import fold_hosts
from hangscope.model.capture import Capture, Node
from hangscope.model.folding import Outline, outlined_nodes, outlines_of
from hangscope.reports.text import first_of, one_line

MAX_VALUES = 6  # of one fact; the rest are counted
MAX_ITEMS = 16  # of one node's interfaces or devices
Facts = dict[str, list[tuple[str, str]]]  # each value, and its hosts unless all nodes agree


def system_facts(capture: Capture) -> Facts:
    return _gathered(capture, [_system(outline) for outline in outlines_of(capture)])


def settings(capture: Capture) -> Facts:
    """Return the environment variables of the ranks, or of all processes if there is no rank."""
    return dict(
        sorted(_gathered(capture, [_settings(node) for node in outlined_nodes(capture)]).items())
    )


def launch_commands(capture: Capture) -> list[str]:
    """Return the command of the outermost launcher, and then those of the programs."""
    launchers: dict[tuple[str, ...], bool] = {}
    programs: dict[tuple[str, ...], None] = {}
    for node in outlined_nodes(capture):
        parents = {process.pid for process in node.processes if process.role == "launcher"}
        pids = {process.pid for process in node.processes}
        has_ranks = any(process.role == "rank" for process in node.processes)
        for process in node.processes:
            is_plain_program = process.role == "other" and process.parent not in pids
            if process.role == "rank" or (is_plain_program and not has_ranks and not parents):
                programs[process.command] = None
            elif process.role == "launcher" and process.parent not in parents:
                is_daemon = process.name.startswith(("hydra_", "orted", "prted"))
                launchers[process.command] = is_daemon
    outermost = [command for command, is_daemon in launchers.items() if not is_daemon]
    commands = [outermost or list(launchers), list(programs)]
    lines = ([one_line(shlex.join(c[:1000]), 1000) for c in kind if c] for kind in commands)
    return [line for kind in lines for line in first_of(kind, 2, " commands")]


def _gathered(capture: Capture, by_node: list[Iterator[tuple[str, str]]]) -> Facts:
    hosts: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for node, facts in zip(outlined_nodes(capture), by_node, strict=True):
        for name, value in dict.fromkeys(facts):
            if value:
                hosts[name][value].append(node.host)
    gathered: Facts = {}
    for name, values in hosts.items():
        commonest = sorted(values.items(), key=lambda item: -len(item[1]))
        rows = gathered[one_line(name, 60)] = [
            (one_line(value, 300), "" if len(on) == len(by_node) else one_line(fold_hosts(on), 80))
            for value, on in commonest[:MAX_VALUES]
        ]
        if len(values) > MAX_VALUES:
            rows.append((f"and {len(values) - MAX_VALUES} more", ""))
    return gathered


def _system(outline: Outline) -> Iterator[tuple[str, str]]:
    node = outline.node
    for library in dict.fromkeys(p.library for p in node.processes if p.role == "rank"):
        if library:
            yield "Library", f"{library_text(library)} ({library.path})"
            yield "Network plug-ins", " ".join(library.fabric)
    for process in node.processes:
        if process.role == "launcher" and process.library:
            yield "Launcher", library_text(process.library)
    if ranks := sum(
        len(equivalents.places)
        for equivalents in outline.equivalents
        if equivalents.model.role == "rank"
    ):
        yield "Ranks per node", str(ranks)
    if machine := node.machine:
        yield "OS", machine.os
        yield "Kernel", f"{machine.kernel} {machine.architecture}".strip()
        yield "CPU", f"{machine.cpu_model or machine.cpu_vendor}, {machine.cpus} CPUs"
        yield "Memory", f"{machine.memory_bytes / (1 << 30):.0f} GiB"
        yield "Fabric devices", ", ".join(first_of(machine.fabric_devices, MAX_ITEMS)) or "none"
        if rest := machine.interfaces[MAX_ITEMS:]:
            yield "Interfaces not listed", str(len(rest))
        for interface in machine.interfaces[:MAX_ITEMS]:
            state = f"mtu {interface.mtu}" if interface.up else "down"
            yield f"Interface {interface.name}", " ".join((*interface.addresses, state))
    for at in {process.limits for process in node.processes if process.role == "rank"}:
        if at is not None:
            yield "Limits", " ".join(f"{name}={value}" for name, value in node.limits[at].items())


def _settings(node: Node) -> Iterator[tuple[str, str]]:
    ranks = [process for process in node.processes if process.role == "rank"]
    for at in dict.fromkeys(process.environment for process in ranks or node.processes):
        if at is not None:
            yield from node.environments[at].items()
