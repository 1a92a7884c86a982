"""Real jobs with one planted fault each, as scripts/record-planted-faults captured them."""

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
    score = yardstick.score(record, diagnose_capture(capture, SIGNATURES))
    assert not score.is_confidently_wrong, str(score)
    assert score.is_right == (record["seed"] not in KNOWN_MISSES), str(score)
