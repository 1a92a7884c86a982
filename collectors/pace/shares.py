"""From a thread's sightings and the scheduler's counters to the shares of its time.

The kernel counts exactly how long a thread ran, waited for a CPU and slept. The samples divide
each of those among the places of the program.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from hangscope.model.calls import meaning_of
from hangscope.model.capture import Interval, Stack
from hangscope.model.frames.user_code import is_users_source

from .sightings import Sighting
from .ticks import Tick

# A thread that is throttled, or whose virtual CPU is taken, neither runs nor counts as queued. So
# it is taken to have slept at most this much more of the time than the ticks found it asleep.
SLEEP_MARGIN = 0.1
MAX_UNPLACED_SHARE = 0.25
MIN_VISITS = 3


class Seen(NamedTuple):
    sighting: Sighting
    was_asleep: bool
    weight: float  # among those of a sleeping thread, or among those of a running one


class Shares(NamedTuple):
    interval: Interval
    seconds: dict[Sighting, float]


def shares_of(
    first: Tick, ticks: Sequence[Tick], seen: Sequence[Seen], unseen_kernel_share: float
) -> Shares | None:
    """Returns None if too much of the time from `first` to the last of `ticks` has no samples.

    `unseen_kernel_share` is the share of its CPU time in which no sample could be taken."""
    length, (cpu, queued) = ticks[-1].time - first.time, ticks[-1].schedule.since(first.schedule)
    asleep = [each for each in seen if each.was_asleep]
    running = [each for each in seen if not each.was_asleep]
    found_asleep = sum(tick.is_asleep for tick in ticks) / len(ticks)
    most = length * (found_asleep + SLEEP_MARGIN) if found_asleep else 0
    slept = max(0, min(length - cpu - queued, most))
    awake = length - slept
    unplaced = (0 if asleep else slept) + (0 if running else awake)
    if unplaced > MAX_UNPLACED_SHARE * length or not seen or not ticks[-1].schedule.cpu:
        return None

    at_syscalls = [each for each in running if each.sighting.is_at_syscall] or running
    on_cpu = _spread(1 - unseen_kernel_share, running)
    for sighting, share in _spread(unseen_kernel_share, at_syscalls).items():
        on_cpu[sighting] += share
    seconds = _spread(slept, asleep)
    own = sum(part for sighting, part in seconds.items() if sighting.activity != "waiting")
    for sighting, share in on_cpu.items():
        seconds[sighting] += awake * share
        own += 0 if sighting.activity == "waiting" else min(cpu, awake) * share
    waiting = sum(part for sighting, part in seconds.items() if sighting.activity == "waiting")
    # The counters already tell sleep from running, so each kind of sample counts by its time.
    spread = sum(
        part**2 / _worth(kind) for part, kind in ((slept, asleep), (awake, running)) if kind
    )
    samples = round(length**2 / spread) if spread else 0
    interval = Interval(_ms(length), _ms(waiting), _ms(own), _ms(awake - cpu), samples)
    return Shares(interval, seconds)


def ended_calls(sightings: Sequence[Sighting]) -> int:
    """Returns how often a thread was seen to leave a call that returns only with another rank's
    help. The sightings are in the order of time."""
    left = (
        meaning_of(before.call)
        for before, after in pairwise(sightings)
        if before.activity == "waiting" and not after.call
    )
    return sum(not (meaning.polls or meaning.manages_request) for meaning in left)


def revisited_lines(stacks: Sequence[Stack]) -> list[Stack]:
    """Returns the lines to which a thread came back from other lines of the same function, each
    with its callers. The stacks are in the order of time, and the outermost lines come first."""
    visits: Counter[Stack] = Counter()
    latest: dict[object, int | None] = {}
    for stack in stacks:
        for depth, frame in enumerate(stack):
            call = frame.function, frame.file, stack[depth + 1 :]
            if is_users_source(frame) and latest.get(call) != frame.line:
                latest[call] = frame.line
                visits[stack[depth:]] += 1
    return sorted((stack for stack, count in visits.items() if count >= MIN_VISITS), key=len)


def _spread(total: float, seen: Sequence[Seen]) -> dict[Sighting, float]:
    parts: dict[Sighting, float] = defaultdict(float)
    weights = sum(each.weight for each in seen)
    for each in seen:
        parts[each.sighting] += total * each.weight / weights
    return parts


def _worth(seen: Sequence[Seen]) -> float:
    """Returns how many samples of equal weight would tell as much as these."""
    return sum(s.weight for s in seen) ** 2 / sum(s.weight**2 for s in seen) if seen else 0


def _ms(seconds: float) -> int:
    return max(0, round(1000 * seconds))
