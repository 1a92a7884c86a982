"""Diagnosis from a log alone. The logs in tests/data/logs are simulated, after public reports."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hangscope.analysis.diagnose import diagnose_capture
from hangscope.analysis.rules.signatures import BUILT_IN, load_folders
from hangscope.attachment import analyze_files
from hangscope.model.capture import Capture, Job, Log
from support.tools import TESTS

EXPECTED = {
    "coarray.log": ("failed", "coarray-sync", "19"),
    "startup.log": ("stalled", "startup-before-rank-table", ""),
    "stdin.log": ("failed", "stdin-closed", ""),
    "nccl.log": ("failed", "nccl-watchdog-timeout", ""),
}
FILLER = b"step 1 of many, residual 0.001\n" * 20_000
SIGNATURES = load_folders([BUILT_IN])


def each_line(change):
    return lambda text: "".join(change(line) for line in text.splitlines(keepends=True)).encode()


AS_PEOPLE_HAVE_THEM = {
    "clean": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "colours": each_line(lambda line: "\x1b[31m" + line.replace(" ", " \x1b[1m")),
    "forum": each_line(lambda line: "> " + line.replace('"', "\u201d").replace(" ", "\xa0") + "\n"),
    "junk first": lambda text: bytes(range(256)) * 8 + b"\n" + text.encode(),
    "long": lambda text: FILLER + text.encode(),
}
PREFIXES = {
    "srun -l": each_line(" 3: ".__add__),
    "--tag-output": each_line("[1,3]<stderr>:".__add__),
}


def analyze(tmp_path, data):
    (tmp_path / "job.log").write_bytes(data)
    diagnosis = analyze_files([tmp_path / "job.log"]).diagnosis
    first = diagnosis.findings[0] if diagnosis.findings else None
    return diagnosis.verdict, first and first.signature, first and first.culprits


def log(name):
    return (TESTS / "data/logs" / name).read_text()


@pytest.mark.parametrize("form", AS_PEOPLE_HAVE_THEM)
@pytest.mark.parametrize("name", EXPECTED)
def test_every_form_gives_the_same(tmp_path, name, form):
    assert analyze(tmp_path, AS_PEOPLE_HAVE_THEM[form](log(name))) == EXPECTED[name]


@pytest.mark.parametrize("form", PREFIXES)
def test_rank_prefixes(tmp_path, form):
    assert analyze(tmp_path, PREFIXES[form](log("startup.log"))) == EXPECTED["startup.log"]
    assert analyze(tmp_path, PREFIXES[form](log("stdin.log"))) == ("failed", "stdin-closed", "3")


def test_a_crash_in_the_middle_of_a_long_log(tmp_path):
    assert (
        analyze(tmp_path, FILLER + log("coarray.log").encode() + FILLER) == EXPECTED["coarray.log"]
    )


@pytest.mark.parametrize(
    "text",
    [
        "",
        log("coarray.log").partition("forrtl")[0] + "Hello from image 1\n",
        log("startup.log") + "[0] MPI startup(): Rank    Pid      Node name  Pin cpu\n",
        log("startup.log") + "step 1\n",
    ],
)
def test_near_misses(tmp_path, text):
    assert analyze(tmp_path, text.encode()) == ("unknown", None, None)


def test_a_good_run_and_then_a_bad_one(tmp_path):
    good = log("startup.log") + "[0] MPI startup(): Rank Pid Node name\ndone\n"
    assert analyze(tmp_path, (good + log("startup.log")).encode()) == EXPECTED["startup.log"]


@given(
    st.lists(
        st.sampled_from([line for name in EXPECTED for line in log(name).split("\n")]) | st.text()
    )
)
def test_no_log_is_ever_called_hung(lines):
    capture = Capture(Job("fuzz"), logs=[Log("fuzz", head="\n".join(lines))])
    assert diagnose_capture(capture, SIGNATURES).verdict in ("failed", "stalled", "unknown")


def test_a_crash_is_headed_by_its_first_exception_and_not_by_traceback():
    lines = [
        "[rank0]: Traceback (most recent call last):",
        '[rank0]:   File "train.py", line 46, in <module>',
        "[rank1]: ValueError: of another rank",
        "[rank0]: mesh.BadCell: cell 7 is inverted",
        "Traceback (most recent call last):",
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
    ]
    capture = Capture(Job("crash"), logs=[Log("job.log", head="\n".join(lines))])
    assert diagnose_capture(capture, SIGNATURES).summary.endswith("BadCell: cell 7 is inverted")
