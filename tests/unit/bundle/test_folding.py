"""A folded capture holds all that the plain one does, and gives the same answers."""

import json
import random
import zipfile

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from hangscope import HangscopeError, load_bundle
from hangscope.analysis.diagnose import diagnose_capture
from hangscope.analysis.rules.signatures import BUILT_IN, load_folders
from hangscope.bundle.write import write_bundle
from hangscope.model.capture import Call, File, Frame, Scope, Socket, Variables
from hangscope.model.folding.batches import value_at
from hangscope.model.folding.nodes import fold_node
from hangscope.model.privacy import Privacy
from hangscope.reports.bundle_renderings import renderings
from hangscope.reports.markdown import markdown_report
from hangscope.sharing.fields import rewritten
from hangscope.sharing.publish import publish
from hangscope.sharing.redaction import Private
from support.samples import folded, members_of
from support.simulation import job_in_calls, simulated_job
from support.tools import TESTS

SIGNATURES = load_folders([BUILT_IN])
RECORDED = sorted((TESTS / "data/format-1-hangs").glob("*.zip"))


@pytest.mark.parametrize("bundle", RECORDED, ids=lambda path: path.stem)
def test_a_real_capture_is_the_same_when_folded(bundle, tmp_path):
    plain = load_bundle(bundle)
    reopened = load_bundle(write_bundle(folded(plain), {}, tmp_path / "job.zip"))
    assert replace(reopened, nodes=list(reopened.nodes)) == plain
    diagnosis = diagnose_capture(plain, SIGNATURES)
    assert diagnose_capture(reopened, SIGNATURES) == diagnosis
    assert markdown_report(reopened, diagnosis) == markdown_report(plain, diagnosis)


counters = st.fixed_dictionaries(
    {
        "cpu_ms": st.sampled_from([0, 1, 200, 201, 1990]),
        "wakeups": st.sampled_from([0, 1, 9, 10, 99, 100, 5000]),
        "samples_running": st.sampled_from([0, 1, 4, 5, 9]),
    }
)


@given(st.lists(counters, min_size=5, max_size=5), st.booleans())
def test_ranks_whose_counters_matter_are_not_judged_as_one(of_ranks, in_calls):
    capture = job_in_calls(
        [Call("MPI_Gather", 0), *[Call("MPI_Finalize") if in_calls else None] * 4]
    )
    for process, values in zip(capture.nodes[0].processes, of_ranks, strict=True):
        process.threads[0], process.affinity = replace(process.threads[0], **values), "0"
    assert diagnose_capture(folded(capture), SIGNATURES) == diagnose_capture(capture, SIGNATURES)


def job_of_individuals():
    """Each rank has private text of its own, which folding puts into columns."""
    capture = simulated_job("ring", ranks=6)
    for node in capture.nodes:
        node.scopes = [Scope(Frame("main", "solver.c", 30), ("dose",))]
        for process in node.processes:
            rank = process.rank
            process.command = ("solver", "--password", f"sesame-{rank}-open")
            tcp = Socket(f"10.77.0.{rank}:4{rank}000", f"10.77.0.9:5{rank}000", "ESTABLISHED")
            process.files = [
                *process.files,
                File(6, "file", f"/home/alice/patient{rank}x/scan.h5"),
                File(7, "socket", f"socket:[{rank}]", tcp=tcp),
            ]
            process.threads[0].variables = (Variables(0, (f"0.31415{rank}",)),)
    return capture


@pytest.mark.parametrize("extra_files", [0, 1], ids=["in columns", "whole"])
def test_every_string_of_a_folded_capture_is_rewritten_as_in_the_plain_one(extra_files):
    def marked(kind, value):
        if kind == Privacy.ADDRESS:
            return f"was {value}"
        return (
            value
            if "[" in value
            else tuple(map(str.upper, value))
            if type(value) is tuple
            else f"{kind} {value}"
        )

    plain = job_of_individuals()
    plain.nodes[0].processes[1].files += [File(9, "file", "/scratch/own")] * extra_files
    assert list(rewritten(folded(plain), marked).nodes) == rewritten(plain, marked).nodes


def test_ranks_with_more_or_fewer_pipes_are_equivalent():
    capture = job_in_calls([Call("MPI_Finalize")] * 6)
    for process in capture.nodes[0].processes:
        process.files += [File(9 + at, "pipe", f"pipe:[{at}]") for at in range(process.rank)]
        process.file_count = len(process.files)
    capture.nodes[0].processes[5].files[-1] = File(13, "device", "/dev/infiniband/uverbs0")
    (outline,) = folded(capture).nodes.outlines
    assert [equivalents.ranks for equivalents in outline.equivalents] == [[0, 1, 2, 3, 4], [5]]
    assert outline.whole() == capture.nodes[0]


def test_nothing_private_is_left_in_a_column(tmp_path):
    published = publish(folded(job_of_individuals()), tmp_path, Private())
    members = members_of(published.bundle)
    assert "folded-nodes.jsonl" in members
    for private in ("sesame", "alice", "patient", "10.77.0", "0.31415", "node1"):
        assert private not in "".join(members.values())


def crafted(folder, change):
    """A bundle with one folded node, which `change` has altered."""
    node = json.loads(msgspec.json.encode(fold_node(job_of_individuals().nodes[0])))
    change(node["processes"][0])
    with zipfile.ZipFile(folder / "crafted.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", '{"format": 2}')
        archive.writestr("capture.json", '{"job": {"id": "1"}, "window": 2}')
        archive.writestr("folded-nodes.jsonl", json.dumps(node))
    return folder / "crafted.zip"


def with_column(path, values):
    return lambda batch: batch["columns"].update({path: values})


def multiplying(batch):
    batch["first"]["files"] *= 2000
    batch.update(places=list(range(2000)), columns={})


DAMAGE = {
    "short column": with_column("pid", [1]),
    "wrong type": with_column("pid", ["a", "b", "c"]),
    "not a list": with_column("pid", 7),
    "negative rank": with_column("rank", [0, 1, -1]),
    "vast number": with_column("io_bytes", [0, 1, 10**400]),
    "dangling stack": with_column("threads.0.stack", [2, 2, 99]),
    "dangling scope": with_column("threads.1.variables", [[], [], [{"scope": 9, "values": []}]]),
    "dangling call": with_column("threads.1.call", [None, None, {"name": "x", "communicator": 9}]),
    "not the first's": with_column("world_size", [9, 9, 9]),
    "no such thread": with_column("threads.9.tid", [1, 2, 3]),
    "below nothing": with_column("files.0.tcp.state", ["a", "b", "c"]),
    "within another": with_column("threads.0.call", [None, None, None]),
    "whole records": with_column("threads", [[], [], []]),
    "a place twice": lambda batch: batch.update(places=[0, 0, 1]),
    "no places": lambda batch: batch.update(places=[], columns={}),
    "unfolds to gigabytes": multiplying,
}


@pytest.mark.parametrize("case", DAMAGE)
def test_a_damaged_batch_is_refused(tmp_path, case):
    with pytest.raises(HangscopeError, match=r"damaged|too large"):
        load_bundle(crafted(tmp_path, DAMAGE[case]))


def test_a_column_of_a_later_release_is_ignored_and_never_published(tmp_path):
    capture = load_bundle(crafted(tmp_path, with_column("threads.0.owner", ["zebedee"] * 3)))
    assert list(capture.nodes) == job_of_individuals().nodes[:1]
    assert "zebedee" not in "".join(
        members_of(publish(capture, tmp_path, Private()).bundle).values()
    )


def test_any_column_gives_a_report_or_a_refusal(tmp_path):
    values = [None, 0, 1, 2, -1, True, "", "rank", "child", "MPI_Init", "D", [], [0], {"name": "x"}]
    first = fold_node(job_of_individuals().nodes[0]).processes[0].first
    paths = [
        f"{prefix}{name}"
        for prefix, record in (
            ("", first),
            ("threads.0.", first.threads[0]),
            ("files.6.", first.files[6]),
        )
        for name in record.__struct_fields__
    ]
    chance, opened = random.Random(0), 0
    for path in paths:
        for value in chance.sample(values, 5):
            try:
                capture = load_bundle(
                    crafted(
                        tmp_path,
                        with_column(
                            path, [msgspec.to_builtins(value_at(first, path)), value, value]
                        ),
                    )
                )
            except HangscopeError:
                continue
            opened += 1
            diagnosis = diagnose_capture(capture, SIGNATURES)
            assert diagnosis == diagnose_capture(
                replace(capture, nodes=list(capture.nodes)), SIGNATURES
            ), path
            renderings(capture, diagnosis)["stacks.txt"]()
    assert opened > len(paths) / 2
