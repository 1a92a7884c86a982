"""Telling whose stack a text shows, from a heading above it or from its file's name."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import PurePath

from hangscope.model.capture import MAX_RANKS
from hangscope.model.logfile import decode
from hangscope.sources.text.records import Origin

MAX_HEADING_LENGTH = 200
MAX_RANKS_A_HEADING = 4096
_RANKS = re.compile(
    r"\b(?:ranks?|tasks?|MPI process(?:es)?)[ _#=:-]{0,3}"
    r"(\d{1,7}(?: ?(?:-|,|to|and|, and) ?\d{1,7})*)\b",
    re.IGNORECASE | re.ASCII,
)
_OTHERS = re.compile(
    r"\b(other|remaining|rest of the|non-root)\b.{0,12}\b(rank|process|task|worker)"
    r"|\bthe (others|rest)\b|\bevery(one|body) else\b",
    re.IGNORECASE,
)
_INTRODUCES = re.compile(
    r"^[#=*_-]|[:=*-]$|^(ranks?|tasks?) ?([\d, -]|to|and)+(\(.*\))?$"
    r"|\b(is|are) here\b|\bin (p?mpi_\w+|barrier|bcast|(all)?(reduce|gather)|finalize)\W*$"
    r"|stack|trace|\bbt\b|gdb|py-spy|\bpid\b|stuck|hang|waiting|shows",
    re.IGNORECASE,
)
_OPEN_MPI_HEADING = re.compile(r"STACK TRACE FOR PROC \[.*,(\d{1,7})\] \((\S+), PID (\d{1,9})\)")
_PID = re.compile(
    r"(?:\bpid|\bprocess|\bgdb\b.* -p|[pg]stack|eu-stack.* -p)[ =:]{1,2}(\d{3,9})\b", re.I
)
_RANK_IN_NAME = re.compile(r"(?:rank|task)[._-]?(\d{1,7})(?!\d)", re.IGNORECASE | re.ASCII)
_LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,7})\D*$", re.ASCII)


@lru_cache(maxsize=64)
def heading_of(line: str) -> Origin | None:
    """Return what a line says of the stack that follows it, or None if it is no heading."""
    if len(line) > MAX_HEADING_LENGTH:
        return None
    if told := _OPEN_MPI_HEADING.search(line):
        return Origin(_valid([int(told[1])]), int(told[3]), told[2])
    if not _INTRODUCES.search(line):
        return None
    # In "rank 0 hangs, and the others show this:", the last that is named is meant.
    named, others = list(_RANKS.finditer(line)), list(_OTHERS.finditer(line))
    pid = _PID.search(line)
    if others and (not named or others[-1].start() > named[-1].start()):
        return Origin(label="the other ranks", is_many=True)
    if len(named) > 1 and not line.endswith(":"):
        return Origin()
    if named or pid:
        return Origin(_numbers(named[-1][1]) if named else (), int(pid[1]) if pid else None)
    return None


def origins_of_files(paths: Sequence[str]) -> list[Origin]:
    """Return what the name of each file says of its rank."""
    # A number counts as a rank if the name says so, or if the files are numbered from 0.
    names = ["/".join(PurePath(path).parts[-2:]) for path in paths]
    last_numbers = [_LAST_NUMBER.search(PurePath(path).name) for path in paths]
    numbers = sorted(int(found[1]) for found in last_numbers if found)
    are_ranks = len(numbers) > 1 and numbers == list(range(len(numbers)))
    origins = []
    for path, name, last_number in zip(paths, names, last_numbers, strict=True):
        told = _RANK_IN_NAME.findall(name)[-1:] or (
            [last_number[1]] if are_ranks and last_number else []
        )
        origins.append(
            Origin(_valid(list(map(int, told))), label=decode(os.fsencode(PurePath(path).name)))
        )
    return origins


def _numbers(text: str) -> tuple[int, ...]:
    """Return the ranks in a list such as `1-3, 5 and 7`."""
    numbers: list[int] = []
    for first, last in re.findall(r"(\d+)(?: ?(?:-|to) ?(\d+))?", text):
        numbers += range(int(first), int(last or first) + 1)[:MAX_RANKS_A_HEADING]
    return _valid(numbers[:MAX_RANKS_A_HEADING])


def _valid(ranks: list[int]) -> tuple[int, ...]:
    return tuple(rank for rank in ranks if rank < MAX_RANKS)
