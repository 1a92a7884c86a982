"""How hard a thread worked during the window, in the only steps that a verdict may depend on.

Ranks on the same steps are judged as one, so a rule that needs a finer step must add it here.
"""

from enum import IntEnum

BUSY_SHARE = 0.1  # of one CPU
MANY_WAKEUPS = 100


class Cpu(IntEnum):
    NONE = 0
    SOME = 1
    BUSY = 2


def cpu_level(cpu_ms: int, window: float) -> Cpu:
    if window > 0 and cpu_ms > BUSY_SHARE * 1000 * window:
        return Cpu.BUSY
    return Cpu.SOME if cpu_ms else Cpu.NONE


def wakeup_level(wakeups: int, samples: int) -> tuple[bool, bool, bool]:
    """Return whether a thread woke at all, more often than our samples explain, and very often."""
    return wakeups != 0, wakeups > samples, wakeups >= MANY_WAKEUPS


def running_level(samples_running: int, samples: int) -> tuple[bool, bool]:
    """Return whether a thread was ever caught running, and whether it mostly was."""
    return samples_running != 0, samples_running * 2 > samples
