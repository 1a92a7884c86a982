"""Running a random program, and scoring the calls that hangscope read against the truth."""

import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from support.jobs import mpi_job
from support.lab import launch
from support.mpis import INTEL_ABI, INTEL_NEW
from support.program_sources import LANGUAGES, source
from support.random_programs import random_program, truth

BUILDS = {"-O0": ("-O0",), "-O2 stripped": ("-O2", "-s")}


@dataclass
class Score:
    total: Counter = field(default_factory=Counter)  # fields of blocking calls, or whole requests
    recovered: Counter = field(default_factory=Counter)
    wrong: list = field(default_factory=list)
    missed: list = field(default_factory=list)

    def add(self, other):
        self.total += other.total
        self.recovered += other.recovered
        self.wrong += other.wrong
        self.missed += other.missed

    def compare(self, kind, expected, found, label, whole=False):
        self.wrong += [
            f"{label}: {k} is {found[k]}, not {v}"
            for k, v in expected.items()
            if found.get(k) not in (None, v)
        ]
        absent = [key for key in expected if found.get(key) is None]
        self.missed += [f"{label}: {kind} lacks {absent}"] * bool(absent)
        self.total[kind] += 1 if whole else len(expected)
        self.recovered[kind] += (not absent) if whole else len(expected) - len(absent)


def score_random_program(mpi, language, build, seed, lab=None):
    """In the lab, the four ranks lie on two or three nodes."""
    program = random_program(seed, synchronous=mpi in (INTEL_NEW, INTEL_ABI))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"random{LANGUAGES[language]}".replace("random.py", "program.py"))
        path.write_text(source(program, language))
        if lab:
            script = launch(mpi, path, ranks=4, flags=BUILDS[build])
            nodes = f"--nodes={2 + seed % 2}"
            with lab.job(script, nodes, "--ntasks=4", environment=mpi.environment, ready=4) as job:
                diagnosis = lab.attach(job, window="0")
        else:
            with mpi_job(mpi, path, ranks=4, flags=BUILDS[build]) as job:
                diagnosis = job.attach(window="0")
    return _score(
        program, diagnosis, f"{mpi.name} {language} {build} seed {seed}{' lab' * bool(lab)}"
    )


def _score(program, diagnosis, label):
    score = Score()
    assert len(diagnosis["ranks"]) == program.ranks, diagnosis["gaps"]
    contexts = {}
    for entry in diagnosis["ranks"]:
        rank, call = entry["rank"], entry["call"] or {}
        expected = truth(program, rank)
        where = f"{label} rank {rank} {expected['name']}"
        requests = expected.pop("requests", [])
        score.compare("blocking", expected, call, where)
        found = call.get("requests")
        if requests and found is not None and len(found) != len(requests):
            score.wrong.append(f"{where}: {len(found)} requests, not {len(requests)}")
        for at, request in enumerate(requests):
            theirs = found[at] if found and len(found) == len(requests) else {}
            persistent = " (persistent)" * program.plans[rank].messages[at].persistent
            score.compare(request["kind"], request, theirs, where + persistent, whole=True)
        if not requests:
            score.total["blocking"] += 1
            score.recovered["blocking"] += call.get("context") is not None
            score.missed += [f"{where}: no context"] * (call.get("context") is None)
            if call.get("context") is not None:
                contexts[program.plans[rank].communicator, rank] = call["members"], call["context"]
    for (ours, rank), identity in contexts.items():
        for (theirs, other), its in contexts.items():
            is_same = ours == theirs and other in program.group(ours, rank)
            if is_same != (identity == its):
                score.wrong.append(f"{label}: the identities on ranks {rank} and {other}")
    return score
