"""What equivalent ranks have in common among their open files.

Hydra leaves each rank another number of its own pipes, and a rank has a connection for each peer
that it has met. So equivalent ranks need only have the same kinds of files, and the same first
three."""

import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from msgspec.structs import astuple, replace

from hangscope.model.capture import File, Socket

_NUMBER = re.compile("[0-9]+")
_STANDARD_STREAMS = 3


def files_key(files: list[File], file_count: int) -> Hashable:
    """Return a key that is the same for the open files of equivalent ranks."""
    first = tuple(map(_described, files[:_STANDARD_STREAMS]))
    kinds = {_described(file)[1:] for file in files if file.kind != "pipe" or file.advanced}
    is_whole_list = 0 < file_count <= len(files)
    return first, frozenset(kinds), sum([file.advanced for file in files]), is_whole_list


def files_of_model(files: list[File]) -> list[File]:
    """Return files without the numbers in their names, so that all nodes can share a few lists."""
    return _files_of(tuple(map(_described, files)))


def _described(file: File) -> tuple[Any, ...]:
    target, tcp = _without_numbers(file.target), file.tcp and _without_addresses(file.tcp)
    return astuple(replace(file, target=target, position=None, watches=(), tcp=tcp))


def _without_numbers(target: str) -> str:
    return _NUMBER.sub("", target)


def _without_addresses(tcp: Socket) -> Socket:
    return replace(tcp, local="", remote="")


@lru_cache(maxsize=256)
def _files_of(described: tuple[tuple[Any, ...], ...]) -> list[File]:
    return [File(*fields) for fields in described]
