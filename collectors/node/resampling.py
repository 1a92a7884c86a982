"""A few more samples, for threads of which the usual ones leave open what they are doing."""

import time
from collections.abc import Callable, Iterable

from ..progress.tracks import Track

MAX_SAMPLES = 256  # of one thread; a stripped MPICH shows a sign of waiting in few samples
SECONDS = 3.0  # for the whole node
ROUND_SECONDS = 0.002


def resample(
    tracks: Iterable[Track], is_settled: Callable[[Track], bool], sample: Callable[[Track], None]
) -> None:
    """Samples each thread until it is settled, within a budget of samples and of time.

    A thread is sampled again only once it has run: on a crowded node it would otherwise be caught
    at the same instruction each time.
    """
    left = {track: MAX_SAMPLES for track in tracks if not is_settled(track)}
    end = time.monotonic() + SECONDS
    while left and time.monotonic() < end:
        time.sleep(ROUND_SECONDS)
        for track in list(left):
            if time.monotonic() < end and track.has_used_cpu():
                sample(track)
                left[track] -= 1
            if is_settled(track) or not left[track] or track.is_at_rest():
                del left[track]
