"""What the tests need from the machine, and running hangscope as its user does."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hangscope.collectors.target.perf_events import RefusedError, count_write

TESTS = Path(__file__).parent.parent
REPOSITORY = TESTS.parent
PROGRAMS = TESTS / "programs"
HOME = Path(sys.prefix).parent  # where scripts/set-up put everything
KEPT = HOME / "bundles"
HANGSCOPE = str(Path(sys.prefix, "bin", "hangscope"))


def require(available, what):
    if not available:
        (pytest.fail if os.getenv("CI") else pytest.skip)(f"needs {what}")


def require_tools(*names):
    for name in names:
        require(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"), name)


def require_root():
    if os.geteuid():
        pytest.skip("needs root")


def require_x86():
    if platform.machine() != "x86_64":
        pytest.skip("needs x86-64")


def require_write_counters():
    require_x86()
    try:
        os.close(count_write(os.getpid(), 4096))
    except RefusedError:
        require(False, "hardware breakpoints from perf_event_open")


def wait_until(condition, what, seconds=90):
    """Returns the condition's first true value. `what` may be a function."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, f"timed out: {what() if callable(what) else what}"
        time.sleep(0.03)
    return value


def run(command, **options):
    options = {"stdin": subprocess.DEVNULL, "timeout": 120} | options
    words = [str(word) for word in command]
    return subprocess.run(words, capture_output=True, text=True, errors="replace", **options)


def hangscope(*arguments, **options):
    return run([HANGSCOPE, *arguments], **options)


def diagnosis_of(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def kept(diagnosis, folder):
    """With its bundle moved to where it outlasts the job, for later checks and for debugging."""
    KEPT.mkdir(exist_ok=True)
    name = re.sub(r"[^\w.-]+", "-", os.getenv("PYTEST_CURRENT_TEST", "job").rpartition("::")[2])
    bundle = shutil.move(folder / diagnosis["bundle"], KEPT / f"{name.removesuffix('-call-')}.zip")
    return diagnosis | {"bundle": str(bundle)}


def causes(diagnosis):
    return [finding["signature"] for finding in diagnosis["findings"] if not finding["note"]]


def finding(diagnosis, signature):
    found = [entry for entry in diagnosis["findings"] if entry["signature"] == signature]
    assert found, diagnosis["findings"]
    return found[0]


def outcome(diagnosis):
    """The verdict, the first cause and its culprits."""
    first = next((entry for entry in diagnosis["findings"] if not entry["note"]), {})
    return diagnosis["verdict"], first.get("signature"), first.get("culprits")


def assert_refused(done, *phrases):
    """One clear message with no traceback, and status 2."""
    assert done.returncode == 2, done.stdout + done.stderr
    assert "Traceback" not in done.stderr and "Internal error" not in done.stderr
    for phrase in phrases:
        assert phrase in done.stderr


def marked_line(program, mark):
    """The number of the line that ends in a comment `at: MARK`."""
    lines = (PROGRAMS / program).read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.rstrip(" */").endswith(f"at: {mark}"))
    return number
