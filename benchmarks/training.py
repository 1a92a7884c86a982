"""torch.distributed jobs: how often the culprit is right, and the time against py-spy's."""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
import time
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
from support.tools import HANGSCOPE, diagnosis_of, hangscope, outcome, run, wait_until
from support.training import PYTHON, SETTINGS, await_stillness, training_job

DEADLINE = "--deadline=110"  # so that a crowded machine changes no answer
PY_SPY = shutil.which("py-spy", path=str(Path(HANGSCOPE).parent))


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


def speed(options):
    def seconds(*commands):
        start = time.monotonic()
        for command in commands:
            # In a session of its own, as a collector is, or the scheduler would favour ours.
            assert run(command, start_new_session=True).returncode == 0, command
        return time.monotonic() - start

    with training_job("mismatch", ranks=8) as job:
        await_stillness(job)
        attach = [HANGSCOPE, "attach", "--pid", job.pid, "--window=0", DEADLINE, "-o", job.folder]
        dumps = [[PY_SPY, "dump", "--native", "--pid", rank.pid] for rank in job.family()]
        pairs = [(seconds(attach), seconds(*dumps)) for _ in range(options.repeats)]
        print("hangscope names", outcome(job.attach(DEADLINE, window="0"))[1:])
    for ours, theirs in pairs:
        print(f"hangscope {ours:.1f} s, py-spy on {len(dumps)} ranks {theirs:.1f} s")
    print(f"median ratio {statistics.median(ours / theirs for ours, theirs in pairs):.2f}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("mode", choices=["accuracy", "simulated", "speed"])
parser.add_argument(
    "--jobs", type=int, default=40, help="faulty ones; every fourth is also healthy"
)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--repeats", type=int, default=3)
arguments = parser.parse_args()
{"accuracy": accuracy, "simulated": simulated, "speed": speed}[arguments.mode](arguments)
