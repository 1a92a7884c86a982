"""The facts that a signature may name, and the values that each offers to its text."""

from typing import NamedTuple


class FactKind(NamedTuple):
    meaning: str
    values: tuple[str, ...] = ()


COMMON_VALUES = {
    "culprits": "`rank 0` or `ranks 1,3`",
    "is": "`is` or `are`, to agree with the culprits",
    "s": "`s` or nothing, for a verb after the culprits",
    "call": "the call that the first culprit is in",
    "location": "its source line",
    "hosts": "the hosts concerned",
    "library": "the MPI library and its version",
    "line": "the log line that matched",
}

FACT_KINDS = {
    "waiting": FactKind("A group of ranks stayed in one place for the whole window"),
    "log": FactKind("No rank is left, so the log is all there is"),
    "no-ranks": FactKind("Launchers exist and their ranks do not", ("launchers",)),
    "in-startup": FactKind("Ranks stayed in `MPI_Init`", ("ranks",)),
    "in-rendezvous": FactKind("Ranks stayed in torch's `init_process_group`", ("absent",)),
    "rank-gone": FactKind("Ranks wait for one that no longer exists"),
    "stopped": FactKind("A rank or launcher is stopped", ("who", "pids")),
    "in-signal-handler": FactKind("A rank is held in a signal handler", ("interrupted",)),
    "error-exit": FactKind("A rank reached `MPI_Finalize` by way of an error", ("error",)),
    "uninterruptible": FactKind("A lasting D state", ("waiters", "resource")),
    "reading-stdin": FactKind("A wait for input", ("waiters",)),
    "pipe-full": FactKind("A write to a pipe that is not drained", ("waiters", "readers")),
    "file-lock": FactKind("A wait for a file lock", ("waiters", "lock", "holder")),
    "thread-cycle": FactKind("Threads of a rank wait for each other", ("through", "threads")),
    "child-stuck": FactKind("A rank waits for a child that is not working"),
    "connecting": FactKind("A lasting SYN-SENT", ("peers",)),
    "unresponsive": FactKind("A connection or a node does not answer", ("peers",)),
    "deadlock": FactKind("The core of any deadlock whose ranks are in different calls"),
    "coarray-deadlock": FactKind("A deadlock inside a coarray runtime"),
    "window-wait": FactKind("A deadlock with a one-sided call in it", ("waiters", "holder")),
    "poller": FactKind("A rank polls for what cannot come while it polls"),
    "tag-mismatch": FactKind(
        "A send and a receive face each other with different tags",
        ("receiver", "awaited_tag", "sender", "sent_tag", "other_location"),
    ),
    "message-cycle": FactKind("A cycle whose `calls` are recv, send or wait", ("calls", "size")),
    "peer-in-collective": FactKind(
        "The peer of a message is in a collective", ("waiters", "peers", "other_call")
    ),
    "root-alone": FactKind("The root alone is in a gather or reduce"),
    "communicators-differ": FactKind("One collective, on different communicators"),
    "collectives-differ": FactKind("Different collectives, roots or sizes", ("calls",)),
    "collective-skipped": FactKind("A collective against `MPI_Finalize`", ("leavers",)),
    "straggler": FactKind("Ranks wait for one that is outside MPI", ("waiters", "doing")),
    "unlike": FactKind("Waiting ranks differ in their set-up", ("difference", "differences")),
    "all-matched": FactKind("Every call has its partner, and nothing moves"),
    "oversubscribed": FactKind("More spinning ranks than CPUs", ("what",)),
    "exhausted": FactKind("A resource is at its limit", ("what",)),
    "singletons": FactKind("Each process has a world of size 1"),
    "stdin-lost": FactKind("Fd 0 is closed, or is something that no one would read"),
}
