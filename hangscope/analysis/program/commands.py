"""Which ranks run which program, in a job whose ranks were not all started alike."""

import os
import re
from collections import defaultdict

from hangscope.analysis.diagnosis import ProgramSummary
from hangscope.analysis.job.launch import Launch
from hangscope.model.ranksets import fold

MAX_PROGRAMS = 8
Command = tuple[str, ...]


def program_summaries(launch: Launch) -> list[ProgramSummary]:
    """Return one entry for each command, or none if they differ at most in a rank's number."""
    ranks: dict[Command, list[int]] = defaultdict(list)
    for alike in launch.equivalents:
        if command := alike[0].model.command:
            ranks[command] += (state.rank or 0 for state in alike)
    if len(ranks) < 2 or _differ_only_by_rank(ranks):
        return []
    parts = {command: _parts_of(command) for command in ranks}
    common = set.intersection(*(set(arguments) for _, arguments in parts.values()))
    by_text: dict[str, list[int]] = defaultdict(list)
    for command, (program, arguments) in parts.items():
        own = [argument for argument in arguments if argument not in common]
        by_text[" ".join([program, *own])] += ranks[command]
    if len(by_text) < 2:  # the same words, in another order or another folder
        by_text = {" ".join(command): its for command, its in ranks.items()}
    largest = sorted(by_text.items(), key=lambda item: -len(item[1]))[:MAX_PROGRAMS]
    largest.sort(key=lambda item: min(item[1]))
    return [ProgramSummary(fold(its), text) for text, its in largest]


def _differ_only_by_rank(ranks: dict[Command, list[int]]) -> bool:
    """Return whether the commands differ only in numbers that are ranks, as --local-rank=3 does."""
    if len({re.sub("[0-9]+", "0", " ".join(command)) for command in ranks}) > 1:
        return False
    numbers = [re.findall("[0-9]+", " ".join(command)) for command in ranks]
    counting = {str(number) for number in range(len(ranks))}
    columns = (
        {text.lstrip("0") or "0" for text in column} for column in zip(*numbers, strict=True)
    )
    return all(len(column) == 1 or column == counting for column in columns)


def _parts_of(command: Command) -> tuple[str, list[str]]:
    """Split a command into its program, with an interpreter's script, and options with values."""
    program, *words = command
    program = os.path.basename(program)
    if program.startswith("python") and words and words[0].endswith(".py"):
        program = f"{program} {os.path.basename(words.pop(0))}"
    arguments: list[str] = []
    for word in words:
        if arguments and re.fullmatch(r"-[\w-]+", arguments[-1]) and not word.startswith("-"):
            arguments[-1] += f" {word}"
        else:
            arguments.append(word)
    return program, arguments
