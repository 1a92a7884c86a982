"""Diagnosing text, and simulating what log collectors and terminals do to it."""

import json
import re

from hangscope.attachment import analyze_files

TIME = "2031-03-04T05:06:07"
# Each takes a line's number and its text.
PREFIXES = {
    "journald": lambda n, line: f"Mar 04 05:{n // 60 % 60:02}:{n % 60:02} birch3 job[4100]: {line}",
    "kubectl": lambda n, line: f"[pod/tune-worker-x7k2p/pytorch] {line}",
    "cri": lambda n, line: f"{TIME}.{n:09}Z stderr F {line}",
    "compose": lambda n, line: f"trainer-1  | {line}",
    "gh": lambda n, line: f"test (3.11)\tRun the tests\t{TIME}.{n:07}Z {line}",
    "docker-json": lambda n, line: json.dumps({"log": line + "\n", "time": TIME + "Z"}),
    "buildkit": lambda n, line: f"#12 {431 + n / 10:.1f} {line}",
    "pytest": lambda n, line: f"E       {line}",
    "logging": lambda n, line: f"2031-03-04 05:06:07,{n % 1000:03} - trainer - ERROR - {line}",
    "grep-n": lambda n, line: f"slurm-4711.out:{812 + n}:{line}",
    "cat-n": lambda n, line: f"{n + 1:6}\t{line}",
    "dmesg": lambda n, line: f"[{9998.5 + n / 7:12.6f}] {line}",
    "csv": lambda n, line: f'{1930367167123 + n},"' + line.replace('"', '""') + '"',
}


def behind(prefix, text):
    return "".join(PREFIXES[prefix](n, line) + "\n" for n, line in enumerate(text.splitlines()))


def wrapped(text, width):
    return re.sub(rf"(.{{{width}}})(?=.)", "\\1\n", text)


def diagnosis_of_text(folder, text):
    (folder / "job.log").write_text(text, newline="")
    return analyze_files([folder / "job.log"]).diagnosis


def answer_of(diagnosis):
    first = diagnosis.findings[0] if diagnosis.findings else None
    return diagnosis.verdict, first and first.signature, first and first.culprits
