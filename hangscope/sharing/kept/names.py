"""Finding the names of hosts, users and accounts among the words of a text."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from hangscope.sharing.literals import Literals, lowered
from hangscope.sharing.pseudonyms import RANGES, Kind, Pseudonyms
from hangscope.sharing.vocabulary import ordinary_words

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


class Name(NamedTuple):
    kind: Kind
    is_word: bool  # it may be an ordinary word, so only its surroundings make it a name


class Names:
    def __init__(self, pseudonyms: Pseudonyms) -> None:
        self._pseudonyms = pseudonyms
        self._known: dict[str, dict[Kind, Name]] = defaultdict(dict)
        self._literals = Literals()
        self._families: set[str] = set()  # node# for node1

    def learn(self, kind: Kind, name: str, doubtful: bool = False) -> None:
        key = lowered(name)
        if not key or (kind == "host" and key == "localhost"):
            return
        is_word = key in ordinary_words() or len(key) < 2 or key.isdecimal() or doubtful
        if kind not in self._known[key] or not is_word:
            self._known[key][kind] = Name(kind, is_word)
        self._literals.add(key)
        if not is_word and kind in ("user", "account", "host"):
            self._pseudonyms.add_owner(kind, key)
        if kind == "host" and not is_word:
            self._families.add(_DIGITS.sub("#", key))

    def learn_relatives(self, words: Iterable[str]) -> None:
        """Learn the words that differ from a known host only in their numbers."""
        # Beside node1, node7 is a host too. Short names such as n1 or x86 prove nothing.
        for word in words:
            if len(word) > 4 and _DIGITS.sub("#", lowered(word)) in self._families:
                self.learn("host", word)

    def knows(self, kind: Kind, name: str) -> bool:
        return kind in self._known.get(lowered(name), ())

    def is_distinctive(self, name: str) -> bool:
        return any(not known.is_word for known in self._known.get(lowered(name), {}).values())

    def folded(self, text: str) -> str | None:
        """Replace a set such as node[1-4]. Return None if it is no set of known hosts."""
        family = _DIGITS.sub("#", RANGES.sub("0", lowered(text.partition(".")[0])))
        return self._pseudonyms.refolded(text) if family in self._families else None

    def replace(self, word: str, before: str, after: str) -> str:
        """Replace the names in a word."""
        # `before` and `after` are the text around the word.
        is_ordinary = lowered(word) in ordinary_words()

        def replacement(key: str, start: int, end: int) -> str | None:
            is_escape = _ESCAPE.search(before[-1:] + word[max(0, start - 3) : start])
            left, right = "" if is_escape else word[start - 1 : start], word[end : end + 1]
            is_whole = not left.isalnum() and not right.isalnum()
            for kind, is_word in self._known[key].values():
                if is_word:
                    around = before + word[:start], word[end:] + after
                    found = is_whole and _is_used_as(kind, *around)
                elif kind == "path" or (key[-1].isdigit() and right.isdigit()):
                    found = is_whole
                elif len(key) >= (7 if key.isalpha() else 5):
                    found = not is_ordinary
                else:
                    found = is_whole or (key.isalpha() and not (left + right).strip("0123456789"))
                if found:
                    return self._pseudonyms.of(kind, word[start:end])
            return None

        return self._literals.replace(word, replacement)


def _is_used_as(kind: Kind, before: str, after: str) -> bool:
    if not before and not after:
        return True
    follows = kind in _AFTER and _AFTER[kind].match(after)
    return bool(follows or (kind in _BEFORE and _BEFORE[kind].search(before[-80:])))
