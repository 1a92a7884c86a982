"""Captures of real recorded jobs. benchmarks/delayed_faults.py makes and packs them."""

import pytest
from msgspec.structs import replace

from hangscope import load_bundle
from hangscope.analysis.diagnose import diagnose_capture
from hangscope.analysis.rules.signatures import BUILT_IN, load_folders
from hangscope.bundle.write import write_bundle
from hangscope.model.recording.collective_order import pack_order, unpack_order
from support.planted import yardstick
from support.planted.delayed import judge
from support.samples import folded
from support.tools import TESTS

SIGNATURES = load_folders([BUILT_IN])
RECORDS = yardstick.read_records(TESTS / "data/delayed/captures.jsonl.zst")
MORE_RECORDS = yardstick.read_records(TESTS / "data/delayed/seeds-100-up.jsonl.zst")
BY_SEED = {record["seed"]: record for record in RECORDS}


def with_logs(record, change):
    """Return the diagnosis of a capture in which each log of collectives has been changed."""

    def changed(state):
        logs = tuple(map(change, state.history.collectives))
        return replace(state, history=replace(state.history, collectives=logs))

    capture = yardstick.capture_of(record)
    nodes = [replace(n, mpi_states=list(map(changed, n.mpi_states))) for n in capture.nodes]
    return diagnose_capture(replace(capture, nodes=nodes), SIGNATURES)


@pytest.mark.parametrize("record", [*RECORDS, *MORE_RECORDS], ids=lambda record: record["seed"])
def test_the_rank_and_the_line_are_found(record):
    assert judge(record, diagnose_capture(yardstick.capture_of(record), SIGNATURES)) == (True, True)


def test_a_folded_capture_gives_the_same_diagnosis(tmp_path):
    plain = yardstick.capture_of(BY_SEED[3])
    reopened = load_bundle(write_bundle(folded(plain), {}, tmp_path / "job.zip"))
    assert diagnose_capture(reopened, SIGNATURES) == diagnose_capture(plain, SIGNATURES)


@pytest.mark.parametrize("seed", [1, 3, 5, 6, 7])
def test_the_totals_name_a_line_that_the_order_no_longer_holds(seed):
    def last_few(log):
        return replace(log, latest=pack_order(unpack_order(log.latest)[-12:]))

    assert judge(BY_SEED[seed], with_logs(BY_SEED[seed], last_few)) == (True, True)


@pytest.mark.parametrize(
    "damage",
    [{"latest": b"nonsense"}, {"sites": ()}, {"count": 1}, {"latest": pack_order([1 << 31])}],
)
def test_a_damaged_history_is_left_out(damage):
    diagnosis = with_logs(BY_SEED[3], lambda log: replace(log, **damage))
    assert diagnosis.verdict == "hung" and "before the job stopped" not in diagnosis.summary
