"""All the ranks' stacks, merged into one tree."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from hangscope.analysis.job.wording import short_set
from hangscope.model.capture import Capture, Frame, Node, Process, Stack, Thread
from hangscope.model.mpi_names import mpi_entry
from hangscope.reports.text import one_line

MAX_DEPTH = 400
MAX_INDENT = 40


@dataclass
class Branch:
    label: str
    ranks: set[int] = field(default_factory=set)
    children: dict[str, "Branch"] = field(default_factory=dict)


def frame_label(frame: Frame) -> str:
    module = os.path.basename(frame.module or "")
    if frame.file:
        line = f":{frame.line}" if frame.line else ""
        return one_line(f"{frame.function or '?'} at {os.path.basename(frame.file)}{line}", 200)
    return one_line(
        f"{frame.function or '?'} in {module}" if module else frame.function or "?", 200
    )


def merged_stacks(capture: Capture, every_thread: bool = False) -> Branch:
    """One child for each kind of process. Without `every_thread` it shows the ranks' main and MPI
    threads, down to the MPI call: below that, spinning ranks differ for no reason."""
    paths: dict[tuple[str, Stack, Stack], set[int]] = defaultdict(set)
    has_ranks = any(p.role == "rank" for node in capture.nodes for p in node.processes)
    for node in capture.nodes:
        on_node: dict[tuple[str, int | None, int | None], list[int]] = defaultdict(list)
        for process in node.processes:
            is_rank = process.role == "rank"
            for thread in process.threads:
                leads = (thread.tid == process.pid or thread.call) and (is_rank or not has_ranks)
                if (every_thread or leads) and (thread.stack, thread.python_stack) != (None, None):
                    ranks = on_node[_title(process, thread), thread.stack, thread.python_stack]
                    ranks += [process.rank] if is_rank and process.rank is not None else []
        for (title, native, python), ranks in on_node.items():
            paths[title, _stack(node, native), _stack(node, python)].update(ranks)

    root = Branch("")
    for (title, native_frames, python_frames), members in paths.items():
        branch = root
        for label in (title, *_labels(native_frames, python_frames, every_thread)):
            branch = branch.children.setdefault(label, Branch(label))
            branch.ranks |= members
    return root


def tree_lines(root: Branch) -> Iterator[str]:
    """Indented only where stacks part, so that deep ones stay readable."""
    pending = [(child, 0, True) for child in reversed(_in_order(root))]
    while pending:
        branch, depth, forks = pending.pop()
        ranks = f"[{short_set(branch.ranks)}] " if forks and branch.ranks else ""
        marker = "" if not depth else "+- " if forks else "   "
        yield f"{'   ' * min(max(depth - 1, 0), MAX_INDENT)}{marker}{ranks}{branch.label}"
        children = _in_order(branch)
        parts = len(children) > 1 or any(child.ranks != branch.ranks for child in children)
        pending += [(child, max(1, depth + parts), parts) for child in reversed(children)]


def stacks_text(capture: Capture, every_thread: bool = False) -> str:
    return "\n".join(tree_lines(merged_stacks(capture, every_thread))) + "\n"


def _in_order(branch: Branch) -> list[Branch]:
    return sorted(branch.children.values(), key=lambda b: (not b.ranks, min(b.ranks, default=0)))


def _stack(node: Node, index: int | None) -> Stack:
    return () if index is None else node.stacks[index]


def _title(process: Process, thread: Thread) -> str:
    role = "" if process.role == "rank" else f" ({process.role})"
    return one_line(process.name) + role + ("" if thread.tid == process.pid else ", other threads")


def _labels(native: Stack, python: Stack, whole: bool) -> list[str]:
    """Outermost first, with the Python frames in place of the interpreter's."""
    _, entry = mpi_entry(native)
    if entry is not None and not whole:
        native = native[entry:]
    if python:
        evaluating = (at for at, f in enumerate(native) if "PyEval_EvalFrame" in (f.function or ""))
        native = native[: next(evaluating, len(native))]
    labels = [frame_label(frame) for frame in reversed((*native, *python))][-MAX_DEPTH:]
    # A run of nameless frames in one library says no more than the first.
    return [
        label
        for label, previous in zip(labels, ["", *labels], strict=False)
        if label != previous or not label.startswith("?")
    ]
