"""All the ranks' stacks, merged into one tree."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from hangscope.analysis.job.wording import short_set
from hangscope.analysis.libraries.known import library_of
from hangscope.model.capture import Capture, Frame, Node, Process, Stack, Thread
from hangscope.model.folding import outlines_of
from hangscope.model.frames.user_code import (
    is_installed,
    is_standard_script,
    is_system,
    module_name,
)
from hangscope.model.mpi_names import mpi_entry
from hangscope.reports.text import one_line

MAX_DEPTH = 400
MAX_INDENT = 40
_INTERPRETER = re.compile(r"(lib)?python[\d.]*|libffi|_ctypes\.")
_GLUE = re.compile(r"__[pP]yx_|_?Py[A-Z_]|pybind11::")
_PACKAGE = re.compile(r"/(?:site|dist)-packages/(\w+)")


class _Step(NamedTuple):
    label: str
    inside: str = ""  # the library, for a frame that lies below the call into it


@dataclass(eq=False)
class Branch:
    label: str
    ranks: frozenset[int] = frozenset()
    children: dict[str, "Branch"] = field(default_factory=dict)
    inside: str = ""


def frame_label(frame: Frame) -> str:
    module = os.path.basename(frame.module or "")
    if frame.file:
        line = f":{frame.line}" if frame.line else ""
        return one_line(f"{frame.function or '?'} at {os.path.basename(frame.file)}{line}", 200)
    return one_line(
        f"{frame.function or '?'} in {module}" if module else frame.function or "?", 200
    )


def merged_stacks(capture: Capture, every_thread: bool = False) -> Branch:
    """Return a tree of all stacks, whose root has one child for each kind of process.

    Without `every_thread` it shows the ranks' main and MPI threads down to the MPI call, below
    which spinning ranks differ for no reason. It then also folds the frames within CPython and
    within libraries, except where the ranks diverge."""
    paths: dict[tuple[str, Stack, Stack], list[int]] = defaultdict(list)
    outlines = outlines_of(capture)
    has_ranks = any(p.role == "rank" for outline in outlines for p in outline.node.processes)
    for outline in outlines:
        node = outline.node
        on_node: dict[tuple[str, int | None, int | None], list[int]] = defaultdict(list)
        for equivalents in outline.equivalents:
            process, is_rank = equivalents.model, equivalents.model.role == "rank"
            its_ranks = [rank for rank in equivalents.ranks if rank is not None] if is_rank else []
            for thread in process.threads:
                leads = (thread.tid == process.pid or thread.call) and (is_rank or not has_ranks)
                if (every_thread or leads) and (thread.stack, thread.python_stack) != (None, None):
                    on_node[_title(process, thread), thread.stack, thread.python_stack] += its_ranks
        for (title, native, python), ranks in on_node.items():
            paths[title, _stack(node, native), _stack(node, python)] += ranks

    root = Branch("")
    passing: dict[Branch, list[int]] = defaultdict(list)  # the numbers of the paths through each
    for at, (title, native_frames, python_frames) in enumerate(paths):
        branch = root
        for label, inside in (_Step(title), *_steps(native_frames, python_frames, every_thread)):
            branch = branch.children.setdefault(label, Branch(label, inside=inside))
            passing[branch].append(at)
    # The frames between two forks have the same ranks, and share one set of them.
    members = list(paths.values())
    ranks_on = cache(lambda numbers: frozenset().union(*(members[at] for at in numbers)))
    for branch, numbers in passing.items():
        branch.ranks = ranks_on(tuple(numbers))
    _fold(root)
    return root


def tree_lines(root: Branch) -> Iterator[str]:
    """Yield the tree as text. Only a fork adds indentation, so deep stacks stay readable."""
    pending = [(child, 0, True) for child in reversed(_in_order(root))]
    while pending:
        branch, depth, forks = pending.pop()
        ranks = f"[{short_set(branch.ranks)}] " if forks and branch.ranks else ""
        marker = "" if not depth else "+- " if forks else "   "
        yield f"{'   ' * min(max(depth - 1, 0), MAX_INDENT)}{marker}{ranks}{branch.label}"
        children = _in_order(branch)
        parts = len(children) > 1 or any(
            len(child.ranks) != len(branch.ranks) for child in children
        )
        pending += [(child, max(1, depth + parts), parts) for child in reversed(children)]


def stacks_text(capture: Capture, every_thread: bool = False) -> str:
    return "\n".join(tree_lines(merged_stacks(capture, every_thread))) + "\n"


def _in_order(branch: Branch) -> list[Branch]:
    if len(branch.children) < 2:
        return list(branch.children.values())
    return sorted(branch.children.values(), key=lambda b: (not b.ranks, min(b.ranks, default=0)))


def _stack(node: Node, index: int | None) -> Stack:
    return () if index is None else node.stacks[index]


def _title(process: Process, thread: Thread) -> str:
    role = "" if process.role == "rank" else f" ({process.role})"
    return one_line(process.name) + role + ("" if thread.tid == process.pid else ", other threads")


def _steps(native: Stack, python: Stack, whole: bool) -> list[_Step]:
    """Return a thread's frames outermost first, with Python frames in place of the
    interpreter's."""
    _, entry = mpi_entry(native)
    if entry is not None and not whole:
        native = native[entry:]
    if python:
        evaluating = (at for at, f in enumerate(native) if "PyEval_EvalFrame" in (f.function or ""))
        native = native[: next(evaluating, len(native))]
    if python and not whole:
        native = tuple(frame for frame in native if not _is_interpreter(frame))
    while not whole and not python and len(native) > 1 and _starts_a_thread(native[-1]):
        native = native[:-1]
    frames = [*reversed((*native, *python))][-MAX_DEPTH:]
    has_own_code = bool(python) or not all(is_installed(f) or is_system(f) for f in frames)
    owners = ["" if whole else _library_name(frame, has_own_code) for frame in frames]
    steps: list[_Step] = []
    for frame, owner, outer in zip(frames, owners, ["", *owners], strict=False):
        step = _Step(frame_label(frame), owner if owner == outer else "")
        # A run of nameless frames in one library says no more than the first.
        if not (steps and step.label == steps[-1].label and step.label.startswith("?")):
            steps.append(step)
    return steps


def _is_interpreter(frame: Frame) -> bool:
    is_nameless_extension = not frame.function and ".cpython-" in module_name(frame)
    is_glue = is_nameless_extension or _GLUE.match(frame.function or "")
    return bool(is_glue or _INTERPRETER.match(module_name(frame)))


def _starts_a_thread(frame: Frame) -> bool:
    return is_system(frame) or not frame.function


def _library_name(frame: Frame, has_own_code: bool) -> str:
    """Return the library that a frame belongs to, or "" for the program, even an installed one."""
    if not frame.module:
        package = _PACKAGE.search(frame.file or "")
        return package[1] if package else "Python's library" * is_standard_script(frame)
    if known := library_of(frame):
        return known.name
    is_library = is_system(frame) or (has_own_code and is_installed(frame))
    return module_name(frame) if is_library else ""


def _fold(root: Branch) -> None:
    """Replace each run of frames within a library by one line, but keep a stack's last frame."""
    pending = [root]
    while pending:
        branch = pending.pop()
        run: list[Branch] = []
        while (
            (child := _only_child(run[-1] if run else branch)) and child.inside and child.children
        ):
            run.append(child)
        if len(run) > 1:
            label = f"... {len(run)} frames in {one_line(run[0].inside, 80)}"
            branch.children = {label: Branch(label, branch.ranks, run[-1].children)}
        pending += branch.children.values()


def _only_child(branch: Branch) -> Branch | None:
    children = list(branch.children.values())
    return (
        children[0] if len(children) == 1 and len(children[0].ranks) == len(branch.ranks) else None
    )
