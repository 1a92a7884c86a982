"""Seeded jobs that wait for ever without blocking: by polling, spinning and sleeping."""

import random
import re
import sys
from dataclasses import dataclass

from support.jobs import local_job
from support.mpis import build, published
from support.tools import PROGRAMS

_IN_C = re.findall(r"WAY\((\w+)\),", (PROGRAMS / "endless.c").read_text())
_IN_PYTHON = re.findall(r"^def (\w+)\(\)", (PROGRAMS / "endless.py").read_text(), re.MULTILINE)
WAYS = [("endless.c", way) for way in _IN_C] + [("endless.py", way) for way in _IN_PYTHON]
BACKGROUNDS = ("nothing", "computing", "spinning", "logging")


@dataclass(frozen=True)
class EndlessJob:
    program: str
    way: str
    background: str = "nothing"
    optimisation: str = "-O0"

    def __str__(self):
        build = self.optimisation if self.program.endswith(".c") else "python"
        return f"{self.way}-{build}-beside-{self.background}"

    def start(self, prefix=()):
        if self.program.endswith(".c"):
            command = [build(self.program, "gcc", "-g", "-w", self.optimisation, "-lm")]
        else:
            command = [sys.executable, published(PROGRAMS / self.program)]
        return local_job([*prefix, *command, self.way, self.background], ready=1)


def endless_job(seed):
    """Successive seeds go through all the ways, beside one background after another."""
    rounds, way = divmod(seed, len(WAYS))
    background = BACKGROUNDS[(rounds + way) % len(BACKGROUNDS)]
    return EndlessJob(*WAYS[way], background, random.Random(seed).choice(("-O0", "-O2")))
