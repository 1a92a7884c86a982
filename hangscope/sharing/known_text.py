"""Rebuilding free text from the known messages in it. Nothing else of a line is copied."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib import resources
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from hangscope.analysis.rules.conditions import LogIndex
from hangscope.analysis.rules.signatures import Conditions, Signature
from hangscope.logs.lines import EPILOGUE, ERROR_LINE, PROSE_MARK, Line, begins_with_prose, lines_in
from hangscope.logs.messages import Found, find_messages, known_messages
from hangscope.sharing.pseudonyms import Pseudonyms
from hangscope.sharing.settings import public_value

LEFT_OUT = "[...]"
LAST_LINES = 5  # in which the analysis takes the word "error" for a failure
_WORD = re.compile(r"[\w'-]+")
_PUNCTUATION = re.compile(r"[\s.,:;()\[\]*=\"'-]{0,8}")
_MARK = re.compile(r"\[\d{1,9} lines? left out\]")
_EXCEPTION_TYPE = re.compile(r"(?:[a-z_]\w*\.)*[A-Z][a-z]\w*(?=: )")


class _Piece(NamedTuple):
    """What is published in place of a span of a line."""

    start: int
    end: int
    text: str
    is_fixed: bool = True  # it is the span itself


class KnownText:
    def __init__(self, pseudonyms: Pseudonyms, phrases: Iterable[str]) -> None:
        """`phrases` are those that signatures look for. They count as known messages."""
        self.lines_left_out = 0
        self._pseudonyms = pseudonyms
        spaced = (r"\s+".join(map(re.escape, phrase.split())) for phrase in phrases)
        self._phrases = [re.compile(phrase, re.IGNORECASE) for phrase in spaced]

    def log(self, text: str) -> str:
        """Return the known lines of a log."""
        # A mark stands for each run of unknown lines, because signatures ask which came last.
        lines = lines_in(text)
        rebuilt = [
            (line, self._line(line.text, at >= len(lines) - LAST_LINES))
            for at, line in enumerate(lines)
        ]
        public: list[str] = []
        for is_known, run in groupby(rebuilt, lambda pair: bool(pair[1])):
            if is_known:
                public += (_labelled(line, known) for line, known in run)
            else:
                public += self._mark([line for line, _ in run])
        return "".join(f"{line}\n" for line in public)

    def error(self, text: str) -> str:
        """Keep the type of an exception or the name of a signal, and any known message."""
        kind = _EXCEPTION_TYPE.match(text)
        pieces = [_Piece(0, kind.end(), self._pseudonyms.symbol(kind[0]))] if kind else []
        return self._rebuilt(text, pieces) or "an error whose text was left out"

    def sentence(self, text: str) -> str:
        """Keep hangscope's own wording, and leave out the names and errors that it quotes."""
        words = list(_WORD.finditer(text))
        own = {
            word
            for pair in pairwise(words)
            if (pair[0][0], pair[1][0]) in _own_word_pairs()
            and _PUNCTUATION.fullmatch(text[pair[0].end() : pair[1].start()].replace("`", ""))
            for word in pair
        }
        pieces = [
            _Piece(word.start(), word.end(), self._pseudonyms.symbol(word[0])) for word in own
        ]
        return _joined(text.replace("`", "'"), pieces) or LEFT_OUT

    def _mark(self, lines: list[Line]) -> list[str]:
        self.lines_left_out += len(lines)
        own = [line for line in lines if not EPILOGUE.match(line.text.strip().lower())]
        if not own:
            return []
        mark = f"[{len(lines)} line{'s' * (len(lines) > 1)} left out]"
        return [f"{mark} {PROSE_MARK}" if begins_with_prose(own) else mark]

    def _line(self, text: str, is_recent: bool) -> str:
        if earlier_mark := _MARK.match(text):
            return earlier_mark[0]
        failure = ERROR_LINE.match(text) if is_recent else None
        pieces = [_Piece(*failure.span("word"), failure["word"])] if failure else []
        return self._rebuilt(text, pieces)

    def _rebuilt(self, text: str, pieces: list[_Piece]) -> str:
        for found in find_messages(text, known_messages()):
            pieces += self._pieces(found)
        for phrase in self._phrases:
            pieces += (_Piece(*found.span(), found[0]) for found in phrase.finditer(text))
        return self._pseudonyms.without_words(_joined(text, pieces))

    def _pieces(self, found: Found) -> Iterator[_Piece]:
        match, done = found.match, found.match.start()
        for at, slot in enumerate(found.message.slots, start=1):
            yield _Piece(done, match.start(at), match.string[done : match.start(at)])
            if slot.type != "text":
                public = self._slot(slot.type, match[at])
                yield _Piece(*match.span(at), public, is_fixed=public == match[at])
            done = match.end(at)
        yield _Piece(done, match.end(), match.string[done : match.end()])

    def _slot(self, kind: str, text: str) -> str:
        pseudonyms = self._pseudonyms
        match kind:
            case "number" | "numbers" | "reason" | "operation":
                return text
            case _ if "|" in kind:
                return text
            case "function" | "exception":
                return pseudonyms.symbol(text)
            case "source":
                return pseudonyms.code_path(text)
            case "path":
                return pseudonyms.data_path(text)
            case "host":
                return pseudonyms.host(text)
            case "term":
                return pseudonyms.term(text)
            case "value":
                return public_value(text, pseudonyms)
        return text if re.fullmatch("[0-9]{1,4}", text) else pseudonyms.name(text)


def phrases_in_use(signatures: Sequence[Signature], lines: list[Line]) -> set[str]:
    """Return the phrases of each rule whose required phrases are all in the log."""
    index = LogIndex(lines)
    rules: list[Conditions] = [rule for s in signatures for rule in (*s.when, *s.hint)]
    return {
        phrase
        for rule in rules
        if all(map(index.find, rule.log))
        for phrase in (*rule.log, *rule.log_lacks, rule.log_ends)
        if phrase
    }


def _labelled(line: Line, known: str) -> str:
    if line.rank is not None:
        return f"{line.rank}: {known}"
    return f"{known} {PROSE_MARK}" if line.is_prose else known


def _joined(text: str, pieces: list[_Piece]) -> str:
    """Put the pieces in order, with an ellipsis wherever more than punctuation is left out."""
    parts, done = [], 0
    for piece in sorted(pieces, key=lambda piece: (piece.start, -piece.end)):
        if piece.end <= done or (piece.start < done and not piece.is_fixed):
            continue
        parts += [_gap(text[done : piece.start]), piece.text[max(0, done - piece.start) :]]
        done = piece.end
    if not parts:
        return ""
    return "".join([*parts, _gap(text[done:])]).rstrip().removeprefix(" " * (LEFT_OUT in parts[0]))


def _gap(text: str) -> str:
    if _PUNCTUATION.fullmatch(text):
        return text
    return f"{':' * text.startswith(': ')} {LEFT_OUT} "


@cache
def _own_word_pairs() -> set[tuple[str, str]]:
    """Return the neighbouring words in the strings of hangscope's own, public, source."""
    pairs: set[tuple[str, str]] = set()
    for package in ("hangscope", "hangscope.collectors"):
        for path in Path(str(resources.files(package))).rglob("*.py"):
            strings = re.findall(r'(?<!")"([^"\n]* [^"\n]*)"(?!")', path.read_text("utf-8"))
            pairs.update(pairwise(_WORD.findall(" ".join(strings))))
    return pairs
