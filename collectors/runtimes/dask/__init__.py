"""Reads the scheduler, workers and clients of Dask's `distributed`."""

from pathlib import Path

from msgspec.structs import replace

from hangscope.model.capture import DaskState, Node, Process

from ..interface import LibraryQuestion, Runtime, stacks_of


def _applies(process: Process, node: Node) -> bool:
    frames = (frame for thread in process.threads for frame in stacks_of(thread, node)[1])
    return any("-packages/distributed/" in (frame.file or "") for frame in frames)


def _record(process: Process, node: Node, state: DaskState | None) -> None:
    """A second answer shows whether tasks were finished. Without one, the first stands."""
    if state:
        advanced = process.dask is not None and process.dask.finished != state.finished
        process.dask = replace(state, advanced=advanced)


_QUESTION = LibraryQuestion(
    "Dask's tasks",
    Path(__file__).with_name("question.py"),
    "dask_state",
    DaskState,
    _applies,
    _record,
    is_needed_at_work=True,
)
DASK = Runtime("dask", question=_QUESTION)
