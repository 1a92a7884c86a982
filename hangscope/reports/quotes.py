"""The source and the variables, cut to the room that a report has."""

import os
import textwrap
from collections import Counter
from typing import get_args

from msgspec.structs import replace

from hangscope.analysis.diagnosis import Diagnosis, LastOutput, LineRole, Listing, VariableSummary
from hangscope.analysis.program.variables import short_value
from hangscope.model.ranksets import shortened
from hangscope.reports.groups import count_of, ranks_label
from hangscope.reports.text import one_line

MAX_SET_LENGTH = 16
NEWER = "is newer than the program, so these may not be the lines that run"
_ROLES: tuple[LineRole, ...] = get_args(LineRole)


def listings_within(diagnosis: Diagnosis, room: int | None = None) -> list[Listing]:
    """Return the most important lines, with the indentation that they share taken off.

    With `room`, no more than that many, and context only where no condition explains them."""
    lines = [line for listing in diagnosis.source for line in listing.lines]
    if room is not None:
        is_explained = any(line.role in ("test", "caller") for line in lines)
        lines = [
            line for line in lines if line.role != "context" or (not is_explained and line.text)
        ]
        lines.sort(key=lambda line: (_ROLES.index(line.role), not line.culprit))
        # The lines of many groups must not crowd out the test that parted them.
        marked = [line for line in lines if line.role == "here"][: max(2, room - 2)]
        lines = [*marked, *(line for line in lines if line.role != "here")][:room]
    kept = set(map(id, lines))
    listings = []
    for listing in diagnosis.source:
        its = [line for line in listing.lines if id(line) in kept]
        texts = textwrap.dedent("\n".join(one_line(line.text, 200) for line in its)).split("\n")
        if its:
            dedented = [replace(line, text=text) for line, text in zip(its, texts, strict=True)]
            listings.append(replace(listing, lines=dedented))
    return listings


def ranks_mark(folded: str) -> str:
    return shortened(folded, count_of(folded), MAX_SET_LENGTH) if folded else ""


def variable_rows(diagnosis: Diagnosis, variables: list[VariableSummary]) -> list[tuple[str, str]]:
    """Return each variable's name and values. Two of one name also get their functions."""
    namesakes = Counter(variable.name for variable in variables)
    rows = (
        (
            one_line(f"{v.name} in {v.function}" if namesakes[v.name] > 1 else v.name, 60),
            values_text(v, diagnosis.job.ranks),
        )
        for v in variables
    )
    return list(dict.fromkeys(rows))


def values_text(variable: VariableSummary, job_size: int, most: int = 3) -> str:
    """Return a text such as `nan on rank 2, 0.0078125 on the others`."""
    values = variable.values[:most]
    texts = [short_value(entry.value) for entry in values]
    if len(set(texts)) < len(texts):  # they differ only in the last digits
        texts = [entry.value for entry in values]
    counts = [count_of(entry.ranks) for entry in values]
    holders = [ranks_label(entry.ranks, limit=MAX_SET_LENGTH) for entry in values]
    if sum(counts) == job_size and counts[-1] > 1:
        holders[-1] = "the others" if len(values) > 1 else "all"
    parts = [f"{one_line(text, 30)} on {on}" for text, on in zip(texts, holders, strict=True)]
    if rest := len(variable.values) - len(values) + variable.more_values:
        parts.append(f"and {rest} more value{'s' * (rest > 1)}")
    return ", ".join(parts)


def output_label(output: LastOutput) -> str:
    """Return a line such as `slurm-4711.out, written 53 min ago`."""
    age = output.age_seconds
    if age < 120:
        ago = f"{age} s"
    elif age < 2 * 3600:
        ago = f"{age // 60} min"
    else:
        ago = f"{age // 3600} h"
    return f"{one_line(os.path.basename(output.path), 40)}, written {ago} ago"
