"""The facts that a signature may name, and the values that each offers to its conditions and
its text. docs/writing-a-signature.md says what they mean."""

COMMON_VALUES: tuple[str, ...] = (
    "culprits",
    "is",
    "s",
    "call",
    "location",
    "hosts",
    "library",
    "line",
)
# What the program's source and libraries add to a deadlock.
COMMON_VALUES += ("via", "loop", "loop_location", "loop_call")
FACT_KINDS: dict[str, tuple[str, ...]] = {
    "waiting": (),
    "log": (),
    "deadlock": (),
    "collectives": ("differ_in", "alone", "calls", "leavers", "waiters", "amounts", "request"),
    "messages": (
        "pattern",
        "calls",
        "size",
        "waiters",
        "peers",
        "other_call",
        "receiver",
        "awaited_tag",
        "sender",
        "sent_tag",
        "other_location",
        "holder",
        "lock_seen",
        "message",
        "request",
    ),
    "threads": ("through", "threads"),
    "resource": (
        "on",
        "waiters",
        "resource",
        "readers",
        "lock",
        "holder",
        "children",
        "child_state",
        "forked",
        "error",
    ),
    "process": ("state", "who", "pids", "interrupted", "error", "traced"),
    "startup": ("stage", "launchers", "ranks", "absent"),
    "network": ("problem", "peers", "address", "interface", "use"),
    "delay": ("reason", "waiters", "doing", "difference", "differences", "variable"),
    "setup": ("problem", "what"),
}

# The names of earlier releases. Each stands for a fact, with a pattern for one of its values.
RELEASED_FACTS: dict[str, tuple[str, str, str]] = {
    "no-ranks": ("startup", "stage", "launch"),
    "in-startup": ("startup", "stage", "library"),
    "in-rendezvous": ("startup", "stage", "rendezvous"),
    "rank-gone": ("process", "state", "gone"),
    "stopped": ("process", "state", "stopped"),
    "in-signal-handler": ("process", "state", "in-handler|dumping-core"),
    "error-exit": ("process", "state", "failed"),
    "uninterruptible": ("resource", "on", "disk"),
    "reading-stdin": ("resource", "on", "stdin"),
    "pipe-full": ("resource", "on", "pipe"),
    "file-lock": ("resource", "on", "file-lock"),
    "child-stuck": ("resource", "on", "child"),
    "thread-cycle": ("threads", "through", ".*"),
    "connecting": ("network", "problem", "connecting"),
    "unresponsive": ("network", "problem", "unresponsive"),
    "window-wait": ("messages", "pattern", "window"),
    "poller": ("messages", "pattern", "poll"),
    "tag-mismatch": ("messages", "pattern", "tags"),
    "message-cycle": ("messages", "pattern", "cycle"),
    "peer-in-collective": ("messages", "pattern", "unanswered"),
    "root-alone": ("collectives", "alone", "root"),
    "coarray-deadlock": ("collectives", "differ_in", "sync"),
    "communicators-differ": ("collectives", "differ_in", "communicator"),
    "collectives-differ": ("collectives", "differ_in", "call|root|size|arguments|circle"),
    "collective-skipped": ("collectives", "differ_in", "shutdown|absence"),
    "straggler": ("delay", "reason", "late-rank"),
    "unlike": ("delay", "reason", "differences"),
    "all-matched": ("delay", "reason", "none"),
    "oversubscribed": ("setup", "problem", "cpus"),
    "exhausted": ("setup", "problem", "limit"),
    "singletons": ("setup", "problem", "singletons"),
    "stdin-lost": ("setup", "problem", "stdin"),
}


def general_fact(name: str) -> str:
    return RELEASED_FACTS[name][0] if name in RELEASED_FACTS else name
