"""Aligning two ranks' collectives, on simulated sequences. Each letter is a line."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hangscope.analysis.recorded.alignment import KIND_BITS, find_shift, first_conflict
from hangscope.model.recording.collective_order import pack_order, unpack_order


def calls(letters):
    """All the small letters are lines that make one kind of call. A capital is another kind."""
    return [ord(letter) << KIND_BITS | ord(letter) * letter.isupper() for letter in letters]


@pytest.mark.parametrize(
    ("ours", "theirs", "place", "added", "times"),
    [
        ("ababxabab", "ababababB", 4, "x", 1),
        ("abababab", "ababbabB", 4, "a", 1),
        ("abxyabab", "abababB", 2, "xy", 2),
        ("rbrbxrbrb", "obobobobB", 4, "x", 1),  # r and o rightly face each other
        ("abxababxababxab", "ababababababB", 2, "x", 3),
        ("ababxab", "ababab", 4, "x", 1),  # the other rank waits for a message
    ],
)
def test_the_added_calls_are_found(ours, theirs, place, added, times):
    shift = find_shift(calls(ours), calls(theirs))
    assert shift[:4] == (True, place, tuple(calls(added)), times)
    assert find_shift(calls(theirs), calls(ours)) == shift._replace(is_ours=False)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("ababab", "ababa"),
        ("rrrr", "ooo"),
        ("babab", "abab"),
        ("oaaa", "raa"),
        ("bbabbba", "bbbabb"),
    ],
)
def test_ranks_that_rightly_use_different_lines_are_in_step(ours, theirs):
    assert find_shift(calls(ours), calls(theirs)) is None


@given(
    st.lists(st.sampled_from(["aa", "bb", "cc", "ro"]), min_size=1, max_size=5),
    st.integers(2, 40),
    st.data(),
)
def test_one_extra_call_is_found_wherever_it_is(body, rounds, data):
    ours, theirs = ("".join(pair[side] for pair in body) * rounds for side in (0, 1))
    place = data.draw(st.integers(0, len(ours) - 1))
    shift = find_shift(calls(f"{ours[:place]}x{ours[place:]}"), calls(f"{theirs}B"))
    assert (shift.is_ours, shift.place, shift.calls) == (True, place, tuple(calls("x")))


def test_only_a_difference_in_kind_is_a_conflict():
    assert first_conflict(calls("abc"), calls("xyz")) is None
    assert first_conflict(calls("abBc"), calls("xbCD")) == 2


def test_a_damaged_or_oversized_order_is_not_read():
    packed = pack_order([1, 2, 3] * 1000)
    assert list(unpack_order(packed)) == [1, 2, 3] * 1000
    assert not unpack_order(packed[:-3]) and not unpack_order(b"nonsense")
    assert not unpack_order(pack_order([0] * (1 << 20)))
