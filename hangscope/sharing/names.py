"""Pseudonyms for hosts, users and accounts, and telling them from the words around them."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple

from hangscope.errors import HangscopeError
from hangscope.hosts import fold_hosts, unfold_hosts
from hangscope.sharing.literals import Literals, lowered
from hangscope.sharing.vocabulary import ordinary_words

Kind = Literal["host", "domain", "user", "account", "path", "launch", "word"]
MAX_UNFOLDED = 200_000  # hosts, over all the folded sets of a capture
MAX_DIMENSIONS = 4

HOST_LABEL = (
    r"(?:(?<![a-z])(?:host(?:name|s|list)?|node(?:list|name)|master[-_]addr|rdzv[-_]endpoint"
    r"|server|control-port))"
)
USER_LABEL = r"(?:(?<![a-z])(?:user(?:name|id)?|logname|owner))"
ACCOUNT_LABEL = r"(?:(?<![a-z])account)"
_ASSIGNED = r"""["']?[ =:]{1,20}["']?"""
# What stands before or after an ordinary word where it is a name.
_BEFORE = {
    "host": re.compile(
        rf"(?:(?:{HOST_LABEL}|\bnode){_ASSIGNED}(?:[\w.:-]+,)*|@|//|(?<!\S)(?:-[Hw]|ssh|on|from) "
        r"|connect\w* to )\Z",
        re.IGNORECASE,
    ),
    "user": re.compile(rf"(?:{USER_LABEL}{_ASSIGNED}|~|(?<!\S)-[ul] |id=\d+\()\Z", re.IGNORECASE),
    "account": re.compile(rf"(?:{ACCOUNT_LABEL}{_ASSIGNED}|(?<!\S)-A )\Z", re.IGNORECASE),
}
_AFTER = {"host": re.compile(r":[\d/]|: task"), "user": re.compile("@")}
_ESCAPE = re.compile(r"(%[0-9A-Fa-f]{2}|\\[nrt])\Z")  # before a name, but no part of it
_DIGITS = re.compile(r"\d+")
_RANGES = re.compile(r"\d*\[([^\]]*)\]\d*")


class Name(NamedTuple):
    kind: Kind
    is_word: bool  # it may be an ordinary word, so only its surroundings make it a name


class Names:
    def __init__(self) -> None:
        self.changed: dict[Kind, dict[str, str]] = defaultdict(dict)
        self._known: dict[str, dict[Kind, Name]] = defaultdict(dict)
        self._literals = Literals()
        self._families: set[str] = set()  # node# for node1
        self._prefixes: dict[Kind, str] = {}
        self._unfolded = 0
        self._refolded = cache(self._refold)

    def learn(self, kind: Kind, name: str, doubtful: bool = False) -> None:
        key = lowered(name)
        if not key or (kind == "host" and key == "localhost"):
            return
        is_word = key in ordinary_words() or len(key) < 2 or key.isdecimal() or doubtful
        if kind not in self._known[key] or not is_word:
            self._known[key][kind] = Name(kind, is_word)
        self._literals.add(key)
        if kind == "host" and not is_word:
            self._families.add(_DIGITS.sub("#", key))

    def learn_relatives(self, words: Iterable[str]) -> None:
        """Beside node1, node7 is a host too. Short names such as n1 or x86 prove nothing."""
        for word in words:
            if len(word) > 4 and _DIGITS.sub("#", lowered(word)) in self._families:
                self.learn("host", word)

    def knows(self, kind: Kind, name: str) -> bool:
        return kind in self._known.get(lowered(name), ())

    def is_distinctive(self, name: str) -> bool:
        return any(not known.is_word for known in self._known.get(lowered(name), {}).values())

    def pseudonym(self, kind: Kind, name: str) -> str:
        given = self.changed[kind]
        key = name if kind in ("path", "launch") else lowered(name)
        if key not in given:
            given[key] = f"{self._prefix(kind)}{len(given) + 1}" + ".example" * (kind == "domain")
        return given[key]

    def folded(self, text: str, certain: bool = False) -> str | None:
        """For node[1-4]. None if that is no set of hosts."""
        label, _, domain = text.partition(".")
        if not certain and _DIGITS.sub("#", _RANGES.sub("0", lowered(label))) not in self._families:
            return None
        return self._refolded(label, domain)

    def replace(self, word: str, before: str = "", after: str = "", in_code: bool = False) -> str:
        """`before` and `after` are the text around the word."""
        is_ordinary = lowered(word) in ordinary_words()

        def replacement(key: str, start: int, end: int) -> str | None:
            is_escape = _ESCAPE.search(before[-1:] + word[max(0, start - 3) : start])
            left, right = "" if is_escape else word[start - 1 : start], word[end : end + 1]
            is_whole = not left.isalnum() and not right.isalnum()
            for kind, is_word in self._known[key].values():
                if is_word:
                    around = before + word[:start], word[end:] + after
                    found = is_whole and not in_code and _is_used_as(kind, *around)
                elif in_code and (kind == "path" or len(key) < (5 if kind == "host" else 3)):
                    found = False
                elif kind == "path" or (key[-1].isdigit() and right.isdigit()):
                    found = is_whole
                elif len(key) >= (7 if key.isalpha() else 5):
                    found = not is_ordinary
                else:
                    found = is_whole or (key.isalpha() and not (left + right).strip("0123456789"))
                if found:
                    return self.pseudonym(kind, word[start:end])
            return None

        return self._literals.replace(word, replacement)

    def _refold(self, label: str, domain: str) -> str:
        ending = f".{self.pseudonym('domain', domain)}" if domain else ""
        self._unfolded += _count(label)
        is_cheap = self._unfolded < MAX_UNFOLDED and label.count("[") <= MAX_DIMENSIONS
        try:
            hosts = unfold_hosts(label) if is_cheap else []
        except HangscopeError:
            hosts = []
        folded = fold_hosts(self.pseudonym("host", host) + ending for host in hosts)
        return folded or f"{self._prefix('host')}[...]"

    def _prefix(self, kind: Kind) -> str:
        """Real hosts may be called host1 and host2."""
        if kind not in self._prefixes:
            taken = {key.rstrip("0123456789") for key in self._known if key[-1:].isdigit()}
            spare = (f"{kind[0]}anon{'x' * n}" for n in itertools.count())
            self._prefixes[kind] = next(p for p in itertools.chain([kind], spare) if p not in taken)
        return self._prefixes[kind]


def _is_used_as(kind: Kind, before: str, after: str) -> bool:
    if not before and not after:
        return True
    follows = kind in _AFTER and _AFTER[kind].match(after)
    return bool(follows or (kind in _BEFORE and _BEFORE[kind].search(before[-80:])))


def _count(folded: str) -> int:
    """Without unfolding it."""

    def size(ranges: str) -> int:
        spans = re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", ranges)
        return sum(abs(int(last or first) - int(first)) + 1 for first, last in spans)

    return math.prod(size(ranges) for ranges in _RANGES.findall(folded))
