"""The path that an uninterruptible wait is really on."""

import os

import pytest

from hangscope.collectors.node.links import resolve_blocked_paths
from hangscope.model.capture import Process, Syscall, Thread


@pytest.mark.parametrize(
    ("name", "path", "real"),
    [
        ("openat", "home/scratch/run/out", "lustre/me/run/out"),
        ("openat", "home/near/../other", "lustre/other"),
        ("stat", "home/scratch", "lustre/me"),
        ("lstat", "home/scratch", "home/scratch"),
        ("stat", "home/circle/x", "home/circle/x"),
    ],
)
def test_links_are_followed(name, path, real, tmp_path, monkeypatch):
    for folder in ("home", "lustre/me"):
        (tmp_path / folder).mkdir(parents=True)
    links = {"scratch": tmp_path / "lustre/me", "near": "scratch", "circle": "circle"}
    for link, target in links.items():
        (tmp_path / "home" / link).symlink_to(target)
    monkeypatch.chdir(tmp_path)
    spellings = (path, str(tmp_path / path))
    threads = [Thread(1, state="D", syscall=Syscall(name, path=given)) for given in spellings]
    resolve_blocked_paths([Process(os.getpid(), threads=threads)])
    assert {thread.syscall.path for thread in threads} == {str(tmp_path / real)}
