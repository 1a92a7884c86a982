"""Sets of host names, folded as node[1-4]."""

import re
import socket
from collections.abc import Iterable

from hangscope.errors import HangscopeError

MAX_HOSTS = 100_000
# Nothing that ssh could take for an option, or a shell for syntax.
_HOST = re.compile(r"\w[\w.:-]{0,252}", re.ASCII)
_NODESET = re.compile(r"[\w.:,\[\]/-]+", re.ASCII)
_HUGE_RANGE = re.compile(r"\[[^\]]*\d{7}")


def fold_hosts(hosts: Iterable[str]) -> str:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    names = sorted(set(hosts) - {""})
    if len(names) > 1 and all(_HOST.fullmatch(name) for name in names):
        try:
            return str(NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP))
        except NodeSetException:
            pass
    return ",".join(names)


def unfold_hosts(text: str) -> list[str]:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    remedy = f"Give up to {MAX_HOSTS} hosts, such as node[1-4,7] or alpha,beta."
    error = HangscopeError(f"{text[:200]!r} is not a set of hosts.", remedy)
    if not _NODESET.fullmatch(text) or _HUGE_RANGE.search(text):
        raise error
    try:
        nodes = NodeSet(text, resolver=RESOLVER_NOGROUP)
    except NodeSetException:
        raise error from None
    if not 0 < len(nodes) <= MAX_HOSTS or not all(_HOST.fullmatch(name) for name in nodes):
        raise error
    return list(nodes)


def this_host() -> str:
    return socket.gethostname().partition(".")[0]


def is_this_host(host: str) -> bool:
    return host in (socket.gethostname(), this_host(), "localhost")
