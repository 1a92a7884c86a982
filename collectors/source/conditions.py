"""Spelling conditions and arguments as Python expressions, which the analysis can evaluate."""

import ast
import re
import warnings
from collections import ChainMap, defaultdict
from collections.abc import Iterator

from .brackets import arguments_at, with_names_replaced
from .macros import definitions_in

MAX_LENGTH = 300  # of an expression
MAX_DEPTH = 4  # of constants that are defined by other constants
_OPERATORS = {
    "c": {r"& ?&": " and ", r"\| ?\|": " or ", r"!(?!=)": " not ", "/": "//", r" ?-> ?": "."},
    "fortran": {
        r"\.(and|or|not)\.": r" \1 ",
        r"\.ne\.|/=": "!=",
        r"\.eq\.": "==",
        r"\.lt\.": "<",
        r"\.le\.": "<=",
        r"\.gt\.": ">",
        r"\.ge\.": ">=",
        r"\.(true|false)\.": r"\1",
        "/": "//",
        "%": ".",
    },
    "python": {r"\b(\w+\.)*get_rank\(\)": "RANK", r"\b(\w+\.)*get_world_size\(\)": "SIZE"},
}
_BUILT_IN = {"true": "1", "false": "0", "RANK": "RANK", "SIZE": "SIZE"}
_LIBRARY_NAMES = (
    (re.compile(r"\b(?:MPI[_.]|PETSC_)COMM_WORLD\b", re.IGNORECASE), "WORLD"),
    (re.compile(r"\bMPI[_.]ANY_(?:SOURCE|TAG)\b", re.IGNORECASE), "ANY"),
    (re.compile(r"\bshmem_my_pe ?\(\)"), "RANK"),
    (re.compile(r"\bshmem_n_pes ?\(\)"), "SIZE"),
)
_KNOWN_WORD = re.compile(r"(?i)(mpi|shmem|petsc)\w*|torch|dist|and|or|not|if|else|in|int|mod|merge")
_OF_WORLD = re.compile(r"\(*WORLD\)*\.(?:Get_)?(rank|size)(?:\(\))?")
_CHOICE = re.compile(r"([^?:]+)\?([^?:]+):([^?:]+)")
_ASSIGNMENT = re.compile(r"(?<![\w.>%])([A-Za-z_]\w*)\s*=(?!=)")
_CHANGE = re.compile(
    r"(?<![\w.>%])(\w+)\s*(?:\+\+|--|[-+*/%|&^]=)|(?:\+\+|--|[(,]\s*&)\s*(\w+)"
    r"|\bfor (\w+) in|\bcall \w+\s*\(\s*(\w+)"
)
_UNPACKING = re.compile(r"^\s*(\w+(?:, \w+)+) =", re.MULTILINE)
_ASKS_LIBRARY = re.compile(r"\bmpi_comm_(rank|size)\s*\(\s*(\w+)\s*,\s*&?\s*(\w+)", re.IGNORECASE)
_SENT = re.compile(r"\b(call )?mpi_i?[bsr]?send\s*\(", re.IGNORECASE)  # its buffer does not change
_ENUMERATION = re.compile(r"\benum\b[\w\s]*\{([^{}]*)\}")


def changed_in(code: str) -> set[str]:
    """Return the variables to which some code may give a new value."""
    return {*_ASSIGNMENT.findall(code), *_changed_indirectly(_SENT.sub("", code))}


def _changed_indirectly(code: str) -> set[str]:
    names = {name for groups in _CHANGE.findall(code) for name in groups if name}
    return names.union(*(targets.split(", ") for targets in _UNPACKING.findall(code)))


class Speller:
    """Spells the expressions of one file, and knows the names that have a single value in it."""

    def __init__(self, language: str, code: str, text: str) -> None:
        """`code` is the file's `text` without its comments."""
        self._language = language
        values = defaultdict(set)
        for name, value in _assignments(code, text):
            values[name].add(value)
        questions = _ASKS_LIBRARY.findall(code)
        changed = _changed_indirectly(_SENT.sub("", code))
        if language == "fortran":  # where a communicator is often a call's first argument
            changed -= {name for name in changed if values.get(name) == {"mpi_comm_world"}}
        changed |= {name for _, _, name in questions}
        single = {n: its.pop() for n, its in values.items() if len(its) == 1 and n not in changed}
        self.constants = dict(_BUILT_IN)
        self._add_constants(single)
        answers = defaultdict(set)
        for what, communicator, name in questions:
            answers[name].add(what.upper() if self.spell(communicator) == "WORLD" else None)
        self.constants |= {n: w for n, its in answers.items() if len(its) == 1 and (w := its.pop())}
        self._add_constants(single)

    def spell(self, code: str | None, names: dict[str, str] | None = None) -> str | None:
        """Return a Python expression, or None. `names` gives the expressions of some variables."""
        if not code or len(code) > MAX_LENGTH:
            return None
        for operator, spelled in _OPERATORS[self._language].items():
            code = re.sub(operator, spelled, code)
        for pattern, spelled in _LIBRARY_NAMES:
            code = pattern.sub(spelled, code)
        if self._language == "c" and (choice := _CHOICE.fullmatch(code)):
            code = f"({choice[2]}) if ({choice[1]}) else ({choice[3]})"
        code = with_names_replaced(code, ChainMap(names or {}, self.constants))
        code = _OF_WORLD.sub(lambda found: _closed(found[0], found[1].upper()), code)
        try:
            with warnings.catch_warnings(action="ignore"):
                spelled = ast.unparse(ast.parse(f"({code})", mode="eval"))
        except (SyntaxError, ValueError, RecursionError):
            return None
        return spelled if len(spelled) <= MAX_LENGTH and not re.search("['\"]", spelled) else None

    def _may_be_constant(self, code: str) -> bool:
        """Say whether code is worth parsing: it names no variable that is still unknown."""
        names = re.findall(r"(?<![\w.])[A-Za-z_]\w*", code)
        return all(name in self.constants or _KNOWN_WORD.fullmatch(name) for name in names)

    def _add_constants(self, definitions: dict[str, str]) -> None:
        """Add those that need only numbers, the world, and other constants."""
        allowed = {*_BUILT_IN, "WORLD", "ANY", "and", "or", "not", "if", "else", "in"}
        allowed |= {"int", "mod", "merge"}
        for _ in range(MAX_DEPTH):
            found = {
                name: self.spell(value)
                for name, value in definitions.items()
                if name not in self.constants and self._may_be_constant(value)
            }
            known = {
                name: f"({value})"
                for name, value in found.items()
                if value and allowed.issuperset(re.findall(r"[A-Za-z_]\w*", value))
            }
            if not known:
                return
            self.constants |= known


def _closed(replaced: str, name: str) -> str:
    """Return a name after as many opening brackets as the text that it replaces left open."""
    return "(" * (replaced.count("(") - replaced.count(")")) + name


def _assignments(code: str, text: str) -> Iterator[tuple[str, str]]:
    for found in _ASSIGNMENT.finditer(code):
        rest = re.split(r"[;\n]", code[found.end() : found.end() + MAX_LENGTH])[0]
        values, _ = arguments_at(f"({rest})", 0)
        yield found[1], values[0] if values else ""
    yield from ((name, body) for name, parameters, body in definitions_in(text) if not parameters)
    for members in _ENUMERATION.findall(code):
        last = "-1"
        for member in members.split(","):
            name, _, value = map(str.strip, member.partition("="))
            if not value and name:
                yield name, f"{last} + 1"
            last = name
