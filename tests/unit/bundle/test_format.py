import json
import stat
import zipfile
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from msgspec.structs import replace

from hangscope import load_bundle
from hangscope.bundle.files import write_new
from hangscope.bundle.write import write_bundle
from hangscope.model.folding.batches import value_at
from support.samples import REAL_BUNDLE, bundle_of, members_of
from support.simulation import simulated_job
from support.tools import REPOSITORY, TESTS, diagnosis_of, hangscope, outcome


def test_a_real_bundle_of_format_1_opens_whole():
    """Never replace this bundle: it stands for those that people have already posted."""
    members = members_of(REAL_BUNDLE)
    assert json.loads(members["manifest.json"])["format"] == 1
    stored = json.loads(members["capture.json"])
    stored["nodes"] = [json.loads(line) for line in members["nodes.jsonl"].splitlines()]
    assert json.loads(msgspec.json.encode(load_bundle(REAL_BUNDLE))) == stored

    diagnosis = diagnosis_of(hangscope("analyze", REAL_BUNDLE, "--json"))
    assert outcome(diagnosis) == ("stalled", "root-stuck-in-gather", "0")
    root = diagnosis["ranks"][0]
    assert (root["call"]["root"], root["call"]["members"]) == (0, "0-3")
    assert (root["location"]["file"], root["waits_for"]) == ("solver.py", "1-3")


def assert_holds(loaded, stored):
    """Every stored value is there, under its name."""
    if isinstance(loaded, msgspec.Struct) and isinstance(stored, dict):
        # That flag described the collector and not the job, and its evidence speaks for itself.
        for name in stored.keys() - {"checks_ways_out"}:
            assert_holds(getattr(loaded, name), stored[name])
    elif isinstance(stored, list):
        for item, value in zip(loaded, stored, strict=True):
            assert_holds(item, value)
    else:
        assert msgspec.to_builtins(loaded) == stored


def test_a_real_bundle_of_format_2_opens_whole():
    """Never replace this bundle either. Its batches are read here as the manual says."""
    bundle = TESTS / "data/format-2.zip"
    members, capture = members_of(bundle), load_bundle(bundle)
    assert json.loads(members["manifest.json"])["format"] == 2
    assert_holds(replace(capture, nodes=[]), json.loads(members["capture.json"]))
    for node, line in zip(capture.nodes, members["folded-nodes.jsonl"].splitlines(), strict=True):
        stored = json.loads(line)
        assert_holds(node, stored["node"])
        for table in ("processes", "mpi_states"):
            records = getattr(node, table)
            assert len(records) == sum(len(batch["places"]) for batch in stored[table])
            for batch in stored[table]:
                assert_holds(records[batch["places"][0]], batch["first"])
                for path, column in batch.get("columns", {}).items():
                    assert_holds([value_at(records[at], path) for at in batch["places"]], column)

    diagnosis = diagnosis_of(hangscope("analyze", bundle, "--json"))
    assert outcome(diagnosis) == ("hung", "send-cycle", "0-11")
    assert [rank["waits_for"] for rank in diagnosis["ranks"]] == [*map(str, range(1, 12)), "0"]
    manual = (REPOSITORY / "docs/bundle-format.md").read_text()
    assert all(f"`{name}`" in manual for name in members)


def test_readable_without_hangscope_and_documented(tmp_path):
    capture = simulated_job(log='step 12\n"\\' + "7" * 50)
    bundle = bundle_of(capture, tmp_path)
    members = members_of(bundle)
    assert load_bundle(bundle) == capture
    assert "Rank 0 is stuck in MPI_Gather" in members["diagnosis.txt"]
    assert "[1-3] main at solver.c:58" in members["stacks.txt"]
    assert "step 12" in members["logs.txt"]
    assert "failures" not in json.loads(members["manifest.json"])
    manual = (REPOSITORY / "docs/bundle-format.md").read_text()
    assert all(f"`{name}`" in manual for name in members)


def test_for_its_owner_alone(tmp_path):
    bundle = bundle_of(simulated_job(), tmp_path)
    assert stat.S_IMODE(bundle.stat().st_mode) == 0o600
    with zipfile.ZipFile(bundle) as archive:
        assert {stat.S_IMODE(member.external_attr >> 16) for member in archive.infolist()} == {
            0o600
        }


def test_never_over_another_file_or_through_a_link(tmp_path):
    (tmp_path / "job.zip").write_text("mine")
    (tmp_path / "job-1.zip").symlink_to(tmp_path / "elsewhere")
    with ThreadPoolExecutor(6) as pool:
        names = pool.map(write_bundle, [simulated_job()] * 6, [{}] * 6, [tmp_path / "job.zip"] * 6)
    assert {path.name for path in names} == {f"job-{n}.zip" for n in range(2, 8)}
    assert (tmp_path / "job.zip").read_text() == "mine"
    assert len(list(tmp_path.iterdir())) == 8


def test_an_interrupted_write_leaves_nothing(tmp_path):
    def write(file):
        file.write(b"half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_new(tmp_path / "job.zip", write)
    assert not list(tmp_path.iterdir())


def test_a_report_that_fails_costs_only_itself(tmp_path):
    bundle = write_bundle(simulated_job(), {"report.html": lambda: 1 / 0}, tmp_path / "job.zip")
    manifest = json.loads(members_of(bundle)["manifest.json"])
    assert manifest["failures"] == ["report.html: ZeroDivisionError"]
    assert load_bundle(bundle) == simulated_job()
