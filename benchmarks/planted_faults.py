"""Scores the diagnoses of recorded jobs that each have one planted fault. Prints Markdown tables.

scripts/record-planted-faults makes the records. Run this with another release's Python, and
--as-recorded, to score that release on the same captures.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from hangscope.analysis.diagnose import diagnose_capture
from hangscope.analysis.rules.signatures import BUILT_IN, load_folders
from support.planted import yardstick

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("records", type=Path, help="a folder, or a file in tests/data/planted")
parser.add_argument("--as-recorded", action="store_true", help="do not read the source again")
parser.add_argument("--pack", type=Path, help="also write the records into one compressed file")
options = parser.parse_args()


def print_table(heading, scores_by_name):
    print(f"| {heading} | jobs | right cause | and culprits | wrong at high confidence |")
    print("| --- " * 5 + "|")
    for name, scores in scores_by_name.items():
        counts = [
            len(scores),
            sum(each.has_right_cause for each in scores),
            sum(each.is_right for each in scores),
            sum(each.is_confidently_wrong for each in scores),
        ]
        print(f"| {name} | {' | '.join(map(str, counts))} |")
    print()


records, signatures = yardstick.read_records(options.records), load_folders([BUILT_IN])
if options.pack:
    yardstick.write_records(records, options.pack)
by_kind, by_fault = defaultdict(list), defaultdict(list)
for record in records:
    capture = yardstick.capture_of(record)
    if not options.as_recorded:
        capture = yardstick.with_source_read_again(capture, record["source"])
    score = yardstick.score(record, diagnose_capture(capture, signatures))
    if not score.is_right:
        print(score, file=sys.stderr)
    kinds = ["all", "2 ranks" if record["size"] == 2 else "3 or more ranks"]
    kinds.append("healthy" if score.is_healthy else "PyTorch" if not record["source"] else "MPI")
    is_stripped = record["setting"].endswith("-s") and "mpi4py" not in record["setting"]
    for kind in (*kinds, "stripped" if is_stripped else "with source"):
        by_kind[kind].append(score)
    by_fault[record["label"].partition(": ")[2]].append(score)
print_table("jobs", dict(sorted(by_kind.items())))
print_table("fault", dict(sorted(by_fault.items())))
