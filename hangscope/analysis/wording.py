"""Phrases that evidence and reports share."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from hangscope.analysis.activity import Member, Strand
from hangscope.analysis.kernel_waits import awaited_files
from hangscope.analysis.sites import place
from hangscope.analysis.world import World
from hangscope.model.capture import File, Gap, Library, Operation, Syscall
from hangscope.model.ranksets import fold, shortened

MAX_SET_LENGTH = 36
MAX_LISTED = 4


class Whereabouts(str):
    """Evidence that only says where ranks are, as the table of groups does."""


def short_set(ranks: Collection[int]) -> str:
    return shortened(fold(ranks), len(ranks), MAX_SET_LENGTH)


def name_ranks(ranks: Collection[int]) -> str:
    return f"rank{'s' * (len(ranks) != 1)} {short_set(ranks)}"


def ranks_are(ranks: Collection[int]) -> str:
    return f"{name_ranks(ranks)} {'is' if len(ranks) == 1 else 'are'}"


def listed(items: Iterable[str], separator: str = ", ", most: int = MAX_LISTED) -> str:
    distinct = list(dict.fromkeys(items))
    more = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return separator.join(distinct[:most]) + more


def at(strand: Strand) -> str:
    return f" at {place(strand.site.location)}" if strand.site.location else ""


def doing_at(strand: Strand) -> str:
    """`in MPI_Recv at halo.c:41`, or `computing at halo.c:50`."""
    state = strand.doing if strand.doing == strand.status else f"in {strand.doing}"
    return state + at(strand)


def whereabouts(members: Iterable[Member]) -> list[str]:
    """One line for each place, the smallest group first."""
    places = defaultdict(list)
    for member in members:
        if member.rank is not None:
            places[member.lead.doing, member.lead.site.location].append(member)
    groups = sorted(places.values(), key=len)[: 2 * MAX_LISTED]
    return [
        Whereabouts(f"{ranks_are([m.rank or 0 for m in group])} {doing_at(group[0].lead)}")
        for group in groups
    ]


def size_text(size: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= scale:
            return f"{size / scale:.4g} {unit}"
    return f"{size} bytes"


def operation_text(operation: Operation, peer: str | None = None) -> str:
    """`tag 7 from rank 2`, or `rank 2 to receive tag 7 (1 MiB)`."""
    if peer is None:
        known: dict[object, str] = {None: "an unknown rank", "any": "any rank"}
        peer = known.get(operation.peer) or f"rank {operation.peer}"
    tag = "a message" if operation.tag in (None, "any") else f"tag {operation.tag}"
    if operation.kind == "send":
        size = "" if operation.size is None else f" ({size_text(operation.size)})"
        return f"{peer} to receive {tag}{size}"
    return f"{tag} from {peer}" if operation.kind else "a request that could not be read"


def syscall_text(world: World, member: Member, strand: Strand) -> str:
    """`epoll_wait for fd 9 (TCP to rank 1)`."""
    seen = [*filter(None, [strand.syscall]), *strand.thread.other_syscalls]
    seen = [syscall for syscall in seen if syscall.fds] or seen[:1]
    seen.sort(key=lambda syscall: syscall.name)
    return ", and ".join(_one_syscall(world, member, syscall) for syscall in seen[:2])


def epoll_text(world: World, member: Member) -> str:
    """What the process's epoll sets watch, for a thread that was not caught waiting on one."""
    sets = tuple(file.fd for file in member.process.files if file.watches)
    return _one_syscall(world, member, Syscall("epoll_wait", sets)) if sets else ""


def _one_syscall(world: World, member: Member, syscall: Syscall) -> str:
    files = awaited_files(member, syscall)
    files.sort(key=lambda file: not file.tcp or file.tcp.state == "LISTEN")
    waited = listed((f"fd {file.fd} ({_file_text(world, member, file)})" for file in files), most=2)
    return f"{syscall.name} for {waited}" if waited else syscall.name


def _file_text(world: World, member: Member, file: File) -> str:
    if file.kind == "epoll":
        return "an empty epoll set"
    if not file.tcp:
        return file.target if file.target.startswith("/") else file.kind
    if file.tcp.state == "LISTEN":
        return f"listening on {file.tcp.local}"
    peer = world.peer_of(member, file.tcp)
    return f"TCP {file.tcp.state} to {peer.name if peer else file.tcp.remote}"


def gap_text(gap: Gap) -> str:
    return f"{gap.hosts}: {gap.what}" if gap.hosts else gap.what


def library_text(library: Library | None) -> str:
    return f"{library.vendor} {library.version or ''}".strip() if library else ""
