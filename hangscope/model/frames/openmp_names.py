"""The OpenMP runtimes' files, and the functions of theirs in which a thread waits for others."""

import os
import re
from functools import cache

BARRIER, JOIN, CRITICAL, LOCK = "omp.barrier", "omp.join", "omp.critical", "omp.lock"
ORDERED, TASKWAIT = "omp.ordered", "omp.taskwait"

_LIBRARY = re.compile(r"lib(gomp|iomp5|omp)[.-]")
# LLVM's and Intel's runtimes also offer GNU's functions, under a second name.
_WAITS = {
    BARRIER: r"GOMP_(barrier|(loop|sections)_end)(_cancel)?|GOMP_single_copy_(start|end)"
    r"|__kmpc_((cancel_)?barrier|copyprivate|(end_)?reduce)",
    JOIN: r"GOMP_parallel(_end|_sections|_reductions|_loop_\w+)?|__kmpc_fork_call(_if)?",
    CRITICAL: r"GOMP_critical(_name)?_start|__kmpc_critical(_with_hint)?",
    LOCK: r"(g?omp|__kmpc)_set_(nest_)?lock(_|_30)*",
    ORDERED: r"GOMP_ordered_start|__kmpc_ordered",
    TASKWAIT: r"GOMP_(taskwait|taskgroup_end)|__kmpc_(omp_taskwait|end_taskgroup)",
}


@cache
def is_openmp_library(path: str | None) -> bool:
    return bool(_LIBRARY.match(os.path.basename(path or "")))


@cache
def openmp_wait(symbol: str | None) -> str | None:
    """Return the OpenMP construct at which one of the runtime's functions waits, if it waits."""
    plain = re.sub(r"^__kmp_api_|(_\d+_alias)?(@.*)?$", "", symbol or "")
    return next((name for name, pattern in _WAITS.items() if re.fullmatch(pattern, plain)), None)
