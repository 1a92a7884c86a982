"""C and C++, as far as their braces and keywords show without a preprocessor."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from .macros import with_macros_expanded
from .outline import NotUnderstood, OpenBlock, Outline

_NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.){1,4}'"""
    r"|^[ \t]*\#(?:[^\\\n]|\\.)*",
    re.DOTALL | re.MULTILINE,
)
_OTHER_BRANCH = re.compile(r"^[ \t]*#\s*el(?:se|if)\b.*?^[ \t]*#\s*endif", re.DOTALL | re.MULTILINE)
_TOKEN = re.compile(r"\w+|\+\+|->|::|[-+<>=!]=|\S")
_FUNCTION_HEADER = re.compile(r"\)[\s\w:&<>*-]*$")
_SCALAR = r"(?:unsigned|int|long|short|float|double|bool|\w+_t|Petsc(?:Int|Real|Scalar|MPIInt))"
_DECLARATION = re.compile(rf"(?:^|[;{{])\s*(?:{_SCALAR}\s+)+(?P<names>[\w\s,=.*+\[\]-]+)(?=;)")
_STATEMENTS = ("if", "for", "while", "do", "switch", "else", "return", "break", "continue")
_BOUNDARIES = (*_STATEMENTS, "{", "}")
MAX_HEADER = 2000  # characters


class _Token(NamedTuple):
    text: str
    line: int


def outline_of(text: str, line: int) -> Outline:
    """Return the outline of the function that holds a line, or raise NotUnderstood."""
    code, braces = _parsed(text)
    header, start, end = _function_around(code, braces, line)
    first, opening = code.count("\n", 0, header) + 1, code.count("\n", 0, start) + 1
    body = list(enumerate(code[start:end].split("\n"), opening))
    outline = Outline(code.split("\n"), first, body[-1][0])
    outline.parameters = re.findall(r"(\w+)\s*(?:\[[^]]*\]\s*)?[,)]", code[header:start])
    tokens = [_Token(word, number) for number, text in body for word in _TOKEN.findall(text)]
    try:
        _Parser(tokens, outline).statement()
    except (IndexError, RecursionError):
        raise NotUnderstood("its brackets do not match") from None
    for number, its_text in body:
        for found in _DECLARATION.finditer(its_text):
            for name in map(str.strip, found["names"].split(",")):
                if name.isidentifier() and len(re.findall(rf"\b{name}\b", its_text)) == 1:
                    outline.declared_empty[name] = number
    return outline


@lru_cache(maxsize=16)
def _parsed(text: str) -> tuple[str, list[tuple[int, int]]]:
    """Return the file's code and its pairs of braces.

    Where the branches of an #if each open a brace, only the first branch is read."""
    for kept in (text, _OTHER_BRANCH.sub(_blank, text)):
        code = with_macros_expanded(_NOT_CODE.sub(_blank, kept), kept)
        opened, pairs = [], []
        for brace in re.finditer(r"[{}]", code):
            if brace[0] == "{":
                opened.append(brace.start())
            elif opened:
                pairs.append((opened.pop(), brace.end()))
        if len(pairs) == code.count("{") == code.count("}"):
            return code, pairs
    raise NotUnderstood("its braces do not match")


def _blank(found: re.Match[str]) -> str:
    return " " + "\n" * found[0].count("\n")


def _function_around(code: str, braces: list[tuple[int, int]], line: int) -> tuple[int, int, int]:
    """Return where the header of a line's function starts, and where its body starts and ends."""
    lines = code.split("\n", line)
    line_start = sum(len(text) + 1 for text in lines[: line - 1])
    line_end = line_start + len(lines[min(line, len(lines)) - 1])
    around = [(start, end) for start, end in braces if start <= line_end and end > line_start]
    for start, end in reversed(around):  # past namespaces and classes
        header = re.split(r"[;{}]", code[max(0, start - MAX_HEADER) : start])[-1].lstrip()
        if _FUNCTION_HEADER.search(header):
            return start - len(header), start, end
    raise NotUnderstood(f"no function holds line {line}")


class _Parser:
    def __init__(self, tokens: list[_Token], outline: Outline) -> None:
        self._tokens, self._at, self._outline = tokens, 0, outline

    def statement(self) -> None:
        word, line = self._tokens[self._at]
        if word == "{":
            self._at += 1
            while not self._skip("}"):
                self.statement()
        elif self._skip("if"):
            self._skip("constexpr")
            tests = {line: self._bracketed()}
            self._outline.note(tests[line], line, self._tokens[self._at - 1].line)
            self._body(OpenBlock("branch", line, tests, condition=tests[line]))
            if self._skip("else"):
                first = self._tokens[self._at - 1].line
                self._body(OpenBlock("branch", first, tests, condition=f"not ({tests[line]})"))
        elif self._skip("for"):
            parts = self._bracketed().split(";")
            step = re.fullmatch(r" *(?:\+\+ (\w+)|(\w+) (?:\+\+|\+= 1)) *", parts[-1])
            index = step and (step[1] or step[2])
            self._body(OpenBlock("loop", line, {line: parts[len(parts) // 2]}, index))
        elif self._skip("while"):
            self._body(OpenBlock("loop", line, {line: self._bracketed()}))
        elif self._skip("switch"):
            self._switch(line, self._bracketed())
        elif self._skip("do"):
            self._do_loop(line)
        else:
            self._note_statement()
            self._simple_statement()

    def _note_statement(self) -> None:
        """Keep the code from here up to a semicolon, a brace or the next statement."""
        end = self._at + 1
        while self._tokens[end - 1].text != ";" and self._tokens[end].text not in _BOUNDARIES:
            end += 1
        tokens = self._tokens[self._at : end]
        code = " ".join(token.text for token in tokens)
        self._outline.note(code, tokens[0].line, tokens[-1].line)

    def _body(self, block: OpenBlock) -> None:
        self._outline.open(block)
        self.statement()
        self._outline.close(self._tokens[self._at - 1].line)

    def _switch(self, line: int, test: str) -> None:
        """Read a switch, with each of its cases as a branch."""
        outline, tests = self._outline, {line: test}
        switch = outline.open(OpenBlock("switch", line, tests))
        values: list[str] = []
        has_left = True  # otherwise the last case falls through into the next
        if not self._skip("{"):
            self.statement()
        else:
            while not self._skip("}"):
                word, first = self._tokens[self._at]
                if word not in ("case", "default"):
                    has_left = word in ("break", "return", "continue", "{")
                    self.statement()
                    continue
                condition = self._case(test, values)
                if has_left and outline.unclosed[-1] is not switch:
                    outline.close(first - 1)
                if has_left:
                    outline.open(OpenBlock("branch", first, tests, condition=condition))
                else:
                    outline.unclosed[-1].condition = None
                has_left = False
        while switch in outline.unclosed:
            outline.close(self._tokens[self._at - 1].line)

    def _case(self, test: str, values: list[str]) -> str:
        """Read a label, add its value to those of the earlier cases, and return its condition."""
        start = self._at + 1
        while not self._skip(":"):
            self._at += 1
        value = " ".join(token.text for token in self._tokens[start : self._at - 1])
        if not value:
            return " and ".join(f"({test}) != ({other})" for other in values) or "1"
        values.append(value)
        return f"({test}) == ({value})"

    def _do_loop(self, line: int) -> None:
        loop = OpenBlock("loop", line, {})
        self._body(loop)
        if not self._skip("while"):
            raise NotUnderstood(f"the do on line {line} has no while")
        loop.last = self._tokens[self._at - 1].line
        loop.tests[loop.last] = self._bracketed()
        self._skip(";")
        if loop.tests[loop.last] in ("0", "false"):  # only a way to group statements
            loop.last = 0

    def _simple_statement(self) -> None:
        """Read a statement that opens no block.

        A label, or a macro with no semicolon, ends where a keyword follows it."""
        line = self._tokens[self._at].line
        if self._skip("break"):
            left = self._outline.innermost("loop", "switch")
            self._outline.leave(left if left and left.kind == "loop" else None)
        elif self._skip("continue"):
            self._outline.skip(line, self._outline.innermost("loop"))
        elif self._skip("return") or self._skip("goto"):
            self._outline.skip(line, until=self._line_before_label())
            # In a loop that has an end of its own, these mostly handle errors.
            loop = self._outline.innermost("loop")
            is_endless = loop and loop.tests.get(loop.first, "1").strip() in ("", "1", "true")
            self._outline.leave(loop if is_endless else None)
        else:
            self._skip("else")
        depth = 0
        while depth or not self._skip(";"):
            word = self._tokens[self._at].text
            if word == "}" and depth:  # of an initialiser or a macro's argument
                raise IndexError
            if not depth and (word == "}" or word in _STATEMENTS):
                return
            if word == "{":
                self.statement()
                if not depth:
                    self._skip(";")
                    return
            else:
                depth += (word == "(") - (word == ")")
                self._at += 1

    def _line_before_label(self) -> int | None:
        """Return the line before the label of the goto that has just been read."""
        jump, label = (token.text for token in self._tokens[self._at - 1 : self._at + 1])
        later = pairwise(self._tokens[self._at :]) if jump == "goto" else ()
        return next((a.line - 1 for a, b in later if (a.text, b.text) == (label, ":")), None)

    def _bracketed(self) -> str:
        start, depth = self._at, 0
        while depth or self._at == start:
            word = self._tokens[self._at].text
            depth += (word == "(") - (word == ")")
            self._at += 1
        words = " ".join(token.text for token in self._tokens[start + 1 : self._at - 1])
        return re.sub(r" (\.|->) ", r"\1", words)

    def _skip(self, word: str) -> bool:
        is_there = self._tokens[self._at].text == word
        self._at += is_there
        return is_there
