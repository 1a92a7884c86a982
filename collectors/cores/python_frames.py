"""The Python frames in a core file, through pystack. py-spy cannot read the cores of gcore."""

from pathlib import Path

from pystack.engine import NativeReportingMode, get_process_threads_for_core
from pystack.errors import PystackError
from pystack.types import PyFrame

from hangscope.model.capture import Frame, Process
from hangscope.model.frames.user_code import is_users_source
from hangscope.model.recording.tables import Tables
from hangscope.model.recording.variables import FrameValues, printed_number, record_variables

MAX_FRAMES = 200


def add_python_frames(core: str, executable: str, process: Process, tables: Tables) -> None:
    try:
        found = get_process_threads_for_core(
            Path(core), Path(executable), native_mode=NativeReportingMode.OFF, locals=True
        )
    except (PystackError, RuntimeError) as error:
        remedy = "Analyze the core where the same Python is installed."
        tables.gap(f"no Python stack: {str(error).strip()[:100]}", remedy, process)
        return
    by_tid = {thread.tid: thread for thread in process.threads}
    for interpreted in found:
        frames = [_frame_values(frame) for frame in interpreted.frames][::-1][:MAX_FRAMES]
        if frames and (thread := by_tid.get(interpreted.tid)):
            thread.holds_gil = interpreted.holds_the_gil > 0
            thread.python_stack = tables.index(tables.node.stacks, tuple(f.frame for f in frames))
            record_variables(thread, [f for f in frames if is_users_source(f.frame)], tables)


def _frame_values(frame: PyFrame) -> FrameValues:
    code = frame.code
    numbers = {
        name: printed_number(text) for name, text in (frame.arguments | frame.locals).items()
    }
    return FrameValues(
        Frame(code.scope, code.filename, code.location.lineno),
        {name: number for name, number in numbers.items() if number is not None},
    )
