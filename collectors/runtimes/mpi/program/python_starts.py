"""Which of mpi4py's calls started the collective that a line of Python waits for."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from hangscope.model.calls import meaning_of
from hangscope.model.capture import Node, Process

MAX_SOURCE_BYTES = 1 << 20
_COMPLETING = ("Wait", "wait", "Test", "test")


def name_collectives(process: Process, node: Node) -> None:
    """Name the collective of each thread that waits for just one, by reading its source file."""
    for thread in process.threads:
        call = thread.call
        if not call or len(call.operations or ()) != 1 or thread.python_stack is None:
            continue
        (operation,) = call.operations or ()
        frame = node.stacks[thread.python_stack][0]
        if operation.collective and not operation.collective.name and frame.file and frame.line:
            collective = replace(operation.collective, name=started_by(frame.file, frame.line))
            thread.call = replace(call, operations=(replace(operation, collective=collective),))


@cache
def started_by(file: str, line: int) -> str | None:
    """Return the call that made the request of a line such as `request.Wait()`, if only one can
    have.
    """
    path = Path(file)
    if not path.is_file() or path.stat().st_size > MAX_SOURCE_BYTES:
        return None
    tree = ast.parse(path.read_bytes())
    requests = [
        node.func.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        if node.func.attr in _COMPLETING and node.lineno == line
    ]
    if len(requests) != 1:
        return None
    (request,) = requests
    values = [request] if isinstance(request, ast.Call) else _last_values(tree, request, line)
    names = set(map(_start_in, values))
    return names.pop() if len(names) == 1 else None


def _last_values(tree: ast.AST, target: ast.expr, line: int) -> list[ast.expr]:
    """Return what the nearest statement before a line assigns to a target, in any of
    its branches."""
    wanted = ast.unparse(target)
    for block in reversed(list(_blocks_around(tree, line))):
        for statement in reversed([found for found in block if (found.end_lineno or 0) < line]):
            assignments = (node for node in ast.walk(statement) if isinstance(node, ast.Assign))
            if values := [a.value for a in assignments if wanted in map(ast.unparse, a.targets)]:
                return values
    return []


def _blocks_around(node: ast.AST, line: int) -> Iterator[list[ast.stmt]]:
    """Yield the lists of statements that hold a line, outermost first, within its own function."""
    blocks: list[list[ast.stmt]] = []
    while inner := _statement_at(node, line):
        block, node = inner
        blocks.append(block)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            blocks.clear()
    return iter(blocks)


def _statement_at(node: ast.AST, line: int) -> tuple[list[ast.stmt], ast.stmt] | None:
    for field in ("body", "orelse", "finalbody"):
        block = getattr(node, field, [])
        for statement in block:
            if statement.lineno <= line <= statement.end_lineno:
                return block, statement
    return None


def _start_in(value: ast.expr) -> str | None:
    if not isinstance(value, ast.Call) or not isinstance(value.func, ast.Attribute):
        return None
    name = f"MPI_{value.func.attr}"
    return name if meaning_of(meaning_of(name).blocking_form).is_collective else None
