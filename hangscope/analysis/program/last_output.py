"""The last lines that a live job wrote, which often name the rank or say what it waits for."""

from itertools import groupby

from hangscope.analysis.diagnosis import LastOutput
from hangscope.logs.lines import lines_in
from hangscope.model.capture import Capture

MAX_LINES = 3
END_CHARACTERS = 8 << 10


def last_output(capture: Capture) -> LastOutput | None:
    """Return the end of the output file that was written last, if any has text."""
    outputs = [log for log in capture.logs if log.age_seconds is not None]
    for log in sorted(outputs, key=lambda log: log.age_seconds or 0):
        lines = lines_in((log.tail or log.head)[-END_CHARACTERS:])
        texts = [
            line.text if line.rank is None else f"rank {line.rank}: {line.text}" for line in lines
        ]
        if distinct := [text for text, _ in groupby(texts)]:  # ranks often all print the same line
            return LastOutput(log.path, log.age_seconds or 0, distinct[-MAX_LINES:])
    return None
