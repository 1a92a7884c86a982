import os

import pytest

from hangscope.sources.live import layout_cache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    layout_cache.save(7, {"old": b"1"})
    return tmp_path / "hangscope/layouts-7"


def test_entries_go_back_only_to_their_user(cache):
    assert (layout_cache.load(7), layout_cache.load(8)) == ({"old": b"1"}, {})


def test_the_oldest_entries_make_room(cache):
    large = {"new": bytes(layout_cache.MAX_BYTES - 4)}
    layout_cache.save(7, large)
    assert layout_cache.load(7) == large


@pytest.mark.parametrize("content", [b"", b"\xff" * 9, b"\x92\xa1x\x80", b"\x92\xa1\xff\x80"])
def test_a_damaged_or_foreign_file_is_empty(cache, content):
    cache.write_bytes(content)
    assert layout_cache.load(7) == {}


def test_a_file_that_blocks_is_not_waited_for(cache):
    cache.unlink()
    os.mkfifo(cache)
    assert layout_cache.load(7) == {}
