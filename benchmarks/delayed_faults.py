"""Planted faults that strike long before their job hangs, under the recorder. Prints a table.

It records the jobs of the seeds that a folder lacks, and then scores all that the folder holds.
"""

import argparse
import json
import math
import sys
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from hangscope.analysis.diagnose import diagnose_capture
from hangscope.analysis.rules.signatures import BUILT_IN, load_folders
from support.planted import yardstick
from support.planted.delayed import judge, record_delayed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("records", type=Path, help="a folder, or a file in tests/data/delayed")
parser.add_argument("--seeds", type=int, nargs=2, default=(0, 0), metavar=("FIRST", "END"))
parser.add_argument("--pack", type=Path, help="also write the records into one compressed file")
options = parser.parse_args()

for seed in range(*options.seeds):
    options.records.mkdir(exist_ok=True)
    if not (path := options.records / f"{seed}.json").exists():
        try:
            path.write_text(json.dumps(record_delayed(seed)))
        except AssertionError as error:
            print(f"seed {seed} was not recorded: {str(error)[:200]}", file=sys.stderr)

records, signatures = yardstick.read_records(options.records), load_folders([BUILT_IN])
if options.pack:
    yardstick.write_records(records, options.pack)
rows = defaultdict(list)
for record in records:
    diagnosis = diagnose_capture(yardstick.capture_of(record), signatures)
    has_rank, has_line = judge(record, diagnosis)
    is_sure = any(each.confidence == "high" for each in diagnosis.findings if not each.note)
    if not (has_rank and has_line):
        truth = {name: value for name, value in record.items() if name not in ("source", "members")}
        print(truth, is_sure, diagnosis.summary, file=sys.stderr)
    reach = f"up to {10 ** max(1, math.ceil(math.log10(record['distance']))):,} calls before"
    for row in ["only right differences of line"] if record["fault"] == "none" else [reach, "all"]:
        rows[row].append((1, has_rank, has_line, is_sure and not has_rank))
print("| fault | jobs | right rank | right line | wrong rank at high confidence |")
print("| --- " * 5 + "|")
for name in sorted(rows, key=lambda name: (not name.startswith("up"), len(name))):
    print(
        f"| {name} | {' | '.join(str(sum(column)) for column in zip(*rows[name], strict=True))} |"
    )
