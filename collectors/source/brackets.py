"""Splitting the arguments of a call, in any language that puts them in brackets."""

import re
from collections.abc import Mapping

_PUNCTUATION = re.compile(r"[][(){},]")


def arguments_at(code: str, opening: int) -> tuple[list[str], int]:
    """Return the arguments in the bracket that opens at an index, and the index just after it."""
    arguments, depth, start = [], 0, opening + 1
    for mark in _PUNCTUATION.finditer(code, opening):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if depth == 0 or (depth == 1 and mark[0] == ","):
            arguments.append(code[start : mark.start()].strip())
            start = mark.end()
        if depth == 0:
            break
    return [argument for argument in arguments if argument], start


def with_names_replaced(code: str, replacements: Mapping[str, str]) -> str:
    """Replace whole names, but not those of members."""
    return re.sub(r"(?<![\w.])[A-Za-z_]\w*", lambda name: replacements.get(name[0], name[0]), code)
