"""Bundles that are damaged, or made to hurt. Each is opened under a memory cap."""

import json
import os
import random
import resource
import zipfile

import pytest

from hangscope import HangscopeError, load_bundle
from hangscope.analysis.runtimes.registry import analysed_launches
from hangscope.bundle.write import write_bundle
from hangscope.model.capture import Call, Communicator
from support.samples import bundle_of, members_of, with_text_everywhere
from support.simulation import job_in_calls, simulated_job
from support.tools import assert_refused, hangscope

MEMORY_CAP = 1 << 30
MEGABYTE = 1 << 20
HEADER = b'{"job":{"id":"1"}}'


def capped(*arguments, cap=MEMORY_CAP, **options):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))

    return hangscope(*arguments, preexec_fn=limit, **options)


def crafted(
    folder, nodes=(), capture=HEADER, manifest=b'{"format":1}', method=zipfile.ZIP_DEFLATED
):
    path = folder / "crafted.zip"
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("manifest.json", manifest)
        archive.writestr("capture.json", capture)
        with archive.open("nodes.jsonl", "w") as member:
            for chunk in nodes:
                member.write(chunk)
    return path


def node(fields):
    return b'{"host":"a",' + fields + b"}\n"


def processes(count):
    return node(b'"processes":[' + b'{"pid":1},' * count + b'{"pid":1}]')


def with_log(text):
    return b'{"job":{"id":"1"},"logs":[{"path":"a","head":"%s"}]}' % text


def communicators(count):
    sets = (b'{"members":"%d-4000000"}' % first for first in range(count))
    return node(b'"communicators":[' + b",".join(sets) + b"]")


REFUSED = {
    "newer": (lambda: {"manifest": b'{"format":99,"members":{}}'}, "Upgrade hangscope"),
    "no format": (lambda: {"manifest": b"{}"}, "damaged"),
    "huge manifest": (lambda: {"manifest": b" " * 2 * MEGABYTE}, "too large"),
    "nested": (lambda: {"nodes": [node(b'"x":' + b"[" * 200_000 + b"]" * 200_000)]}, "damaged"),
    "nested header": (lambda: {"capture": b'{"x":' * 200_000}, "damaged"),
    "wrong type": (lambda: {"nodes": [node(b'"processes":7')]}, "damaged"),
    "not utf-8": (lambda: {"nodes": [b'{"host":"\xff"}\n']}, "damaged"),
    "dangling": (lambda: {"nodes": [node(b'"processes":[{"pid":1,"limits":3}]')]}, "damaged"),
    "bad set": (lambda: {"nodes": [node(b'"communicators":[{"members":"9-1"}]')]}, "damaged"),
    "bzip2": (lambda: {"method": zipfile.ZIP_BZIP2}, "neither stored nor deflated"),
    "zip bomb": (lambda: {"nodes": [b" " * MEGABYTE] * 520}, "unpacks to over 512 MiB"),
    "long line": (lambda: {"nodes": [b" " * MEGABYTE] * 70}, "one node is over 64 MiB"),
    "many nodes": (lambda: {"nodes": [b'{"host":""}\n' * 200_000]}, "over 100000 nodes"),
    "one dense node": (lambda: {"nodes": [processes(4_000_000)]}, "decodes to over"),
    "dense nodes": (lambda: {"nodes": [processes(20_000)] * 200}, "decodes to over"),
    "vast number": (lambda: {"nodes": [node(b'"newcomers":' + b"9" * 400)]}, "digits"),
    "vast log": (lambda: {"capture": with_log(b"a\\n" * 4 * MEGABYTE)}, "logs are over"),
    "vast sets": (lambda: {"nodes": [communicators(50)]}, "holds 0 processes"),
    "vast world": (lambda: {"nodes": [node(b'"processes":[{"pid":1,"rank":4000000}]')]}, "names"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused_within_the_cap(tmp_path, case):
    contents, phrase = REFUSED[case]
    assert_refused(capped("analyze", crafted(tmp_path, **contents())), phrase)


def test_less_memory_than_the_limit(tmp_path):
    bundle = crafted(tmp_path, [processes(20_000)] * 200)
    assert_refused(capped("analyze", bundle, cap=300 * MEGABYTE), "more memory than is free")


@pytest.mark.parametrize("command", ["analyze", "report", "share"])
def test_truncated(tmp_path, command):
    bundle = bundle_of(simulated_job(), tmp_path)
    bundle.write_bytes(bundle.read_bytes()[:-300])
    assert_refused(capped(command, bundle, cwd=tmp_path), "damaged")
    assert list(tmp_path.iterdir()) == [bundle]


def test_any_damage_is_refused_or_harmless(tmp_path):
    capture, chance = simulated_job(), random.Random(1)
    bundle = write_bundle(capture, {}, tmp_path / "job.zip")
    whole, refusals = bundle.read_bytes(), 0
    for at in range(len(whole)):
        bundle.write_bytes(whole[:at] + chance.randbytes(1) + whole[at + 1 :])
        try:
            assert load_bundle(bundle) == capture
        except HangscopeError:
            refusals += 1
    assert refusals > len(whole) // 2


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for command in ("analyze", "share"):
        assert_refused(hangscope(command, tmp_path / "pipe", timeout=60))


def test_nothing_is_extracted_or_taken_on_trust(tmp_path):
    (tmp_path / "in").mkdir()
    capture = simulated_job()
    capture.job.id = "../../escape"
    capture.logs[0].path = capture.job.outputs[0] = str(tmp_path / "own.log")
    (tmp_path / "own.log").write_text("a file of the reader's")
    bundle = write_bundle(capture, {"report.html": lambda: "<script>planted"}, tmp_path / "job.zip")
    with zipfile.ZipFile(bundle, "a") as archive:
        archive.writestr("../evil.py", "planted")
    for command in ("analyze", "report", "share"):
        assert capped(command, bundle, cwd=tmp_path / "in").returncode == 0
    assert {path.name for path in tmp_path.iterdir()} == {"in", "job.zip", "own.log"}
    html, report, public = sorted((tmp_path / "in").iterdir(), key=lambda path: path.suffix)
    written = html.read_text() + report.read_text() + json.dumps(members_of(public))
    assert "planted" not in written and "the reader's" not in written


def test_terminal_escapes_stay_out_of_the_terminal(tmp_path):
    escapes = "\x1b[2J\x1b]0;title\x07\x9b1m\u202e[red]\r"
    bundle = bundle_of(with_text_everywhere(simulated_job("dead-mount"), escapes), tmp_path)
    texts = [text for name, text in members_of(bundle).items() if "json" not in name]
    for words in (["analyze", "--stacks"], ["report", "--format=markdown"], ["share", "--list"]):
        done = capped(*words, bundle, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        texts.append(done.stdout)
    assert not set("".join(texts)) & set("\x1b\x07\x9b\u202e\r")


def claiming(size):
    capture = job_in_calls([Call("MPI_Barrier", 0), Call("MPI_Finalize")])
    (node,) = capture.nodes
    node.complete, node.communicators = False, [Communicator(f"0-{size - 1}", 0)]
    for process in node.processes:
        process.world_size = process.library_size = size
    return capture


def test_two_ranks_of_a_million_open_within_the_cap(tmp_path):
    """Any release could have written this, from a capture of one node."""
    bundle = write_bundle(claiming(1_000_000), {}, tmp_path / "tiny.zip")
    done = capped("analyze", bundle, cap=700 * MEGABYTE)
    assert "2-999999" in done.stdout, done.stderr


def test_ranks_that_are_only_claimed_add_nothing_to_the_graph():
    ((analysis, _),) = analysed_launches(claiming(10_000))
    assert len(analysis.launch.unseen) == 9998
    assert len(list(analysis.graph.vertices())) < 10
