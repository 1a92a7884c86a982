"""Finding the communication calls that lie before and after a line of the source."""

import re
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from typing import Literal, NamedTuple

from hangscope.model.calls import FINALIZE, meaning_of
from hangscope.model.capture import Guard, SourceCall
from hangscope.model.frames.python_names import ASYNC_SAVE
from hangscope.model.frames.shmem_names import PUT, WRITES_TO_A_PE

from .brackets import arguments_at
from .conditions import Speller, changed_in
from .files import SourceFile
from .outline import OpenBlock, Outline, Statement

MAX_CALLS = 40  # on each side of a line
MAX_STATEMENTS = 1500  # that are looked at for one line, with those of helpers
MAX_DEPTH = 3  # of helpers that call helpers
MAX_CHARACTERS = 400_000  # a larger file takes too long to search
UNKNOWN = "UNKNOWN"
_USE = re.compile(r"(?<![\w.])(?:call )?((?:\w+\.)*)(\w+)\s*(?=\(|$)")
_FUNCTIONS = {
    "c": re.compile(r"\b(?!(?:if|for|while|switch)\b)(\w+)\s*\([^;{}()]*\)\s*(?:const\s*)?\{"),
    "fortran": re.compile(r"^(?!\s*end).*\b(?:subroutine|function)\s+(\w+)", re.MULTILINE),
    "python": re.compile(r"\bdef (\w+)"),
}
_MAKES_COMMUNICATOR = re.compile(r"(\w+) *=[^=\n]*(?:COMM_|\.(?:Split|Dup|Clone|Create|Sub|Merge))")
# Where mpi4py's methods have the peer or the root. The tag follows the peer.
_KEYWORDS = ("dest", "source", "root")
_METHOD_PLACES = {"Probe": 0, "Iprobe": 0, "Mprobe": 0, "Bcast": 1, "Gather": 2, "Scatter": 2}
_METHOD_PLACES |= {"Gatherv": 2, "Scatterv": 2, "Reduce": 3}
_PICKLED_PLACES = {"Gather": 1, "Scatter": 1, "Reduce": 2}


class _Found(NamedTuple):
    """A call, as seen from the statement that leads to it."""

    name: str
    peer: str | None
    tag: str | None
    group: str | None
    guards: tuple[Guard, ...] = ()  # those inside helpers
    is_in_loop: bool = False  # inside a helper


class _File:
    """What is known of a whole file: its constants, and where its functions are."""

    def __init__(self, source: SourceFile, code: str) -> None:
        self.language = source.language
        if self.language == "python":
            code = re.sub(r"#.*", "", code)
        is_small = len(code) < MAX_CHARACTERS
        self.code = code if is_small else ""
        self.speller = Speller(self.language, self.code, source.text if is_small else "")
        self.outline = cache(source.outline)
        self.ends_of_headers = {
            found[1]: found.end() for found in _FUNCTIONS[self.language].finditer(self.code)
        }

    def is_communicator(self, name: str) -> bool:
        """Say whether a Python variable may be one of mpi4py's, and not a socket or a plot."""
        return "mpi4py" in self.code and (
            name in self._made or bool(re.search("(?i)comm|world", name))
        )

    @cached_property
    def _made(self) -> set[str]:
        return set(_MAKES_COMMUNICATOR.findall(self.code))

    def function(self, name: str) -> Outline | None:
        end = self.ends_of_headers.get(name)
        return None if end is None else self.outline(self.code.count("\n", 0, end) + 1)


_file_of = lru_cache(maxsize=8)(_File)


class CallFinder:
    """Finds the calls around one line, and follows the helper functions of the same file."""

    def __init__(self, source: SourceFile, outline: Outline, line: int) -> None:
        self._file, self._outline = _file_of(source, "\n".join(outline.code)), outline
        self._line, self._statements_left = line, MAX_STATEMENTS
        own = (s.blocks for s in outline.statements if s.first <= line <= s.last)
        self._around = next(own, tuple(outline.around(line)))
        # A parameter may have the name of a constant elsewhere in the file.
        constants = self._file.speller.constants
        names = (n for n in outline.parameters if constants.get(n) not in ("RANK", "SIZE"))
        self._parameters = {name: name for name in names}

    def spell(self, condition: str | None) -> str | None:
        return self._file.speller.spell(condition, self._parameters)

    def calls(self) -> tuple[SourceCall, ...]:
        if not re.search("(?i)mpi|dist|shmem", self._file.code):
            return ()
        statements = self._outline.statements
        nearest_first = sorted(statements, key=lambda s: abs(s.first - self._line))
        found = {id(statement): list(self._calls_of(statement)) for statement in nearest_first}
        calls = [call for statement in statements for call in found[id(statement)]]
        at = sum(call.last < self._line for call in calls)
        return tuple(calls[max(0, at - MAX_CALLS) : at + MAX_CALLS])

    def _calls_of(self, statement: Statement) -> Iterator[SourceCall]:
        if not any(self._is_known(*use) for use in _USE.findall(statement.code)):
            return
        own = [b for b in statement.blocks if b not in self._around or b.kind == "switch"]
        loops = [block for block in own if block.kind == "loop" and block.last]
        # A variable that changes between there and here has another value than the one read.
        lines = [
            self._line,
            statement.first,
            *(n for b in loops for n in (b.first - 1, b.last + 1)),
        ]
        between = "\n".join(self._outline.code[min(lines) : max(lines) - 1])
        changed = changed_in(between) - self._file.speller.constants.keys()
        names = self._parameters | dict.fromkeys(changed, UNKNOWN)
        repeats = any(b.kind == "loop" and b.last and b in self._around for b in statement.blocks)
        guards, order = self._guards(own, names), self._order(statement, own)
        for call in self._found_in(statement.code, names, MAX_DEPTH):
            yield SourceCall(
                call.name,
                statement.first,
                statement.last,
                order,
                repeats,
                bool(loops) or call.is_in_loop,
                guards + call.guards,
                call.peer,
                call.tag,
                call.group,
            )

    def _order(
        self, statement: Statement, own: list[OpenBlock]
    ) -> Literal["earlier", "here", "later", "other arm"]:
        if statement.first <= self._line <= statement.last:
            return "here"
        taken = {min(block.tests) for block in self._around if block.kind == "branch"}
        if any(block.kind == "branch" and min(block.tests) in taken for block in own):
            return "other arm"
        return "earlier" if statement.last < self._line else "later"

    def _guards(self, blocks: list[OpenBlock], names: dict[str, str]) -> tuple[Guard, ...]:
        spell = self._file.speller.spell
        # The cases of a C switch are branches of their own. Those of Fortran are not read.
        ignored = ("loop", "switch") if self._file.language == "c" else ("loop",)
        branches = (block for block in blocks if block.kind not in ignored)
        return tuple(Guard(min(b.tests), spell(b.condition, names)) for b in branches)

    def _is_known(self, owner: str, function: str) -> bool:
        return function in self._file.ends_of_headers or bool(self._name_of(owner, function))

    def _name_of(self, owner: str, function: str) -> str | None:
        """Return the name of a communication call as the C binding has it, or None."""
        if WRITES_TO_A_PE.fullmatch(function):
            return PUT
        if function == ASYNC_SAVE:
            return function
        if owner.endswith(("dist.", "distributed.")):
            name = f"dist.{function}"
        elif self._file.language == "python":
            is_method = self._file.is_communicator(owner.rstrip(".").rpartition(".")[2])
            name = f"MPI_{function.capitalize()}" if is_method else ""
        else:
            name = f"MPI_{function[4:].capitalize()}" if function[:4].upper() == "MPI_" else ""
        meaning = meaning_of(meaning_of(name).blocking_form or name)
        moves_data = meaning.kind in ("send", "recv", "exchange", "collective")
        is_wanted = (moves_data and name != FINALIZE) or name in ("MPI_Start", "MPI_Startall")
        return name if is_wanted else None

    def _found_in(self, code: str, names: dict[str, str], depth: int) -> Iterator[_Found]:
        self._statements_left -= 1
        for use in _USE.finditer(code) if self._statements_left > 0 else ():
            owner, function = use.groups()
            arguments, _ = arguments_at(code, use.end())
            if name := self._name_of(owner, function):
                for words in self._envelopes(name, use, arguments):
                    peer, tag, group = (self._file.speller.spell(w, names) for w in words)
                    yield _Found(name, peer, tag, group)
            elif depth and (helper := self._file.function(function)):
                yield from self._found_in_helper(helper, arguments, names, depth - 1)

    def _found_in_helper(
        self, helper: Outline, arguments: list[str], outer: dict[str, str], depth: int
    ) -> Iterator[_Found]:
        speller = self._file.speller
        body = "\n".join(helper.code[helper.first - 1 : helper.last])
        changed = changed_in(body) if self._file.language != "python" else set()
        names = dict.fromkeys((changed | set(helper.parameters)) - {*speller.constants}, UNKNOWN)
        parameters = [name for name in helper.parameters if name != "self"]
        for name, argument in zip(parameters, arguments, strict=False):
            names[name] = f"({speller.spell(argument, outer) or UNKNOWN})"
        for statement in helper.statements:
            is_in_loop = any(block.kind == "loop" and block.last for block in statement.blocks)
            for call in self._found_in(statement.code, names, depth):
                guards = self._guards(list(statement.blocks), names) + call.guards
                yield call._replace(guards=guards, is_in_loop=is_in_loop or call.is_in_loop)

    def _envelopes(
        self, name: str, use: re.Match[str], arguments: list[str]
    ) -> list[tuple[str | None, str | None, str | None]]:
        """Return the code of the peer, the tag and the group. An exchange has two of each."""
        blocking = meaning_of(name).blocking_form or name
        meaning, words = meaning_of(blocking), dict(enumerate(arguments))
        if name == PUT:
            return [(words.get(len(words) - 1), None, None)]
        if self._file.language == "python":
            count = 1 + (meaning.kind == "exchange")
            return [_method_envelope(blocking, use, arguments)] * count
        places = meaning.arguments
        if not places:
            return [(None, None, None)]
        owner = (places.communicator, places.window, places.file)
        group = next((words.get(at, "").lstrip("& ") for at in owner if at is not None), None)
        root = None if places.root is None else words.get(places.root)
        ends = [(words.get(each.peer), words.get(each.tag), group) for each in places.messages]
        return ends or [(root, None, group)]


def _method_envelope(
    name: str, use: re.Match[str], arguments: list[str]
) -> tuple[str | None, str | None, str | None]:
    """Return the peer, the tag and the group of a call of mpi4py, with its defaults."""
    meaning, method, group = meaning_of(name), name.removeprefix("MPI_"), use[1].rstrip(".")
    if not name.startswith("MPI_"):
        return None, None, None
    if not meaning.rooted and not meaning.names_one_message:
        return None, None, group
    named = dict(word.split("=", 1) for word in arguments if re.match(r"\w+=[^=]", word))
    words = dict(enumerate(word for word in arguments if not re.match(r"\w+=[^=]", word)))
    place = (use[2].islower() and _PICKLED_PLACES.get(method)) or _METHOD_PLACES.get(method, 1)
    default = "ANY" if meaning.kind == "recv" else "0"
    peer = next((named[key] for key in _KEYWORDS if key in named), words.get(place, default))
    tag = None if meaning.rooted else named.get("tag", words.get(place + 1, default))
    return peer, tag, group
