"""What has been read from the text so far. It grows with the processes, not with the text."""

from collections.abc import Hashable, Iterator
from functools import partial

from hangscope.model.capture import Gap, Report
from hangscope.sources.text.native_stacks import rank_in_variables
from hangscope.sources.text.records import Origin, SavedProcess, SavedThread

MAX_RANKS_WITH_STACKS = 1 << 17
MAX_UNNUMBERED = 10_000  # processes with no rank; the latest are kept
MAX_REPORTS = 100_000
MIN_UNREAD_FRAMES = 3


class Evidence:
    def __init__(self) -> None:
        self.by_rank: dict[int, SavedProcess] = {}  # ranks with one stack share a record
        self.unnumbered: dict[Hashable, SavedProcess] = {}
        self.reported_dead: dict[int, SavedProcess] = {}  # by a launcher, with no stack
        self.reports: dict[Hashable, tuple[Origin, Report]] = {}
        self.ranks_by_pid: dict[tuple[str, int], int] = {}  # with the host, if that is known
        self.world_size = 0  # the least that the text allows
        self.unread_frames: dict[str, int] = {}  # by file, the lines that look like frames
        self.is_over_limit = False
        self.dumps_begun = 0

    def add_process(self, saved: SavedProcess) -> None:
        """Take in a finished dump. It is merged with any earlier one of the same process."""
        saved.threads = [t for t in saved.threads if t.frames or t.syscall or saved.stopped_by]
        saved.threads.sort(key=partial(_is_side_thread, saved))
        if saved.follows_timeout and not saved.is_hearsay:
            saved.fatal_error = None
        origin = saved.origin
        ranks = origin.ranks or rank_in_variables(saved)
        saved.is_shared = len(ranks) > 1
        saved.origin = origin._replace(ranks=(), pid=None if saved.is_shared else origin.pid)
        if len(self.by_rank) + len(self.reported_dead) > MAX_RANKS_WITH_STACKS:
            self.is_over_limit = True
        elif saved.is_hearsay:
            self.reported_dead.update(dict.fromkeys(ranks, saved))
        elif saved.threads and ranks:
            for rank in ranks:
                self.by_rank[rank] = merged(self.by_rank.get(rank), saved)
        elif saved.threads:
            key = (origin.host, origin.writer, origin.pid) if origin.pid else saved.order
            self.unnumbered[key] = merged(self.unnumbered.get(key), saved)
            if len(self.unnumbered) > MAX_UNNUMBERED:
                del self.unnumbered[next(iter(self.unnumbered))]
                self.is_over_limit = True

    def add_report(self, key: Hashable, origin: Origin, report: Report) -> None:
        """Keep a report in place of an earlier one with the same key."""
        if key in self.reports or len(self.reports) < MAX_REPORTS:
            self.reports[key] = origin, report
        else:
            self.is_over_limit = True

    def rank_of(self, origin: Origin) -> int | None:
        """Return the rank that a prefix gives, or that another line gave to the same pid."""
        if len(origin.ranks) == 1:
            return origin.ranks[0]
        return self.ranks_by_pid.get((origin.host, origin.pid)) if origin.pid else None

    def gaps(self) -> Iterator[Gap]:
        unread = [name for name, count in self.unread_frames.items() if count >= MIN_UNREAD_FRAMES]
        if unread:
            count = sum(map(self.unread_frames.__getitem__, unread))
            what = f"{count} lines that look like stacks were not read, in {', '.join(unread[:3])}"
            yield Gap("", what, "Give the stacks as their tool wrote them, with their headings.")
        if any(report.event == "folded" for _, report in self.reports.values()):
            what = "Ray left out repeated lines, so the silence of a rank proves nothing"
            yield Gap("", what, "Rerun with RAY_DEDUP_LOGS=0, or give the workers' own log files.")
        if self.is_over_limit:
            what = "the text tells of too many processes, and some were left out"
            yield Gap("", what, "Cut out the part around the failure, and analyze that.")


def merged(known: SavedProcess | None, new: SavedProcess) -> SavedProcess:
    """Join two dumps of one process. The later stacks count, and native ones join Python's."""
    if known is None or known.is_shared:
        return new
    if new.is_shared:
        return known  # "ranks 0-7 show this" does not outweigh one rank's own stack
    earlier, later = sorted((known, new), key=lambda saved: saved.order)
    if earlier.fatal_error and later.timed_out:
        return earlier  # it failed first, and then lost its peers as it cleaned up
    later.origin = later.origin.over(earlier.origin)
    if earlier.timed_out:
        later.timed_out, later.fatal_error = True, None
    main = later.threads[0]
    languages = {frame.is_python for frame in main.frames}
    main.frames += [f for f in earlier.threads[0].frames if f.is_python not in languages]
    return later


def _is_side_thread(process: SavedProcess, thread: SavedThread) -> bool:
    return not process.is_main(thread)
