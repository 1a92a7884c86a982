"""The names of Python frames, whichever tool and version they come from."""

import re

from hangscope.model.capture import Frame

_STANDARD_FILE = re.compile(
    r"/lib(64)?/python3\.\d+t?/(\w+/)*(?P<module>\w+)\.py$"
    # A pasted stack may leave out the folder of the standard library.
    r"|^((multiprocessing|concurrent/futures)/|(?=(threading|queue|subprocess|selectors)\.))"
    r"(?P<short>\w+)\.py$"
)

# A call of torch's that leaves its collectives to a thread, which runs code from this folder.
ASYNC_SAVE, CHECKPOINT_FOLDER = "async_save", "/torch/distributed/checkpoint/"


def plain_name(frame: Frame) -> str:
    """Return a frame's function without its class, which py-spy adds from Python 3.11."""
    return (frame.function or "").rpartition(".")[2]


def standard_name(frame: Frame) -> str:
    """Return a name such as `queue.get` for a frame of the standard library, and else ""."""
    found = _STANDARD_FILE.search(frame.file or "")
    return f"{found['module'] or found['short']}.{plain_name(frame)}" if found else ""
