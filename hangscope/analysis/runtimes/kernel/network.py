"""Connections and nodes that do not answer, and addresses that lead to the wrong node."""

import ipaddress
import re
from collections.abc import Callable, Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.job.wording import MAX_LISTED, listed, size_text
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.hosts import fold_hosts
from hangscope.model.capture import Process, Socket

MAX_ENDS = 64  # whose far hosts are looked up
USUAL_MTU = 1500
Ends = list[tuple[ProcessState, Socket]]
_FAILED_CONNECT = re.compile(r"connect\(\) to (\S+):\d+ failed")


def network_facts(analysis: WaitAnalysis) -> Iterator[Fact]:
    launch = analysis.launch
    if launch.ranks and not analysis.held:
        return
    connecting = _still_ends(analysis, lambda tcp: tcp.state == "SYN_SENT")
    unanswered = _still_ends(
        analysis, lambda tcp: tcp.state == "ESTABLISHED" and tcp.unsent and tcp.retransmits
    )
    if ends := _that_matter(analysis, connecting):
        yield _fact(launch, "connecting", ends, "has been connecting (SYN-SENT) to")
    if ends := _that_matter(analysis, unanswered):
        fact = _fact(launch, "unresponsive", ends, "retransmits queued data to")
        yield _as_lost_large_packets(launch, ends, fact) or fact
    elif launch.capture.silent_hosts and not analysis.cores and launch.unseen & analysis.awaited:
        yield _silent_hosts_fact(launch.capture.silent_hosts)
    if not analysis.working:
        yield from _duplicate_addresses(analysis, connecting)


def _still_ends(analysis: WaitAnalysis, is_wanted: Callable[[Socket], object]) -> Ends:
    """`is_wanted` must not depend on the addresses, in which equivalent ranks differ."""

    def sockets_of(process: Process) -> list[Socket]:
        sockets = (file.tcp for file in process.files if file.tcp and not file.tcp.moved)
        return [tcp for tcp in sockets if (tcp.lasting or not analysis.watched) and is_wanted(tcp)]

    owners = analysis.launch.processes_where(lambda state: sockets_of(state.model))
    return [(state, tcp) for state in owners for tcp in sockets_of(state.process)]


def _that_matter(analysis: WaitAnalysis, ends: Ends) -> Ends:
    """A helper thread that cannot reach the internet explains no deadlock or straggler."""
    launch = analysis.launch
    among_nodes = [(state, tcp) for state, tcp in ends if launch.hosts_with_address(tcp.remote)]
    is_explained = (analysis.cores or analysis.working) and not launch.unseen
    return among_nodes or ([] if is_explained else ends)


def _fact(launch: Launch, problem: str, ends: Ends, verb: str) -> Fact:
    evidence, peers = [], []
    for state, tcp in ends[:MAX_ENDS]:
        owners = launch.hosts_with_address(tcp.remote)
        peers += owners
        on = f" ({fold_hosts(owners)})" if owners else ""
        evidence.append(f"{state.name} on {state.node.host} {verb} {tcp.remote}{on}")
    values = {"problem": problem, "peers": fold_hosts(peers) or ends[0][1].remote}
    subjects = [state for state, _ in ends]
    hosts = [*peers, *(state.node.host for state in subjects)]
    return Fact("network", subjects, frozenset(), evidence[:MAX_LISTED], values, hosts)


def _as_lost_large_packets(launch: Launch, ends: Ends, fact: Fact) -> Fact | None:
    """Return the fact as a fault of the MTU, if each peer is alive and only large data is stuck."""
    peers = [launch.peer_of(state, tcp) for state, tcp in ends[:MAX_ENDS]]
    if not all(peers) or not all(
        tcp.only_small_passed and tcp.unsent > USUAL_MTU for _, tcp in ends
    ):
        return None
    (state, tcp), peer = ends[0], peers[0]
    assert peer
    fact.values |= {"problem": "mtu", "peers": fold_hosts([state.node.host, peer.node.host])}
    fact.evidence.append(
        f"{peer.name} is alive, and has acknowledged small segments; "
        f"{size_text(tcp.unsent)} are stuck"
    )
    mtus = [_mtu_of(state, tcp.local), _mtu_of(peer, tcp.remote)]
    are_unlike = all(mtus) and mtus[0] != mtus[1]
    if are_unlike:
        fact.evidence.append(
            f"the MTU is {mtus[0]} on {state.node.host}, {mtus[1]} on {peer.node.host}"
        )
    fact.confidence = "high" if are_unlike else "medium"
    return fact


def _mtu_of(state: ProcessState, endpoint: str) -> int | None:
    interfaces = state.node.machine.interfaces if state.node.machine else ()
    prefix = f"{_address(endpoint)}/"
    return next((i.mtu for i in interfaces if any(a.startswith(prefix) for a in i.addresses)), None)


def _silent_hosts_fact(hosts: list[str]) -> Fact:
    names = fold_hosts(hosts)
    evidence = [f"{names} did not answer us either, and ranks wait for those that ran there"]
    values = {"problem": "unresponsive", "peers": names}
    return Fact("network", evidence=evidence, values=values, hosts=hosts, confidence="medium")


def _duplicate_addresses(analysis: WaitAnalysis, connecting: Ends) -> Iterator[Fact]:
    """Most clusters with Docker have one, harmlessly. `use` says what shows that ranks use it."""
    launch = analysis.launch
    shared = {
        address: hosts
        for address, hosts in launch.hosts_by_address.items()
        if len(set(hosts)) > 1 and _is_routable(address)
    }
    if not shared:
        return

    def using_one(ends: Ends) -> Ends:
        return [
            (s, tcp) for s, tcp in ends if s.rank is not None and _address(tcp.remote) in shared
        ]

    # A deadlock that the calls explain needs no network to explain it.
    if analysis.cores and not using_one(connecting):
        return
    users = using_one(_still_ends(analysis, lambda _: True))
    refused = (_FAILED_CONNECT.search(line.text) for line in launch.lines)
    logged = [found[1] for found in refused if found and found[1] in shared]
    address = _address(users[0][1].remote) if users else min(logged or shared)
    interfaces = listed(
        interface.name
        for node in launch.nodes
        for interface in (node.machine.interfaces if node.machine else ())
        if any(own.partition("/")[0] == address for own in interface.addresses)
    )
    hosts = fold_hosts(shared[address])
    evidence = [f"{hosts} each have {address}, on {interfaces}"]
    evidence += [
        f"{s.name} on {s.node.host} has a connection to {tcp.remote}" for s, tcp in users[:2]
    ]
    values = {"problem": "duplicate-address", "peers": hosts, "address": address}
    values |= {
        "interface": interfaces,
        "use": "connection" if users else "log" if logged else "none",
    }
    subjects = launch.states_of(analysis.held)
    yield Fact("network", subjects, frozenset(), evidence, values, shared[address])


def _address(endpoint: str) -> str:
    return endpoint.rpartition(":")[0]


def _is_routable(address: str) -> bool:
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return False
    return not parsed.is_loopback and not parsed.is_link_local
