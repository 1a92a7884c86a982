"""Expanding those of a C file's own macros that hide a branch or a call of MPI."""

import re

from .brackets import arguments_at, with_names_replaced

MAX_MACROS = 50
MAX_BODY = 1000  # characters
_DEFINITION = re.compile(
    r"^[ \t]*#[ \t]*define[ \t]+(\w+)(?:\(([^)\n]*)\))?((?:[^\\\n]|\\.)*)", re.MULTILINE | re.DOTALL
)
_NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)'|\\\n""", re.DOTALL)
_BRANCH = re.compile(r"\s*if\s*\([^;{}]*\)\s*$")
_CALL = re.compile(r"\bMPI_(?!Abort|Error_|Finalize|Comm_rank|Wtime)\w+\s*\(")


def definitions_in(text: str) -> list[tuple[str, str | None, str]]:
    """Return the name, the parameters and the body of each macro."""
    found = _DEFINITION.finditer(text)
    return [(macro[1], macro[2], _NOT_CODE.sub(" ", macro[3]).strip()) for macro in found]


def with_macros_expanded(code: str, text: str) -> str:
    """Return the code with each line where it was. `text` is the file, with its #define lines."""
    hiding = [
        (name, parameters, body)
        for name, parameters, body in definitions_in(text)
        if len(body) < MAX_BODY and (_BRANCH.match(body) or _CALL.search(body))
    ]
    for name, parameters, body in hiding[:MAX_MACROS]:
        pattern = rf"\b{name}\b" if parameters is None else rf"\b{name}\s*(?=\()"
        pieces, done = [], 0
        for use in re.finditer(pattern, code):
            if use.start() < done:
                continue
            arguments, end = (
                ([], use.end()) if parameters is None else arguments_at(code, use.end())
            )
            values = dict(zip(re.findall(r"\w+", parameters or ""), arguments, strict=False))
            expansion = with_names_replaced(body, values).replace("\n", " ")
            pieces += [
                code[done : use.start()],
                expansion,
                "\n" * code.count("\n", use.start(), end),
            ]
            done = end
        code = "".join([*pieces, code[done:]])
    return code
