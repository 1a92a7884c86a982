"""The frame at which the stacks of ranks diverge."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterable

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.sites import Site
from hangscope.analysis.job.states import HELD, ProcessState
from hangscope.model.capture import Frame, Stack

Path = Stack  # of the program's frames, outermost first


def shared_depth(path: Path, other: Path) -> int:
    """Return how many frames, from the outermost, are at the same place in both."""
    pairs = enumerate(zip(map(_place, path), map(_place, other), strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(path), len(other)))


def ranks_by_path(states: Iterable[ProcessState]) -> dict[Path, list[int]]:
    """Group ranks by the lines that their stacks pass through, the largest group first."""
    by_site: dict[Site, list[int]] = {}
    for state in states:
        if state.rank is not None:
            by_site.setdefault(state.lead.site, []).append(state.rank)
    paths: dict[Hashable, tuple[Path, list[int]]] = {}
    for site, ranks in by_site.items():
        if site.path:
            paths.setdefault(tuple(map(_place, site.path)), (site.path, []))[1].extend(ranks)
    return dict(sorted(paths.values(), key=lambda entry: (-len(entry[1]), min(entry[1]))))


def at_diverging_frames(launch: Launch) -> Launch:
    """Return the launch with each rank that has no source placed where it left the other ranks.

    The innermost frame of a packaged application says little to its user."""
    without_line = launch.ranks_where(lambda state: not _has_own_line(state.lead.site))
    if not any(state.status in HELD for state in without_line):
        return launch
    sites = Counter(state.lead.site for state in launch.ranks.values())
    paths: Counter[Path] = Counter()
    for site, count in sites.items():
        if not _has_own_line(site):
            paths[site.path] += count
    if len(paths) < 2:
        return launch
    (most, _), (second, _) = paths.most_common(2)
    moved = {
        site: _moved(site, second if site.path == most else most)
        for site in sites
        if not _has_own_line(site)
    }
    for state in launch.ranks.values():
        state.lead.site = moved.get(state.lead.site, state.lead.site)
    parted = launch.with_ranks(launch.ranks.values())
    parted.departed = launch.departed
    return parted


def _has_own_line(site: Site) -> bool:
    location = site.location
    return not location or not location.module or (site.has_user_code and bool(location.line))


def _moved(site: Site, other: Path) -> Site:
    """Return `site` with its location at the function in which it diverges from `other`."""
    path, depth = site.path, shared_depth(site.path, other)
    if depth >= len(path):
        return site
    if not path[depth].function:
        return dataclasses.replace(site, location=_named_callee(path[depth:]))
    # Both are in the function at `depth`, at different calls. What they called tells them apart.
    start = depth
    while start < min(len(path), len(other)) and _is_same_function(path[start], other[start]):
        start += 1
    end = _past_dispatch(path, start) if start < len(path) else start
    if end == len(path) or not path[end].function:
        return dataclasses.replace(site, location=path[depth])
    names = Counter(frame.function for frame in path)
    once = (frame for frame in path[start:end] if frame.function and names[frame.function] == 1)
    under = path[depth] if start > depth + 1 else next(once, None)
    return dataclasses.replace(site, location=path[end], under=under)


def _named_callee(path: Path) -> Frame:
    """Return the frame that best names a path whose first function has no name.

    The library that makes the MPI call is often a thin layer, so its nearest caller says more."""
    named = [frame for frame in path if frame.function]
    callers = [frame for frame in named if frame.module != path[-1].module]
    if callers:
        return callers[-1]
    return named[0] if named else path[0]


def _is_same_function(frame: Frame, other: Frame) -> bool:
    return bool(frame.function) and frame.function == other.function


def _past_dispatch(path: Path, start: int) -> int:
    """Return the index of the first frame from `start` on that does more than dispatch.

    An interpreter of input scripts calls itself and its own class before it runs a command."""
    dispatchers = {frame.function for frame in path[max(0, start - 1) : start + 1]}
    again = [at for at in range(start + 1, len(path)) if path[at].function in dispatchers]
    end = again[-1] + 1 if again else start
    owner = _class_of(path[start - 1]) if start else ""
    while owner and end < len(path) and _class_of(path[end]) == owner:
        end += 1
    return end if end < len(path) else start


def _class_of(frame: Frame) -> str:
    """Return the class of a method within a namespace, or "" for any other function.

    A single qualifier does not count, because it may be a namespace or a Fortran module."""
    qualifier = (frame.function or "").rpartition("::")[0]
    return qualifier if "::" in qualifier else ""


def _place(frame: Frame) -> Hashable:
    return (frame.function, frame.file, frame.line) if frame.line else (frame.module, frame.offset)
