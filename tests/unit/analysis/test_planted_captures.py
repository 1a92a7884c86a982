"""Real jobs with one planted fault each, as scripts/record-planted-faults captured them."""

import re

import pytest

from hangscope.analysis.diagnose import diagnose_capture
from support.blanking import SIGNATURES
from support.planted import yardstick

RECORDS = [
    r for path in sorted(yardstick.FOLDER.glob("*.zst")) for r in yardstick.read_records(path)
]
_LINES = (yardstick.FOLDER / "known-misses.txt").read_text().splitlines()
KNOWN_MISSES = {int(line.split()[0]) for line in _LINES if not line.startswith("#")}


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: str(record["seed"]))
def test_the_cause_and_the_fewest_culprits(record):
    capture = yardstick.with_source_read_again(yardstick.capture_of(record), record["source"])
    diagnosis = diagnose_capture(capture, SIGNATURES)
    score = yardstick.score(record, diagnosis)
    assert not score.is_confidently_wrong, str(score)
    assert score.is_right == (record["seed"] not in KNOWN_MISSES), str(score)
    for finding in diagnosis.findings:
        assert_consistent(finding, diagnosis.job.ranks)


def assert_consistent(finding, size):
    """Check that a finding's sentences fit its job, and each other."""
    text = f"{finding.title} {finding.cause}"
    if size == 2:
        assert not re.search(r"the other(s| ranks)\b|[Rr]anks 0-1 .*other side", text), text
    assert not re.match(r"R(anks? \S+) left out .*, and r\1 cannot", text), text
    if "may yet end by itself" in finding.cause:
        assert finding.title.startswith("Not proved: "), text
    if any("all of them are named" in line for line in finding.evidence):
        assert not finding.culprits.isdecimal(), text
