"""Well-formed bundles with senseless contents: each gives a report, or one clear refusal."""

import json
import os
import random
import zipfile

import msgspec
import pytest

from hangscope import HangscopeError, load_bundle
from hangscope.analysis.diagnose import diagnose_capture
from hangscope.analysis.rules.signatures import BUILT_IN, load_folders
from hangscope.model import capture as model
from hangscope.reports.bundle_renderings import renderings
from hangscope.reports.markdown import markdown_report
from hangscope.sharing.checks import check_nothing_is_left
from hangscope.sharing.redaction import redact
from support.samples import REAL_BUNDLE, folded
from support.simulation import simulated_job

ROUNDS = int(os.getenv("HANGSCOPE_EXAMPLES", "150")) // 3
NUMBERS = [0, 1, 2, 3, 5, -1, 1000, 1002, 4096, 2**31, 2**64, -(2**64), 10**400]
TEXTS = [
    *("", " ", "/", ".", "0", "0-3", "3-1", "any", "\n", "\0", "{x}", "%s", "[", "a[1-", "İ", "²"),
    *("n[1-999999]", "n[3-1]", "1" * 5000, "a" * 5000, "/a" * 2000, ":", "::", "1.2.3.4", "@"),
    *("D", "T", "Z", "S", "R", "rank", "launcher", "child", "send", "recv", "pipe", "epoll"),
    *("MPI_Recv", "MPI_Waitall", "MPI_Init", "MPI_Barrier", "MPI_Win_lock", "MPI_Test", "srun"),
    *("futex", "flock", "read", "write", "wait4", "poll", "SYN_SENT", "LISTEN", "PyTorch"),
    "Traceback (most recent call last)",
    "9: oom-kill event task 99999999999: Out Of Memory",
]


def invented(kind, chance):
    """Any value of a type of the model, so that new fields are fuzzed too."""
    types = msgspec.inspect
    match kind:
        case types.UnionType():
            return invented(chance.choice(kind.types), chance)
        case types.StructType():
            chosen = (field for field in kind.fields if field.required or chance.random() < 0.4)
            return {field.name: invented(field.type, chance) for field in chosen}
        case types.CollectionType():
            return [invented(kind.item_type, chance) for _ in range(chance.randrange(3))]
        case types.DictType():
            key = chance.choice(["WORLD_SIZE", "FI_PROVIDER", "nofile", *TEXTS[:3]])
            return {key: invented(kind.value_type, chance)}
        case types.LiteralType():
            return chance.choice(kind.values)
        case types.IntType():
            return chance.choice(NUMBERS if kind.ge is None else NUMBERS[:5])
        case types.FloatType():
            return chance.choice([0, -1, 1e308, 1e-308, 2])
        case types.BoolType():
            return chance.random() < 0.5
        case types.StrType():
            return chance.choice(TEXTS)
    return None


def records_in(value, kind):
    if isinstance(kind, msgspec.inspect.UnionType):
        for option in kind.types:
            yield from records_in(value, option)
    elif isinstance(kind, msgspec.inspect.StructType) and isinstance(value, dict):
        yield value, kind
        for field in kind.fields:
            yield from records_in(value.get(field.name), field.type)
    elif isinstance(kind, msgspec.inspect.CollectionType) and isinstance(value, list):
        for item in value:
            yield from records_in(item, kind.item_type)


def write_mutant(capture, chance, path):
    document = json.loads(msgspec.json.encode(capture))
    by_type = {}
    for record, kind in records_in(document, msgspec.inspect.type_info(model.Capture)):
        by_type.setdefault(kind.cls, (kind, []))[1].append(record)
    for _ in range(chance.randint(1, 8)):
        kind, records = chance.choice(list(by_type.values()))
        field = chance.choice(kind.fields)
        for record in records if chance.random() < 0.3 else [chance.choice(records)]:
            record[field.name] = invented(field.type, chance)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", '{"format": 1}')
        archive.writestr("nodes.jsonl", "\n".join(map(json.dumps, document.pop("nodes"))))
        archive.writestr("capture.json", json.dumps(document))


@pytest.mark.parametrize("case", ["real", "ring", "firewall", "dead-mount", "sysfs"])
def test_through_analyze_report_and_share(tmp_path, case):
    original = load_bundle(REAL_BUNDLE) if case == "real" else simulated_job(case, log="1: error")
    signatures, opened = load_folders([BUILT_IN]), 0
    for seed in range(ROUNDS):
        print("seed", seed)
        write_mutant(original, random.Random(f"{case}{seed}"), tmp_path / "mutant.zip")
        try:
            capture = load_bundle(tmp_path / "mutant.zip")
        except HangscopeError:
            continue
        opened += 1
        diagnosis = diagnose_capture(capture, signatures)
        msgspec.json.encode(diagnosis)
        as_if_large = folded(capture)
        assert list(as_if_large.nodes) == capture.nodes
        assert diagnose_capture(as_if_large, signatures) == diagnosis
        for render in renderings(capture, diagnosis).values():
            render().encode()
        assert len(markdown_report(capture, diagnosis).encode()) < 65_536
        redaction = redact(capture)
        check_nothing_is_left(capture, redaction)
        diagnose_capture(redaction.capture, signatures)
    assert opened > ROUNDS // 3
