"""The place in the program at which slow ranks differ from the rest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hangscope.analysis.job.sites import module_name, place
from hangscope.analysis.pace.profiles import RankProfile
from hangscope.model.capture import Activity, Frame, Place, Stack

MAX_RANKS = 64  # of one side, whose places are compared
AS_TELLING = 0.8  # of the largest difference between the sides
ALIKE = 0.1  # of the window; closer shares are the same, but for chance


class Difference(NamedTuple):
    frame: Frame
    slow: float  # the share of the slow ranks' time that they spend there
    others: float


class _Key(NamedTuple):
    """A whole function, or one of its lines."""

    function: str | None
    file: str | None
    module: str | None
    line: int | None = None


def difference_of(slow: Sequence[RankProfile], others: Sequence[RankProfile]) -> Difference | None:
    """Return the function or line that takes the most more of the slow ranks' time.

    Of those that tell as much, it is the one that the others use least, and then the innermost."""
    in_python = _are_in_python(slow, others)
    ours, depths = _shares(slow, in_python)
    theirs, _ = _shares(others, in_python)
    largest = max((ours[key] - theirs.get(key, 0) for key in ours), default=0)
    if largest < ALIKE:
        return None
    telling = [key for key in ours if ours[key] - theirs.get(key, 0) >= AS_TELLING * largest]
    least = min(theirs.get(key, 0) for key in telling)
    telling = [key for key in telling if theirs.get(key, 0) <= least + ALIKE]
    # In a rough profile, the innermost calls may be ones that have long ended.
    inwards = -1 if slow[0].profile.is_rough and not in_python else 1
    best = max(telling, key=lambda key: (bool(key.file), inwards * depths[key]))
    lines = [key for key in ours if key[:3] == best[:3] and key.line]
    line = best.line or max(lines, key=lambda k: ours[k] - theirs.get(k, 0), default=best).line
    frame = Frame(best.function, best.file, line, best.module)
    return Difference(frame, ours[best], theirs.get(best, 0))


def distinguishing_activity(slow: Sequence[RankProfile], others: Sequence[RankProfile]) -> Activity:
    """Return what the slow ranks do more of than the others."""
    excess: dict[Activity, float] = {"computing": 0}
    for side, sign in ((slow, 1), (others, -1)):
        for _, spent, share in _places(side, in_python=False):
            if spent.activity and spent.activity != "waiting":
                excess[spent.activity] = excess.get(spent.activity, 0) + sign * share
    return max(excess, key=excess.__getitem__)


def main_wait(waiting: Sequence[RankProfile], slow: Sequence[RankProfile]) -> str:
    """Return where ranks wait longest, such as `in MPI_Recv at halo.c:41`, or nothing.

    In Python that is the line at which they spend the most more time than the slow ranks."""
    if _are_in_python(waiting, slow) and (found := difference_of(waiting, slow)):
        return f"at {place(found.frame)}"
    waits = {"": 0.0}
    for stack, spent, share in _places(waiting, in_python=False):
        if spent.activity == "waiting" and spent.call:
            frame = next((frame for frame in stack if frame.line), None)
            where = f"in {spent.call} at {place(frame)}" if frame else f"in {spent.call}"
            waits[where] = waits.get(where, 0) + share
    return max(waits, key=waits.__getitem__)


def frame_text(frame: Frame) -> str:
    """Return a text such as `refine, mesh.c:88`, or as much of it as is known."""
    name = (frame.function or "").partition("._omp_fn.")[0]  # GCC's name for a parallel region
    if frame.file and frame.line:
        return place(frame) if name in ("", "<module>") else f"{name}, {place(frame)}"
    return name or module_name(frame) or "an unknown place"


def _are_in_python(*sides: Sequence[RankProfile]) -> bool:
    return all(any(rank.profile.python_places for rank in side) for side in sides)


def _shares(
    ranks: Sequence[RankProfile], in_python: bool
) -> tuple[dict[_Key, float], Counter[_Key]]:
    """Return the share of each function and line with all that it calls, and how deep it lies."""
    shares: dict[_Key, float] = {}
    depths: Counter[_Key] = Counter()
    for stack, spent, share in _places(ranks, in_python):
        if spent.activity == "waiting":
            continue
        keys = [
            _Key(frame.function, frame.file, frame.module, line)
            for frame in reversed(stack)
            for line in (None, frame.line)
            if frame.function != "..."
        ]
        for depth, key in enumerate(dict.fromkeys(keys)):
            shares[key] = shares.get(key, 0) + share
            depths[key] = max(depths[key], depth)
    return shares, depths


def _places(ranks: Sequence[RankProfile], in_python: bool) -> Iterator[tuple[Stack, Place, float]]:
    """Yield each place of some ranks, with its stack and its share of all their time."""
    chosen = [rank for rank in ranks if rank.profile.python_places or not in_python][:MAX_RANKS]
    for rank in chosen:
        for spent in rank.profile.python_places if in_python else rank.profile.places:
            yield rank.state.node.stacks[spent.stack], spent, spent.permille / 1000 / len(chosen)
