"""The loops and branches of one function, as the reader of each language finds them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec.structs import replace

from hangscope.model.capture import Block

MAX_TESTS = 6  # of one block
MAX_NAMES = 24
MAX_GUARDS = 2  # the last ones before a line
_NAME = re.compile(r"(?<![\w.>%])[A-Za-z_]\w*")
_NONBLOCKING_CALL = re.compile(r"\bmpi_i(?!nit|nfo|nter|s_)", re.IGNORECASE)
_INCREMENT = re.compile(
    r"\+\+\s*(\w+)|(?<![\w.>%])(\w+)\s*(?:\+\+|(?:\+=|=\s*\2\s*\+)\s*1\s*(?:[;,)]|$))", re.MULTILINE
)
_SUM = re.compile(
    r"(?<![\w.>%])(\w+)\s*(?:\+=|=\s*\1\s*\+)\s*([A-Za-z_]\w*)\s*(?:[;,)#]|$)", re.MULTILINE
)


class NotUnderstood(Exception):
    """Macros or conditional compilation hide the structure, or no function holds the line."""


@dataclass(eq=False)
class OpenBlock:
    kind: Literal["loop", "branch", "switch", "guard"]
    first: int
    tests: dict[int, str]  # the code of each, by its line
    index: str | None = None
    label: str | None = None  # by which Fortran leaves or ends it
    last: int = 0
    within: "OpenBlock | None" = None  # the loop with which a guard ends
    condition: str | None = None  # that holds inside it, in the file's language


class Statement(NamedTuple):
    """The code of a simple statement, its lines, and the blocks that were open around it."""

    code: str
    first: int
    last: int
    blocks: tuple[OpenBlock, ...]


@dataclass
class Outline:
    """The blocks of one function. A reader calls `open`, `close` and `leave` in source order."""

    code: list[str]  # the file's lines, without comments and the insides of strings
    first: int  # the function's header
    last: int
    blocks: list[OpenBlock] = field(default_factory=list)
    unclosed: list[OpenBlock] = field(default_factory=list)
    declared_empty: dict[str, int] = field(default_factory=dict)  # with no value, on these lines
    parameters: list[str] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)

    def note(self, code: str, first: int, last: int) -> None:
        """Keep a statement that may call something."""
        if "(" in code or code.startswith("call "):
            exits = (b for b in self.blocks if b.kind == "guard" and self._still_holds(b, first))
            self.statements.append(Statement(code, first, last, (*self.unclosed, *exits)))

    def _still_holds(self, guard: OpenBlock, line: int) -> bool:
        return guard.within in self.unclosed if guard.within else line <= guard.last

    def open(self, block: OpenBlock) -> OpenBlock:
        self.blocks.append(block)
        self.unclosed.append(block)
        return block

    def close(self, line: int) -> OpenBlock:
        if not self.unclosed:
            raise NotUnderstood(f"line {line} ends a block that was not begun")
        self.unclosed[-1].last = line
        return self.unclosed.pop()

    def leave(self, loop: OpenBlock | None) -> None:
        """Note a statement that leaves `loop`. The branches around it become tests of that loop."""
        if loop:
            for block in self.unclosed[self.unclosed.index(loop) + 1 :]:
                if block.kind != "loop":
                    loop.tests |= block.tests

    def skip(self, line: int, loop: OpenBlock | None = None, until: int | None = None) -> None:
        """Note a statement that skips the code after it.

        After `if (c) return` or `if (c) continue`, the rest of the function or of the loop is as
        good as under a branch. `until` is where a jump lands."""
        inner = self.unclosed[self.unclosed.index(loop) + 1 :] if loop else self.unclosed
        if inner and all(block.kind != "loop" for block in inner):
            guard = OpenBlock("guard", line, inner[-1].tests, within=loop, last=until or self.last)
            if all(block.condition for block in inner):
                guard.condition = f"not ({' and '.join(f'({b.condition})' for b in inner)})"
            self.blocks.append(guard)

    def innermost(self, *kinds: str) -> OpenBlock | None:
        return next((block for block in reversed(self.unclosed) if block.kind in kinds), None)

    def around(self, line: int) -> list[OpenBlock]:
        """Return the blocks that hold a line, innermost first."""
        return [b for b in reversed(self.blocks) if b.first <= line <= (b.within or b).last]

    def enclosing(
        self, line: int, spell: Callable[[str | None], str | None] = lambda _: None
    ) -> tuple[Block, ...]:
        """Return their records. `spell` turns a condition into a Python expression."""
        around = self.around(line)
        early = [block for block in around if block.kind == "guard"][MAX_GUARDS:]
        return tuple(
            self._record(block, spell(block.condition)) for block in around if block not in early
        )

    def unset_at(self, line: int, variables: Iterable[str]) -> tuple[str, ...]:
        """Return those of `variables` that are not shown to have a value at a line.

        A variable has one if the code uses it on every way to the line, or if a block around the
        line tests it. Any other may hold only what was left in its memory."""
        tested = {name for block in self.enclosing(line) for name in block.names}
        uses: dict[str, list[int]] = defaultdict(list)
        for number in range(self.first, self.last + 1):
            code = self.code[number - 1]
            for name in re.findall(r"\w+", code):
                is_given_later = number >= line or _NONBLOCKING_CALL.search(code)
                is_earlier_use = number > self.declared_empty.get(name, 0) and not is_given_later
                uses[name] += [number] * is_earlier_use
        return tuple(
            name
            for name in variables
            if name in uses and name not in tested and not self._is_on_every_way(uses[name], line)
        )

    def _is_on_every_way(self, uses: list[int], line: int) -> bool:
        """Return whether the code cannot reach `line` without passing one of the earlier `uses`."""
        avoidable = [
            block
            for block in self.blocks
            if block.kind in ("branch", "switch") and not block.first <= line <= block.last
        ]
        around = [[b for b in avoidable if b.first <= use <= b.last] for use in uses]
        # The two arms of an if and its else have the same tests.
        arms = {blocks[0] for blocks in around if len(blocks) == 1}
        has_both_arms = len({tuple(arm.tests) for arm in arms}) < len(arms)
        return has_both_arms or not all(around)

    def _record(self, block: OpenBlock, condition: str | None) -> Block:
        tests = tuple(sorted(block.tests))[:MAX_TESTS]
        names = _distinct(name for test in block.tests.values() for name in names_in(test))
        if block.kind != "loop":
            last = (block.within or block).last
            return Block("branch", block.first, last, tests, names, condition=condition)
        body = "\n".join(self.code[block.first - 1 : block.last])
        counters = _distinct(before or after for before, after in _INCREMENT.findall(body))
        # After the loop its index tells how far it went, unless it is left early or used again.
        is_reused = sum(other.index == block.index for other in self.blocks) > 1
        index = block.index if len(tests) == 1 and not is_reused else None
        sums = dict.fromkeys(pair for pair in _SUM.findall(body) if pair[0] in names)
        loop = Block("loop", block.first, block.last, tests, names, counters, index)
        return replace(loop, increments=tuple(sums)[:MAX_NAMES])


def names_in(code: str) -> list[str]:
    """Return the names of the variables and functions in some code, without those of members."""
    return _NAME.findall(re.sub(r"(?<!-)>|\.(?:and|or|not|[gl][et]|eqv?|ne(?:qv)?)\.", " ", code))


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))[:MAX_NAMES]
