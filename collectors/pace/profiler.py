"""The profile of a node's ranks, which is taken beside the other samples of the window."""

import contextlib
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from msgspec.structs import replace

from hangscope.model.capture import Place, Process, Profile, Stack, Thread
from hangscope.model.frames.user_code import is_standard_script, is_users_source
from hangscope.model.recording.tables import Tables, label_of
from hangscope.model.verbose import Attempt, log

from ..deadline import within
from ..runtimes.interface import InterpreterReader
from ..target.interface import Snapshot
from ..target.perf_events import RefusedError, sampling
from .contention import Contention, Totals
from .shares import Seen, Shares, ended_calls, revisited_lines, shares_of
from .sightings import Sighting, ends_of
from .ticks import Tick, TickRecorder

TICKS_A_NODE, MIN_TICKS, MAX_TICKS = 3000, 40, 200  # the last two for each rank
MIN_INTERVAL = 0.005
MIN_WINDOW = 0.5
MAX_INTERPRETERS = 16  # each takes a process of its own to sample
MAX_PLACES, MAX_REVISITED = 32, 8
PLACING_SECONDS = 6  # for the whole node

# From a time limit, a process and its samples to their sightings. Raises OSError.
PlaceSamples = Callable[[float, Process, list[Snapshot]], list[Sighting | None]]


class Profiler:
    """Making one starts it. Call `stop` as the window ends, and `record` after the last sample."""

    def __init__(
        self, tables: Tables, interpreters: Mapping[int, InterpreterReader], window: float
    ) -> None:
        self._tables, self._window = tables, window
        self._ranks = [p for p in tables.node.processes if p.role == "rank" and p.threads]
        self._interpreters = {
            p.pid: interpreters[p.pid] for p in self._ranks if p.pid in interpreters
        }
        ticks = max(MIN_TICKS, min(MAX_TICKS, TICKS_A_NODE // max(1, len(self._ranks))))
        self._interval = max(MIN_INTERVAL, window / ticks)
        self._recorders: dict[int, TickRecorder] = {}
        self._interpreted: dict[int, Future[list[Stack]]] = {}
        self._contention: Contention | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        if self._ranks and window >= MIN_WINDOW:
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    def record(self, place_samples: PlaceSamples, seconds: float) -> bool:
        """Returns whether the ranks got profiles. A job that stands still pays for none."""
        if not self._thread.ident or not self._is_moving():
            return False
        self._thread.join(1)
        if not self._contention:
            return False
        self._tables.node.throttling = self._contention.throttling()
        end = time.monotonic() + min(seconds, PLACING_SECONDS)
        for done, rank in enumerate(self._ranks):
            profile = self._contention.profile_of(rank.pid)
            # The first ranks also pay for loading the symbols that all of them need.
            allowed = (end - time.monotonic()) * min(1, 3 / (len(self._ranks) - done))
            if rank.pid in self._recorders and allowed > 0:
                with Attempt(f"place the samples of {label_of(rank)}", OSError):
                    profile = self._with_samples(profile, rank, place_samples, allowed)
            busy_threads = self._contention.busy_threads(rank.pid, profile.halves)
            rank.threads[0].profile = replace(profile, busy_threads=busy_threads)
        wait(self._interpreted.values(), timeout=1)
        for rank in self._ranks:
            self._add_interpreted(rank)
        return True

    def _is_moving(self) -> bool:
        return 2 * sum(_has_moved(rank.threads[0]) for rank in self._ranks) > len(self._ranks)

    def _run(self) -> None:
        before = Totals(self._ranks)
        self._open_recorders()
        active = dict(self._recorders)
        # The ticks come at uneven times, so that they keep step with nothing.
        while not self._stopped.wait(self._interval * random.uniform(0.5, 1.5)):
            for pid, recorder in list(active.items()):
                try:
                    recorder.tick()
                except OSError as error:
                    log.debug("the profile of pid %d ends: %s", pid, error)
                    del active[pid], self._recorders[pid]
                    recorder.close()
            if 0 < len(self._interpreters) <= MAX_INTERPRETERS and not self._interpreted:
                self._sample_interpreters_if_moving()
        after = within(1, lambda: Totals(self._ranks))
        for recorder in active.values():
            recorder.close()
        if isinstance(after, Totals):
            self._contention = Contention(
                before, after, {p.pid for p in self._tables.node.processes}
            )

    def _open_recorders(self) -> None:
        with contextlib.ExitStack() as reserve:
            # The memory for perf events is limited, and the other samples need their part of it.
            with Attempt("keep memory for other samples", RefusedError, OSError):
                reserve.enter_context(sampling(self._ranks[0].pid))
            for rank in self._ranks:
                with Attempt(f"begin the profile of {label_of(rank)}", OSError):
                    self._recorders[rank.pid] = TickRecorder(rank.pid, self._window, self._interval)

    def _sample_interpreters_if_moving(self) -> None:
        if self._is_moving():
            pool = ThreadPoolExecutor(len(self._interpreters))
            self._interpreted = {
                pid: pool.submit(reader.sample_main_thread, pid, self._interval, self._stopped)
                for pid, reader in self._interpreters.items()
            }

    def _with_samples(
        self, profile: Profile, rank: Process, place_samples: PlaceSamples, seconds: float
    ) -> Profile:
        assert self._contention
        recorder = self._recorders[rank.pid]
        ticks = list(recorder.ticks)
        if len(ticks) < MIN_TICKS // 4:
            return profile
        snapshots = [snapshot for tick in ticks[1:] for snapshot in tick.snapshots]
        placed = place_samples(seconds, rank, snapshots)
        count = sum(map(bool, placed))
        log.debug("%s: placed %d of %d samples", label_of(rank), count, len(snapshots))
        sightings = iter(placed)
        seen = [[], *(_seen_at(tick, sightings) for tick in ticks[1:])]
        is_whole = recorder.sees_kernel or recorder.is_rough
        unseen = 0 if is_whole else self._contention.kernel_share(rank.pid)
        middle, halves = len(ticks) // 2, []
        for start, stop in ((1, middle + 1), (middle + 1, len(ticks))):
            within_half = [each for at_tick in seen[start:stop] for each in at_tick]
            halves.append(shares_of(ticks[start - 1], ticks[start:stop], within_half, unseen))
        in_order = [each.sighting for at_tick in seen for each in at_tick]
        revisited = self._revisited_natively(in_order)
        profile = replace(profile, revisited=revisited, ended_calls=ended_calls(in_order))
        return self._with_shares(profile, halves, recorder.is_rough)

    def _with_shares(self, profile: Profile, halves: list[Shares | None], rough: bool) -> Profile:
        known = [half for half in halves if half]
        if len(known) < len(halves):
            return profile
        length, permille = sum(half.interval.length for half in known), Counter[Sighting]()
        for half in known:
            for sighting, seconds in half.seconds.items():
                permille[sighting._replace(is_at_syscall=False)] += round(1e6 * seconds / length)
        places = tuple(
            Place(self._index(sighting.stack), share, sighting.activity, sighting.call)
            for sighting, share in permille.most_common(MAX_PLACES)
            if share
        )
        intervals = tuple(half.interval for half in known)
        return replace(profile, halves=intervals, places=places, is_rough=rough)

    def _revisited_natively(self, sightings: Sequence[Sighting]) -> tuple[int, ...]:
        """Only calls count, since an optimiser mixes the instructions of other lines."""
        calls = {s.stack[d:] for s in set(sightings) for d in range(_first_call(s), len(s.stack))}
        lines = revisited_lines([sighting.stack for sighting in sightings])
        return tuple(map(self._index, [line for line in lines if line in calls][:MAX_REVISITED]))

    def _add_interpreted(self, rank: Process) -> None:
        future, main = self._interpreted.get(rank.pid), rank.threads[0]
        if not future or not future.done() or not main.profile:
            return
        with Attempt(f"sample the interpreter of {label_of(rank)}", OSError):
            stacks = list(map(_script_frames, future.result()))
            places = tuple(
                Place(self._index(stack), round(1000 * count / len(stacks)))
                for stack, count in Counter(stacks).most_common(MAX_PLACES)
            )
            revisited = tuple(map(self._index, revisited_lines(stacks)[:MAX_REVISITED]))
            main.profile = replace(main.profile, python_places=places, revisited=revisited)

    def _index(self, stack: Stack) -> int:
        return self._tables.index(self._tables.node.stacks, stack)


def _seen_at(tick: Tick, sightings: Iterator[Sighting | None]) -> list[Seen]:
    pairs = zip(tick.snapshots, sightings, strict=False)
    return [
        Seen(sighting, snapshot.asleep, 1 if snapshot.asleep else tick.weight)
        for snapshot, sighting in pairs
        if sighting
    ]


def _has_moved(thread: Thread) -> bool:
    has_woken = thread.wakeups and not thread.call
    return bool(thread.changes or thread.worked or has_woken) and not thread.stayed_in_call


def _first_call(sighting: Sighting) -> int:
    """Returns the index of the innermost frame that is known to be at a call."""
    return 1 if sighting.activity == "computing" and not sighting.call else 0


def _script_frames(stack: Stack) -> Stack:
    own = tuple(filter(is_users_source, stack))
    return ends_of(own or tuple(frame for frame in stack if not is_standard_script(frame)))
