"""How much of each rank's call is read, over random hanging programs. Prints a Markdown table."""

import argparse
import contextlib
import itertools
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.call_accuracy import BUILDS, Score, score_random_program
from support.lab import running_lab
from support.mpis import ALL, OTHERS, installed_at
from support.program_sources import LANGUAGES

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--mpi", nargs="*", default=[mpi.name for mpi in ALL])
parser.add_argument("--prefix", nargs="*", default=[], type=Path, help="other MPI installs")
parser.add_argument("--languages", nargs="*", default=list(LANGUAGES))
parser.add_argument("--places", nargs="*", default=["local", "lab"])
parser.add_argument("--rounds", type=int, default=1)
options = parser.parse_args()


def row(name, score):
    cells = (
        f"{score.recovered[kind]} of {score.total[kind]}" for kind in ("blocking", "recv", "send")
    )
    return f"| {name} | {' | '.join(cells)} | {len(score.wrong)} |"


print("| library | blocking-call fields | pending receives | pending sends | wrong |")
print("| --- | --- | --- | --- | --- |")
overall, seeds = Score(), itertools.count(options.seed)
with running_lab() if "lab" in options.places else contextlib.nullcontext() as lab:
    for mpi in [
        *(m for m in ALL + OTHERS if m.name in options.mpi),
        *map(installed_at, options.prefix),
    ]:
        score = Score()
        languages = [language for language in options.languages if language not in mpi.lacks]
        for language, build, place in itertools.product(
            languages, BUILDS, options.places * options.rounds
        ):
            found = score_random_program(
                mpi, language, build, next(seeds), lab if place == "lab" else None
            )
            for line in [f"WRONG {line}" for line in found.wrong] + found.missed:
                print(line, file=sys.stderr, flush=True)
            score.add(found)
        print(row(mpi.name, score), flush=True)
        overall.add(score)
print(row("all", overall))
