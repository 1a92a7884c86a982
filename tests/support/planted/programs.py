"""Choosing a random program from a seed: its size, its phases, and the one fault in it."""

import random
from dataclasses import dataclass

from support.planted import phases
from support.planted.phases import FAULTS, ON_SEVERAL_RANKS, ONLY_IN_C, SIGNATURES, Plan, fits
from support.planted.statements import Call

SIZES = (2,) * 8 + (3,) * 10 + (4,) * 14 + (5,) * 4 + (6,) * 5 + (8, 8, 12, 16)
STYLES = {
    "c": ("plain", "plain", "functions", "wrappers", "macros"),
    "mpi": ("plain", "functions"),
    "mpi4py": ("plain", "functions"),
}


@dataclass
class Program:
    label: str
    language: str
    style: str
    size: int
    phases: list  # of lists of statements, all inside one loop
    steps: int
    culprits: tuple
    bad_step: int
    tests_rank: bool  # its conditions spell out the faulty rank, in place of the variable `bad`
    signatures: tuple
    peers: tuple


def planted_program(seed, language, only=None, sizes=SIZES):
    """Return a few correct phases, and one with a fault. `only` names that phase and its fault."""
    rng = random.Random(seed)
    size = rng.choice(sizes)
    known = [phase for phase in FAULTS if language == "c" or phase not in ONLY_IN_C]
    choices = [(p, fault) for p in known for fault in FAULTS[p] if fits(p, fault, size)]
    phase, fault = rng.choice([c for c in choices if only in (None, (c[0].__name__, c[1]))])
    culprits = _culprits(rng, phase, fault, size)
    faulty = phase(rng, Plan(size, culprits, fault))
    usable = [other for other in known if fits(other, None, size) and other is not phases.work]

    def correct():
        return rng.choice(usable)(rng, Plan(size, culprits[:1])).statements

    before = [correct() for _ in range(rng.randrange(3))]
    ending = [correct()] if fault == "slow" else rng.choice(([], [[Call("Barrier")]], [correct()]))
    steps = rng.choice((1, 1, 3))
    return Program(
        f"{phase.__name__}: {fault}",
        language,
        rng.choice(STYLES[language]),
        size,
        [*before, faulty.statements, *ending],
        steps,
        culprits,
        rng.randrange(steps),
        steps == 1 and len(culprits) == 1 and rng.random() < 0.5,
        SIGNATURES[fault] + faulty.also,
        faulty.peers,
    )


def _culprits(rng, phase, fault, size):
    if phase is phases.shift:
        return tuple(range(size))
    if phase is phases.groups or fault == "collector's tag":
        return (0,)
    ranks = range(phase in (phases.collector, phases.farm), size)
    if phase is phases.pairs:
        # Only a rank that would have sent first can wrongly receive first, and the other way round.
        first, step = {"receive first": (0, 2), "send first": (1, 2)}.get(fault, (0, 1))
        ranks = range(first, size - size % 2, step)
    is_shared = phase in ON_SEVERAL_RANKS and size >= 5 and rng.random() < 0.5
    return tuple(sorted(rng.sample(ranks, 1 + is_shared)))
