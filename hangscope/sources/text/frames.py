"""Making printed frames look like those that a collector records."""

import re
import sys
from functools import lru_cache

from hangscope.model.capture import Frame
from hangscope.model.frames.symbol_names import MAX_NAME_LENGTH, readable_name
from hangscope.sources.text.records import SavedFrame, bare_frame

# Of these a job dies by its own fault. Any other signal only shows where it was.
CRASH_SIGNAL = re.compile(
    r"SIG(SEGV|BUS|FPE|ILL)|Segmentation fault|Bus error|Floating.point exc", re.I
)
_INSTALLED_PACKAGES = {"torch", "mpi4py", "numpy", "h5py", "petsc4py", "deepspeed", "accelerate"}
_INSTALLED_PACKAGES |= {"lightning", "pytorch_lightning", "transformers", "tqdm", "horovod"}
_INSTALLED_PACKAGES |= {"vllm", "ray", "jax", "filelock"}


@lru_cache(maxsize=1 << 14)
def native_frame(
    function: str | None,
    module: str | None = None,
    file: str | None = None,
    line: str | None = None,
) -> SavedFrame:
    """Make a native frame. Where the text names no module, one is guessed later."""
    name = readable_name((function or "").strip()[:MAX_NAME_LENGTH])
    is_named = name.strip("?") and name != "Unknown" and not name.startswith("0x")
    return bare_frame(Frame(name if is_named else None, file, _line(line), module))


@lru_cache(maxsize=1 << 14)
def python_frame(function: str, file: str, line: str | None) -> SavedFrame:
    """Make a Python frame, with the path of a library restored where py-spy shortened it."""
    package = file.partition("/")[0].removesuffix(".py")
    if package in sys.stdlib_module_names:
        file = f"/lib/python3.0/{file}"
    elif package in _INSTALLED_PACKAGES:
        file = f"/site-packages/{file}"
    # Newer versions print Queue.get, where the collector records get.
    name = function if function.startswith("mpi4py.") else function.rpartition(".")[2]
    return bare_frame(Frame(name, file, _line(line)), True)


def _line(text: str | None) -> int | None:
    return (int(text) or None) if text and re.fullmatch("[0-9]{1,9}", text) else None
