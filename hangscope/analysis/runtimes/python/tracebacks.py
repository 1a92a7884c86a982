"""Python's tracebacks in a job's log."""

import re
from itertools import takewhile

from hangscope.analysis.job.states import ProcessState
from hangscope.logs.lines import Line

MAX_TRACEBACK_LINES = 400
# Unbuffered, Python writes this line in pieces, and other output can land between them.
_THREAD_HEADING = re.compile(r"Exception in thread ")
_PROCESS_HEADING = re.compile(r"\bProcess [\w:-]+:$")
_HEADING = "Traceback (most recent call last)"
_EXIT_FRAME = re.compile(r"Py_Finalize|Py_Exit|Py_RunMain")
# Other ranks' output lands among a traceback's lines, so a name that says what it is comes first.
_EXCEPTION_FORMS = (
    re.compile(r"[\w.]*(Error|Exception|Exit|Interrupt|Iteration)(: |$)"),
    re.compile(r"([\w.]+\.)?[A-Z]\w*: "),
)


def is_exiting(state: ProcessState) -> bool:
    """Whether the process is an interpreter on its way out."""
    return bool(_EXIT_FRAME.search(state.lead.site.names))


def last_traceback(lines: list[Line]) -> list[Line]:
    """Its heading, its innermost frame and its exception, as far as the log has them."""
    starts = [at for at, line in enumerate(lines) if _HEADING in line.text]
    if not starts:
        return []
    heading = lines[starts[-1]]
    rest = [line for line in lines[starts[-1] + 1 :] if line.rank == heading.rank]
    end = _place_of_exception(rest)
    frames = [line for line in rest[:end] if line.text.lstrip().startswith("File ")]
    exception = [] if end is None else [rest[end]]
    return [heading, *frames[-1:], *exception]


def exception_after(lines: list[Line], at: int) -> Line | None:
    """Return the exception of the traceback that a line heads, if it does and the log has it."""
    if _HEADING not in lines[at].text:
        return None
    following = lines[at + 1 : at + MAX_TRACEBACK_LINES]
    rest = [line for line in following if line.rank == lines[at].rank]
    # A launcher's traceback often follows, and ends in an error that says less.
    end = _place_of_exception(list(takewhile(lambda line: _HEADING not in line.text, rest)))
    end = _place_of_exception(rest) if end is None else end
    return None if end is None else rest[end]


def _place_of_exception(lines: list[Line]) -> int | None:
    ends = (
        at for form in _EXCEPTION_FORMS for at, line in enumerate(lines) if form.match(line.text)
    )
    return next(ends, None)


def last_thread_error(lines: list[Line]) -> list[Line]:
    """The last report of a thread's death: its name, its innermost frame and its exception."""
    return _last_report(lines, _THREAD_HEADING)


def last_process_error(lines: list[Line]) -> list[Line]:
    """Likewise, of a child that multiprocessing started."""
    return _last_report(lines, _PROCESS_HEADING)


def _last_report(lines: list[Line], heading: re.Pattern[str]) -> list[Line]:
    at = next((at for at in reversed(range(len(lines))) if heading.search(lines[at].text)), None)
    if at is None:
        return []
    rest = lines[at + 1 : at + MAX_TRACEBACK_LINES]
    starts = [index for index, line in enumerate(rest) if _HEADING in line.text]
    own = rest[: starts[1]] if len(starts) > 1 else rest
    return [lines[at], *last_traceback(own)[1:]]
