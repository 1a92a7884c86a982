"""torch.distributed jobs: how often the culprit is right."""

import argparse
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from hangscope.analysis.diagnose import diagnose_capture
from hangscope.analysis.rules.signatures import BUILT_IN, load_folders
from hangscope.model.capture import Call, Communicator, GroupHistory, IssuedCall, TorchState
from hangscope.model.ranksets import fold, unfold
from support import random_training
from support.jobs import LocalJob, local_job
from support.simulation import job_in_calls
from support.tools import diagnosis_of, hangscope, outcome, wait_until
from support.training import PYTHON, SETTINGS, await_stillness

DEADLINE = "--deadline=110"  # so that a crowded machine changes no answer


def diagnose(server, seed, kind):
    started = server.output().count("started")
    server.process.stdin.write(f"{seed} {kind} {random_training.RANKS}\n".encode())
    server.process.stdin.flush()
    wait_until(lambda: server.output().count("started") > started, server.output)
    server.await_ready((started + 1) * random_training.RANKS)
    job = LocalJob(psutil.Process(int(re.findall(r"started (\d+)", server.output())[-1])), None)
    try:
        if kind == "faulty":
            await_stillness(server)
        options = ("--pid", job.pid, "--json", "--window=0.5", DEADLINE, "-o", server.folder)
        return outcome(diagnosis_of(hangscope("attach", *options)))
    finally:
        for process in (job.process, *job.family()):
            process.kill()


def score_of(program, verdict, culprits):
    named = unfold(culprits or "")
    if program.culprit not in named:
        return f"{verdict}, culprit missed"
    return f"{verdict}, culprit {'alone' if len(named) == 1 else 'in a tie'}"


def simulated(options):
    tally, signatures = Counter(), load_folders([BUILT_IN])
    for seed in range(options.seed, options.seed + options.jobs):
        program = random_training.random_program(seed)
        diagnosis = diagnose_capture(simulated_capture(program), signatures)
        tally[score_of(program, diagnosis.verdict, diagnosis.findings[0].culprits)] += 1
    print(dict(tally))


def simulated_capture(program):
    """Of the program where it stops, if a collective finishes only once all have issued it."""
    ranks = range(random_training.RANKS)
    closing = [random_training.Step(0, "barrier")]
    steps = [(program.steps_of(r) + closing) * 3 for r in ranks]
    steps[program.culprit][: len(program.steps_of(program.culprit))] = program.culprits_steps
    done = [0 for _ in ranks]
    while met := [
        program.groups[step.group]
        for step in (steps[rank][done[rank]] for rank in ranks)
        if all(steps[member][done[member]] == step for member in program.groups[step.group])
    ]:
        for member in met[0]:
            done[member] += 1
    capture = job_in_calls([Call(f"dist.{steps[r][done[r]].operation}") for r in ranks])
    node = capture.nodes[0]
    node.communicators = [Communicator(fold(group), at) for at, group in enumerate(program.groups)]
    for process in (process for process in node.processes if process.role == "rank"):
        calls = {at: [] for at, group in enumerate(program.groups) if process.rank in group}
        for order, step in enumerate(steps[process.rank][: done[process.rank] + 1]):
            sequence, finished = len(calls[step.group]) + 1, order < done[process.rank]
            calls[step.group] += [IssuedCall(f"dist.{step.operation}", order, sequence, finished)]
        groups = (GroupHistory(at, "gloo", len(its), tuple(its)) for at, its in calls.items())
        process.torch = TorchState(process.rank, len(ranks), tuple(groups))
    return capture


def accuracy(options):
    tally = Counter()
    with local_job([PYTHON, random_training.__file__], SETTINGS, stdin=subprocess.PIPE) as server:
        for seed in range(options.seed, options.seed + options.jobs):
            program = random_training.random_program(seed)
            verdict, signature, culprits = diagnose(server, seed, "faulty")
            tally[score_of(program, verdict, culprits)] += 1
            planted = f"rank {program.culprit} {program.fault}"
            print(f"{seed}: {planted}: {verdict} {signature} {culprits}", flush=True)
            if seed % 4 == 0:
                verdict = diagnose(server, seed, "healthy")[0]
                tally[f"healthy: {verdict}"] += 1
                print(f"{seed}: healthy: {verdict}", flush=True)
    print(dict(tally))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("mode", choices=["accuracy", "simulated"])
parser.add_argument(
    "--jobs", type=int, default=40, help="faulty ones; every fourth is also healthy"
)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
{"accuracy": accuracy, "simulated": simulated}[arguments.mode](arguments)
