"""The loops and branches of Python source, found by Python's own parser."""

import ast
import warnings
from collections.abc import Iterable
from functools import lru_cache

from .outline import NotUnderstood, OpenBlock, Outline

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def outline_of(text: str, line: int) -> Outline:
    """Return the outline of the function or module that holds a line, or raise NotUnderstood."""
    code = text.split("\n")
    try:
        module = _parsed(text)
        outline = Outline(code, 1, len(code))
        function = _function_around(module, line)
        if function:
            outline.parameters = [argument.arg for argument in function.args.args]
        _add_all(outline, (function or module).body)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise NotUnderstood(str(error)) from None
    return outline


@lru_cache(maxsize=4)
def _parsed(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def _function_around(node: ast.AST, line: int) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    """Return the innermost function that holds a line."""
    for child in ast.iter_child_nodes(node):
        if getattr(child, "lineno", 0) <= line <= (getattr(child, "end_lineno", 0) or 0):
            own = child if isinstance(child, _FUNCTIONS) else None
            return _function_around(child, line) or own
    return None


def _add_all(outline: Outline, nodes: Iterable[ast.AST]) -> None:
    for node in nodes:
        if isinstance(node, ast.If):
            tests = {node.lineno: _names_in(node.test)}
            if tests[node.lineno] != "__name__":
                test = ast.unparse(node.test)
                outline.note(test, node.lineno, node.test.end_lineno or node.lineno)
                arm = OpenBlock("branch", node.lineno, tests, condition=test)
                _add_block(outline, arm, node.body)
                if node.orelse:
                    first = _line_of_else(outline, node.orelse[0])
                    arm = OpenBlock("branch", first, tests, condition=f"not ({test})")
                    _add_block(outline, arm, node.orelse)
                continue
        if isinstance(node, ast.Expr | ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return):
            outline.note(ast.unparse(node), node.lineno, node.end_lineno or node.lineno)
        if isinstance(node, ast.While | ast.For | ast.AsyncFor):
            parts = [node.test] if isinstance(node, ast.While) else [node.target, node.iter]
            tests = {node.lineno: " ".join(map(_names_in, parts))}
            _add_block(outline, OpenBlock("loop", node.lineno, tests), node.body)
            _add_all(outline, node.orelse)
        elif isinstance(node, ast.Break | ast.Return):
            outline.leave(outline.innermost("loop"))
            outline.skip(node.lineno)
        elif isinstance(node, ast.Continue):
            outline.skip(node.lineno, outline.innermost("loop"))
        elif not isinstance(node, (*_FUNCTIONS, ast.expr)):
            _add_all(outline, ast.iter_child_nodes(node))


def _names_in(test: ast.expr) -> str:
    return " ".join(node.id for node in ast.walk(test) if isinstance(node, ast.Name))


def _add_block(outline: Outline, block: OpenBlock, body: list[ast.stmt]) -> None:
    outline.open(block)
    _add_all(outline, body)
    outline.close(body[-1].end_lineno or block.first)


def _line_of_else(outline: Outline, first: ast.stmt) -> int:
    above = range(first.lineno, 0, -1)
    return next((n for n in above if outline.code[n - 1].lstrip().startswith("el")), first.lineno)
