"""Running a program with a planted fault, and scoring the diagnosis against what was planted."""

import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from hangscope.model.ranksets import unfold
from support.jobs import mpi_job
from support.lab import launch
from support.planted.programs import SUFFIXES, source
from support.planted.statements import RANKS, calls_made, value_of, variables_of
from support.tools import wait_until

QUIET_SECONDS = 1.0
ATTEMPTS = 3


@dataclass
class Outcome:
    label: str
    hung: bool = False  # some faults are harmless on some libraries, and some make them abort
    signature: str | None = None
    culprits: str = ""
    confidence: str = ""
    verdict: str = ""
    right_cause: bool = False
    right_culprits: bool = False
    wrong_values: list = field(default_factory=list)
    bundle: str = ""

    @property
    def is_right(self):
        return self.right_cause and self.right_culprits

    @property
    def is_confidently_wrong(self):
        return self.confidence == "high" and bool(self.culprits) and not self.right_culprits


def run_planted(program, mpi, language, flags, lab=None):
    """In the lab, the four ranks lie on two nodes."""
    outcome = Outcome(f"{program.label} by rank {program.culprit} ({mpi.name}, {language})")
    flags = (*flags, "-fopenmp") if language == "c" else flags
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"planted{SUFFIXES[language]}")
        path.write_text(source(program, language))
        if lab:
            script = launch(mpi, path, ranks=RANKS, flags=flags)
            sizes = ("--nodes=2", f"--ntasks={RANKS}")
            with lab.job(script, *sizes, environment=mpi.environment, ready=1) as job:
                diagnosis = _settled(lambda: lab.output(job), lambda: lab.attach(job, window="1"))
        else:
            with mpi_job(mpi, path, ranks=RANKS, flags=flags, ready=1) as job:
                diagnosis = _settled(job.output, lambda: job.attach(window="0.7"))
    return _scored(outcome, program, diagnosis) if diagnosis else outcome


def _settled(output, attach):
    """The diagnosis once the job has stopped announcing phases, or None if it has ended."""
    last = [None, 0.0]

    def is_quiet():
        if (now := output()) != last[0]:
            last[:] = now, time.monotonic()
        return time.monotonic() > last[1] + QUIET_SECONDS

    for _ in range(ATTEMPTS):
        wait_until(is_quiet, "the job to hang or end")
        try:
            diagnosis = attach()
        except AssertionError:
            return None
        if len(diagnosis["ranks"]) < RANKS or diagnosis["verdict"] == "failed":
            return None
        if output() == last[0] and diagnosis["verdict"] != "progressing":
            break
    return diagnosis


def _scored(outcome, program, diagnosis):
    outcome.hung, outcome.verdict, outcome.bundle = True, diagnosis["verdict"], diagnosis["bundle"]
    if first := next((found for found in diagnosis["findings"] if not found["note"]), None):
        outcome.signature, outcome.culprits = first["signature"], first["culprits"]
        outcome.confidence = first["confidence"]
    blamed = unfold(outcome.culprits)
    outcome.right_cause = outcome.signature in program.signatures
    outcome.right_culprits = program.culprit in blamed <= {program.culprit, *program.peers}
    outcome.wrong_values = list(_wrong_values(program, diagnosis))
    return outcome


def _wrong_values(program, diagnosis):
    """Messages that nobody can have sent, and collectives that the rank cannot have started."""
    sends, started = set(), set()
    for rank in range(RANKS):
        for step in range(program.steps):
            bad = int((rank, step) == (program.culprit, program.bad_step))
            variables = variables_of(rank) | {"step": step, "bad": bad, "place": rank ^ 1}
            for call in calls_made([s for phase in program.phases for s in phase], variables):
                started.add((rank, f"MPI_{call.name}"))
                if "send" in call.name.lower():
                    data, *envelope = call.arguments
                    peer, tag = (value_of(word, variables) for word in envelope)
                    sends.add((rank, peer, tag, 4 * data.count))
    for entry in diagnosis["ranks"]:
        rank, call = entry["rank"], entry["call"] or {}
        found = [(m["peer"], rank, m["tag"], m["size"]) for m in entry["arrived"] or ()]
        for request in call.get("requests") or ():
            if request["kind"] == "send":
                found.append((rank, request["peer"], request["tag"], request["size"]))
            if request["name"] and (rank, request["name"]) not in started:
                yield f"rank {rank} started no {request['name']}"
        for message in found:
            pairs = (zip(message, send, strict=True) for send in sends)
            if not any(all(read in (None, true) for read, true in pair) for pair in pairs):
                yield f"nobody sent {message}"
