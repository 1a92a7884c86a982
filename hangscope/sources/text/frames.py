"""Making printed frames look like those that a collector records."""

import re
import sys

from hangscope.model.capture import Frame
from hangscope.model.frames.symbol_names import MAX_NAME_LENGTH, readable_name
from hangscope.sources.text.records import SavedFrame

# Of these a job dies by its own fault. Any other signal only shows where it was.
CRASH_SIGNAL = re.compile(
    r"SIG(SEGV|BUS|FPE|ILL)|Segmentation fault|Bus error|Floating.point exc", re.I
)
_INSTALLED_PACKAGES = {"torch", "mpi4py", "numpy", "h5py", "petsc4py", "deepspeed", "accelerate"}
_INSTALLED_PACKAGES |= {"lightning", "pytorch_lightning", "transformers", "tqdm", "horovod"}


def native_frame(
    function: str | None,
    module: str | None = None,
    file: str | None = None,
    line: str | None = None,
) -> SavedFrame:
    """Where the text names no module, `assembly` guesses one later."""
    name = readable_name((function or "").strip()[:MAX_NAME_LENGTH])
    is_named = name.strip("?") and name != "Unknown" and not name.startswith("0x")
    return SavedFrame(Frame(name if is_named else None, file, _line(line), module))


def python_frame(function: str, file: str, line: str | None) -> SavedFrame:
    """py-spy shortens paths, and only a whole one tells the user's code from a library's."""
    package = file.partition("/")[0].removesuffix(".py")
    if package in sys.stdlib_module_names:
        file = f"/lib/python3.0/{file}"
    elif package in _INSTALLED_PACKAGES:
        file = f"/site-packages/{file}"
    # Newer versions print Queue.get, where the collector records get.
    name = function if function.startswith("mpi4py.") else function.rpartition(".")[2]
    return SavedFrame(Frame(name, file, _line(line)), is_python=True)


def _line(text: str | None) -> int | None:
    return (int(text) or None) if text and re.fullmatch("[0-9]{1,9}", text) else None
