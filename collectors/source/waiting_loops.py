"""Python loops that do nothing but wait, as their source shows."""

import ast
import re
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from hangscope.model.capture import Frame, Stack
from hangscope.model.frames.python_names import plain_name
from hangscope.model.frames.user_code import is_standard_script

MAX_SOURCE_BYTES = 1 << 20
MAX_DEPTH = 12
MAX_CALL_DEPTH = 3  # under a loop that never rests, which may as well be `while step(): pass`
_RESTS = re.compile(r"sleep|sched_yield|wait")
_REPORTS = re.compile(r"print|debug|info|warn(ing)?|log|write|flush")
_LOOKS = re.compile(
    r"time|monotonic|perf_counter|Wtime|min|max|len|is_?\w+|has_\w+"
    r"|\w*(exists|nowait|poll|[Tt]est|[Pp]robe|check|read|stat|status|ready|done)\w*"
)
_EXITS = (ast.Break, ast.Return)
_PATH_ARGUMENT = re.compile(r"(l?exists|isfile|isdir|l?stat|access|open|mkdir)")
_PATH_METHOD = re.compile(r"exists|is_file|is_dir|stat|touch|mkdir")


class WaitingLoop(NamedTuple):
    frame: Frame
    path: str | None  # the expression for a file that it looks at
    rests: bool = False  # one that never does may hide its work in its test


def has_source(stack: Stack) -> bool:
    return all(_loops_in(frame.file or "") is not None for frame in stack[:1])


def waiting_loop(stack: Stack, has_long_rounds: bool = False) -> WaitingLoop | None:
    """Returns the innermost loop of a stack that only rests, reports and tests. It may block.

    With `has_long_rounds`, what it fetches between its rests is work, unless its exit tests that.
    """
    if _is_between_tasks(stack):
        return WaitingLoop(stack[0], None)
    for depth, frame in enumerate(stack[:MAX_DEPTH]):
        loops = _loops_in(frame.file or "") or ()
        around = [loop for loop in loops if loop.lineno <= (frame.line or 0) <= _last_line(loop)]
        for loop in around[-1:]:
            rests = any(_RESTS.fullmatch(_name_of(call)) for call in _calls_in(loop))
            may_assign = rests and not depth and not has_long_rounds
            polls = _fetched_for_exit_test(loop) if rests else []
            if (rests or depth <= MAX_CALL_DEPTH) and _only_waits(loop, may_assign, polls):
                return WaitingLoop(frame, _path_looked_at(loop), rests)
    return None


def _is_between_tasks(stack: Stack) -> bool:
    """An event loop that is busy with nothing but itself has tasks that only yield to it."""
    inner = list(takewhile(is_standard_script, stack))
    return any(plain_name(frame) == "_run_once" for frame in inner)


@lru_cache(maxsize=256)
def _loops_in(file: str) -> list[ast.While | ast.For] | None:
    """Returns the loops with no end in sight, outer ones first, or None if there is no source."""
    try:
        if Path(file).stat().st_size > MAX_SOURCE_BYTES:
            return None
        nodes = ast.walk(ast.parse(Path(file).read_bytes()))
    except (OSError, SyntaxError, ValueError):
        return [] if file.startswith("<frozen ") else None
    return [
        node
        for node in nodes
        if isinstance(node, ast.While) or (isinstance(node, ast.For) and _is_endless(node))
    ]


def _is_endless(loop: ast.For) -> bool:
    return isinstance(loop.iter, ast.Call) and _name_of(loop.iter) in ("count", "repeat")


def _fetched_for_exit_test(loop: ast.While | ast.For) -> list[ast.Assign]:
    """Returns the assignments that decide whether a loop ends, unless they build on its last round.

    However much they cost, they are a poll."""
    tests = [loop.test] if isinstance(loop, ast.While) else []
    for node in ast.walk(loop):
        if isinstance(node, ast.If) and any(isinstance(n, _EXITS) for n in ast.walk(node)):
            tests.append(node.test)
    needed = set().union(*map(_names_in, tests))
    assignments = [node for node in ast.walk(loop) if isinstance(node, ast.Assign)]
    fetched = []
    for node in sorted(assignments, key=lambda n: (n.lineno, n.col_offset), reverse=True):
        targets = set().union(*map(_names_in, node.targets))
        if targets & needed and not targets & _names_in(node.value):
            fetched.append(node)
            needed |= _names_in(node.value)
    return fetched


def _only_waits(loop: ast.While | ast.For, may_assign: bool, polls: list[ast.Assign]) -> bool:
    """A loop that rests, and is not inside any of its calls, may fetch whatever it tests."""
    tested = _names_in(loop.test) if isinstance(loop, ast.While) else set()
    for node in (node for statement in loop.body for node in ast.walk(statement)):
        match node:
            case ast.For() | ast.While():
                return False
            case ast.Expr(value=ast.Call() as call):
                name = _name_of(call)
                if not any(kind.fullmatch(name) for kind in (_RESTS, _REPORTS, _LOOKS)):
                    return False
            case ast.AugAssign(target=ast.Name(id=counter), value=step):
                if not may_assign and (counter in tested or not isinstance(step, ast.Constant)):
                    return False
            case ast.Assign(value=value) if not may_assign and node not in polls:
                calls = _calls_in(value)
                is_read = isinstance(value, ast.Attribute | ast.Subscript | ast.Constant)
                if not (calls or is_read) or not all(_LOOKS.fullmatch(_name_of(c)) for c in calls):
                    return False
            case ast.AugAssign() | ast.Yield():
                return False
    return True


def _path_looked_at(loop: ast.While | ast.For) -> str | None:
    """A file that is opened to be written is a log, unless it must not exist yet."""
    for call in _calls_in(loop):
        name, text = _name_of(call), ast.unparse(call)
        if name == "open" and re.search(r"""['"][wa][b+]*['"]|O_APPEND""", text):
            continue
        if call.args and _PATH_ARGUMENT.fullmatch(name):
            return ast.unparse(call.args[0])
        if isinstance(call.func, ast.Attribute) and _PATH_METHOD.fullmatch(name):
            return ast.unparse(call.func.value)
    return None


def _calls_in(tree: ast.AST) -> list[ast.Call]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call)]


def _names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _name_of(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _last_line(loop: ast.stmt) -> int:
    return loop.end_lineno or loop.lineno
