"""Evaluating the conditions and arguments of the source, where some variables are not known."""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

MAX_LENGTH = 300
MAX_NUMBER = 1 << 64
Number = int | float
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": int,
    "mod": operator.mod,
    "ieor": operator.xor,
    "merge": lambda yes, no, test: yes if test else no,
}
_RANK = re.compile(r"(?i)(\w+\.)*((\w*_|my|world|mpi)?rank|my_?id|me)(\(\))?")
_FIRST_RANK = re.compile(r"\bis_?(global_zero|(local_)?(main|master|root|world_process_zero)\w*)\b")


def value_of(expression: str | None, variables: Mapping[str, Number]) -> Number | None:
    """Return the value of an expression, or None if it depends on something unknown."""
    node = _parsed(expression)
    return None if node is None else _value(node, variables)


def name_of(expression: str | None, variables: Mapping[str, Number]) -> str | None:
    """Return the variable that an expression such as `world if first else row` comes down to."""
    node = _parsed(expression)
    while isinstance(node, ast.IfExp):
        test = _value(node.test, variables)
        node = None if test is None else node.body if test else node.orelse
    name = None if node is None else ast.unparse(node)
    return None if name is None or "UNKNOWN" in name else name


def ranks_singled_out(condition: str | None) -> frozenset[int]:
    """Return the ranks that a condition names by their number, as `rank == 0` does."""
    root = _parsed(condition)
    if root is None:
        return frozenset()
    found = {0} if _FIRST_RANK.search(condition or "") else set()
    for node in ast.walk(root):
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            sides = node.left, node.comparators[0]
            for one, other in (sides, sides[::-1]):
                number = _value(other, {})
                is_exact = isinstance(node.ops[0], ast.Eq | ast.NotEq) or number == 0
                if is_exact and isinstance(number, int) and _RANK.fullmatch(ast.unparse(one)):
                    found.add(number)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            found |= {0} if _RANK.fullmatch(ast.unparse(node.operand)) else set()
    return frozenset(found)


@lru_cache(maxsize=4096)
def _parsed(expression: str | None) -> ast.expr | None:
    """The expression comes from a bundle, so it is only ever parsed, and never run."""
    if not expression or len(expression) > MAX_LENGTH:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(expression, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _value(node: ast.expr, variables: Mapping[str, Number]) -> Number | None:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.Name(id=name):
            return variables.get(name)
        case ast.BoolOp(op=op, values=operands):
            values = [_value(operand, variables) for operand in operands]
            deciding = isinstance(op, ast.Or)  # one true operand decides `or`, one false `and`
            if any(value is not None and bool(value) == deciding for value in values):
                return deciding
            return None if None in values else not deciding
        case ast.IfExp(test=test, body=body, orelse=orelse):
            holds = _value(test, variables)
            return None if holds is None else _value(body if holds else orelse, variables)
        case ast.UnaryOp(op=op, operand=operand):
            return _applied(_OPERATORS.get(type(op)), [operand], variables)
        case ast.Compare(left=left, ops=[ast.In()], comparators=[ast.Tuple(elts=members)]):
            return _applied(lambda one, *others: one in others, [left, *members], variables)
        case ast.BinOp(left=left, op=op, right=right):
            return _applied(_OPERATORS.get(type(op)), [left, right], variables)
        case ast.Compare(left=left, ops=[op], comparators=[right]):
            return _applied(_OPERATORS.get(type(op)), [left, right], variables)
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return _applied(_FUNCTIONS.get(name), arguments, variables)
    return None


def _applied(
    function: Callable[..., Any] | None, operands: list[ast.expr], variables: Mapping[str, Number]
) -> Number | None:
    values = [_value(operand, variables) for operand in operands]
    if function is None or None in values:
        return None
    try:
        result: Number = function(*values)
    except (ArithmeticError, TypeError, ValueError):
        return None
    return None if abs(result) > MAX_NUMBER else result
