"""Cause and culprits, over random programs with one planted fault each. Prints Markdown tables."""

import argparse
import contextlib
import itertools
import shutil
import sys
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.call_accuracy import BUILDS
from support.lab import running_lab
from support.mpis import ALL, OTHERS, installed_at
from support.planted.programs import SUFFIXES, planted_program
from support.planted.scoring import run_planted

LIBRARIES = ALL + OTHERS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0, help="of the first program")
parser.add_argument("--programs", type=int, default=200)
parser.add_argument(
    "--mpi", nargs="*", default=[mpi.name for mpi in LIBRARIES if mpi.library.exists()]
)
parser.add_argument("--prefix", nargs="*", default=[], type=Path, help="other MPI installs")
parser.add_argument("--languages", nargs="*", default=list(SUFFIXES))
parser.add_argument("--lab", action="store_true", help="put the ranks on two nodes")
parser.add_argument("--keep", type=Path, help="a folder for each program's bundle")
options = parser.parse_args()


def print_table(heading, outcomes_by_name):
    columns = ("hung", "right cause", "and culprits", "confidently wrong", "wrong values")
    print(f"| {heading} | {' | '.join(columns)} |")
    print("| --- " * 6 + "|")
    for name, outcomes in outcomes_by_name.items():
        counts = [
            len(outcomes),
            sum(found.right_cause for found in outcomes),
            sum(found.is_right for found in outcomes),
            sum(found.is_confidently_wrong for found in outcomes),
            sum(len(found.wrong_values) for found in outcomes),
        ]
        print(f"| {name} | {' | '.join(map(str, counts))} |")
    print()


chosen = [*(m for m in LIBRARIES if m.name in options.mpi), *map(installed_at, options.prefix)]
settings = [
    (mpi, language) for language in options.languages for mpi in chosen if language not in mpi.lacks
]
by_library, by_fault, hung = defaultdict(list), defaultdict(list), []
with running_lab() if options.lab else contextlib.nullcontext() as lab:
    for seed in itertools.islice(itertools.count(options.seed), options.programs):
        mpi, language = settings[seed % len(settings)]
        program = planted_program(seed, language)
        flags = list(BUILDS.values())[seed // len(settings) % len(BUILDS)]
        outcome = run_planted(program, mpi, language, flags, lab)
        mark = "ended" if not outcome.hung else "right" if outcome.is_right else "WRONG"
        answer = outcome.verdict, outcome.signature, outcome.culprits, outcome.confidence
        print(
            mark, seed, outcome.label, *answer, *outcome.wrong_values, file=sys.stderr, flush=True
        )
        if outcome.hung:
            hung.append(outcome)
            by_library[mpi.name].append(outcome)
            by_fault[program.label.partition(": ")[2]].append(outcome)
            if options.keep:
                options.keep.mkdir(exist_ok=True)
                shutil.copy(outcome.bundle, options.keep / f"{seed}-{language}.zip")
print_table("library", {**by_library, "all": hung})
print_table("fault", dict(sorted(by_fault.items())))
