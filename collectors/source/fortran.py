"""Fortran, in free and fixed form. Names are in lower case, as debug info has them."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from .outline import NotUnderstood, OpenBlock, Outline

_NOT_CODE = re.compile(r"""'[^'\n]*'|"[^"\n]*"|![^\n]*|^\#[^\n]*""", re.MULTILINE)
_FIXED_FORM_COMMENT = re.compile(r"^[c*][^\n]*", re.MULTILINE)
_CONTINUATION_COLUMN = 5
_BEGINNING = re.compile(r"(?!end)([\w(),=*\s]+\s)?(subroutine|function|program)\s+\w+\s*(\(|$)")
_END = re.compile(r"end\s*((subroutine|function|program)\b.*)?$")
_PREFIX = re.compile(r"(?:(?P<number>\d+)\s+)?(?:(?P<name>\w+)\s*:(?!:)\s*)?")
_DO = re.compile(r"do\b\s*(?:(?P<end>\d+)\s*,?\s*)?(?P<test>(?:\w.*)?)$")
_COUNTED = re.compile(r"(\w+)\s*=((?:[^,()]|\([^()]*\))+),((?:[^,()]|\([^()]*\))+)$")
_DECLARATION = re.compile(
    r"(?:integer|real|logical|double\s*precision)(?:\s*\([^()]*\)|\s*\*\d+)?\s*(?:::|\s)([\w\s,]+)$"
)


class Statement(NamedTuple):
    text: str
    first: int  # a line, as is the next
    last: int


def outline_of(text: str, line: int, is_fixed_form: bool = False) -> Outline:
    """Return the outline of the procedure that holds a line, or raise NotUnderstood."""
    code, procedures = _parsed(text, is_fixed_form)
    procedure = next((p for p in procedures if p[0].first <= line <= p[-1].last), None)
    if not procedure:
        raise NotUnderstood(f"no procedure holds line {line}")
    outline = Outline(code, procedure[0].first, procedure[-1].last)
    for statement in procedure:
        prefix = _PREFIX.match(statement.text)
        assert prefix
        _add(outline, statement._replace(text=statement.text[prefix.end() :]), prefix["name"])
        while prefix["number"] and outline.unclosed:  # `do 10` ends at the statement numbered 10
            if outline.unclosed[-1].label != prefix["number"]:
                break
            outline.close(statement.last)
    if outline.unclosed:
        raise NotUnderstood(f"the block on line {outline.unclosed[-1].first} has no end")
    outline.parameters = re.findall(r"\w+", procedure[0].text.partition("(")[2].partition(")")[0])
    for argument in re.findall(r"\w+", procedure[0].text):
        outline.declared_empty.pop(argument, None)
    return outline


@lru_cache(maxsize=16)
def _parsed(text: str, is_fixed_form: bool) -> tuple[list[str], list[list[Statement]]]:
    """Return the file's code, and each procedure's own statements. Inner procedures come first."""
    text = _FIXED_FORM_COMMENT.sub("", text.lower()) if is_fixed_form else text.lower()
    code = _NOT_CODE.sub("", text).split("\n")
    procedures = []
    nested: list[list[Statement]] = [[]]  # a main program needs no first statement
    for statement in _statements(code, is_fixed_form):
        if _BEGINNING.match(statement.text):
            nested.append([])
        nested[-1].append(statement)
        if _END.match(statement.text):
            procedures.append(nested.pop())
            nested = nested or [[]]
    return code, procedures


def _statements(code: list[str], is_fixed_form: bool) -> Iterator[Statement]:
    joined, first, last = "", 0, 0
    for number, line in enumerate([*code, "end"], start=1):
        text = line.strip()
        if not text:
            continue
        if is_fixed_form and line.startswith(" " * _CONTINUATION_COLUMN) and line[5] not in " 0":
            joined += text[1:]
        elif joined.endswith("&"):
            joined = joined[:-1] + text.removeprefix("&")
        else:
            parts = filter(None, map(str.strip, joined.split(";")))
            yield from (Statement(part, first, last) for part in parts)
            joined, first = text, number
        last = number


def _add(outline: Outline, statement: Statement, name: str | None) -> None:
    text, first, last = statement
    if re.match(r"if\s*\(", text):
        test, rest = _bracketed(text)
        outline.open(OpenBlock("branch", first, {first: test}, condition=test))
        if not re.fullmatch(r"then", rest):
            _add(outline, statement._replace(text=rest), None)
            outline.close(last)
    elif re.match(r"else(\s*if\s*\(|\s*$|\s+(?!where)\w+$)", text):
        tests = outline.close(first - 1).tests
        own = {first: _bracketed(text)[0]} if "(" in text else {}
        failed = [f"not ({test})" for test in tests.values()]
        condition = " and ".join([*failed, *(f"({test})" for test in own.values())])
        outline.open(OpenBlock("branch", first, tests | own, condition=condition))
    elif re.match(r"select\s*(case|type|rank)\s*\(", text):
        outline.open(OpenBlock("switch", first, {first: _bracketed(text)[0]}))
    elif loop := _DO.match(text):
        counted = _COUNTED.match(loop["test"])
        tests = {first: loop["test"].removeprefix("while")}
        outline.open(OpenBlock("loop", first, tests, counted and counted[1], loop["end"] or name))
    elif re.match(r"end\s*(if|do|select)(\s+\w+)?$", text):
        outline.close(last)
    elif leaving := re.fullmatch(r"exit(?:\s+(\w+))?", text):
        named = (block for block in outline.unclosed if block.label == leaving[1])
        outline.leave(next(named, None) if leaving[1] else outline.innermost("loop"))
    elif text == "return":
        outline.skip(last)
    elif re.fullmatch(r"cycle(\s+\w+)?", text):
        outline.skip(last, outline.innermost("loop"))
    elif jump := re.fullmatch(r"go\s*to\s*(\d+)", text):
        later = range(last, outline.last)
        label = (n for n in later if outline.code[n].split()[:1] == [jump[1]])
        outline.skip(last, until=next(label, last))
    elif declared := _DECLARATION.match(text):
        outline.declared_empty |= dict.fromkeys(re.findall(r"\w+", declared[1]), last)
    elif not _BEGINNING.match(text):
        outline.note(text, first, last)


def _bracketed(text: str) -> tuple[str, str]:
    """Return what is in the first pair of brackets, and what follows it."""
    start, depth = text.index("("), 0
    for at in range(start, len(text)):
        depth += (text[at] == "(") - (text[at] == ")")
        if not depth:
            return text[start + 1 : at], text[at + 1 :].strip()
    raise NotUnderstood("its brackets do not match")
