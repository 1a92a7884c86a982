"""Puts what an interpreter answered into the capture."""

from hangscope.model.capture import PolledFile, Process, PythonState
from hangscope.model.frames.python_names import plain_name
from hangscope.model.recording.tables import Tables
from hangscope.model.recording.variables import FrameValues, record_variables

from ..answers import Answers


def record_python(process: Process, answers: Answers, tables: Tables) -> None:
    answer = answers.python
    if not answer:
        return
    stacks = tables.node.stacks
    error_stack = tables.index(stacks, answer.error_stack) if answer.error_stack else None
    process.python = PythonState(
        answer.error,
        error_stack,
        answer.handles_signals,
        answer.replaced_workers,
    )
    polled_paths = dict(answer.polled_paths)
    for thread in process.threads:
        thread.python_wait = answer.waits.get(thread.tid)
        thread.only_reports = thread.tid in answer.reporting_threads
        if thread.tid in polled_paths:
            thread.polled_file = PolledFile(polled_paths[thread.tid])
        stack = () if thread.python_stack is None else stacks[thread.python_stack]
        told = answer.variables.get(thread.tid, ())
        # A thread that runs has moved on since its stack was taken, perhaps to another function.
        by_function = {plain_name(frame): frame for frame in reversed(stack)}
        by_line = {(plain_name(frame), frame.line): frame for frame in stack}
        frames = [
            FrameValues(by_line.get((plain_name(at), at.line), by_function[plain_name(at)]), values)
            for at, values, *_ in told
            if plain_name(at) in by_function
        ]
        record_variables(thread, frames, tables)
