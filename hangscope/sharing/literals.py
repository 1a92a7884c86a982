"""Finding any of very many strings in a text, whatever their letter case."""

import string
from collections.abc import Callable

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def lowered(text: str) -> str:
    """Lower the ASCII letters. Unlike str.lower, this never changes the length."""
    return text.translate(_LOWER)


class Literals:
    """A set of strings to find. A regular expression would try each of them at every place."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._lengths: dict[str, list[int]] = {}  # by the first two characters, longest first

    def add(self, literal: str) -> None:
        key = lowered(literal)
        self._known.add(key)
        lengths = self._lengths.setdefault(key[:2], [])
        if len(key) not in lengths:
            lengths.append(len(key))
            lengths.sort(reverse=True)

    def replace(self, text: str, replacement: Callable[[str, int, int], str | None]) -> str:
        """Replace each literal in the text."""
        # `replacement` gets the literal in lower case, its start and its end, and may decline.
        if not self._known:
            return text
        lower, parts, done = lowered(text), [], 0
        for start in range(len(text)):
            if start < done:
                continue
            for length in self._lengths.get(lower[start : start + 2], ()):
                key = lower[start : start + length]
                if key in self._known and (new := replacement(key, start, start + len(key))):
                    parts += [text[done:start], new]
                    done = start + len(key)
                    break
        return "".join(parts) + text[done:]
