"""What `share` publishes of text that a job wrote. The lines are invented."""

import pytest

from hangscope.attachment import analyze_files
from hangscope.sharing.publish import publish
from hangscope.sharing.redaction import Private, redact
from support.samples import members_of
from support.simulation import simulated_job
from support.tools import TESTS

LEAKS = [
    "<password>canary</password>",
    '<entry key="db.password" value="canary"/>',
    "('password', 'canary')",
    "+ mysql -uroot -pcanary",
    "+ docker login -u x -p canary registry",
    "3: gpu-canary12:1234:1234 [0] NCCL INFO Bootstrap : Using eth0",
    "2026-01-01 10:00:00 gpu-canary13:1234:1234 [0] NCCL INFO comm 0x1 rank 0",
    "opened /scratch/Some Canary/Subject Canary.csv",
    "file '/data/My Files/the canary' is missing",
    r"C:\Users\canary\Canary Study\x canary.txt",
    r"\\canaryserver\share\x.txt",
    "+ curl -u canary:pw12345x https://example.org",
    "machine canaryhost login canaryuser password canaryword",
    "Logged in as canary",
]


def published(tmp_path, text, private=None):
    (tmp_path / "job.log").write_text(text)
    capture = analyze_files([tmp_path / "job.log"]).capture
    result = publish(capture, tmp_path, private or Private())
    return "".join([*members_of(result.bundle).values(), result.report.read_text()])


@pytest.mark.parametrize("line", LEAKS)
def test_patterns_find(line):
    public = redact(simulated_job(log=line), Private(output=False)).capture
    assert "canary" not in public.logs[0].head.lower()


def test_the_programs_own_lines_go_unless_they_are_asked_for(tmp_path):
    evidence = (TESTS / "data/logs/nccl.log").read_text()
    text = f"the patient is called Wilhelmina\n{LEAKS[5]}\n{evidence}"
    by_default = published(tmp_path, text)
    assert "Wilhelmina" not in by_default
    assert "NCCL INFO Bootstrap" in by_default and "Watchdog caught" in by_default
    assert "Wilhelmina" in published(tmp_path, text, Private(output=False))


@pytest.mark.parametrize(
    "path",
    sorted([*TESTS.glob("data/logs/*"), *TESTS.glob("data/pasted/*.txt")]),
    ids=lambda p: p.name,
)
def test_what_a_finding_rests_on_stays(tmp_path, path):
    signature = analyze_files([path]).diagnosis.findings[0].signature
    assert signature in published(tmp_path, path.read_text())


def test_a_prompt_that_was_answered_does_not_become_the_last_line(tmp_path):
    assert "launcher-stuck" not in published(tmp_path, "ada@n2's password: \nstep 1\n")
