"""Writing a file atomically, for its owner alone, and never over another."""

import contextlib
import errno
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from hangscope.errors import HangscopeError


def check_writable(path: Path) -> None:
    try:
        with tempfile.TemporaryFile(dir=path.parent):
            pass
    except OSError as error:
        raise _unwritable(path, error) from None


def write_new(path: Path, write: Callable[[IO[bytes]], object]) -> Path:
    """Write a new file and return its path, which has a number added if `path` was taken."""
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".hangscope-") as draft:
            write(draft)
            draft.flush()
            os.fsync(draft.fileno())
            for name in names_for(path):
                with contextlib.suppress(FileExistsError):
                    _publish(draft.name, name)
                    break
    except OSError as error:
        raise _unwritable(path, error) from None
    return name


def names_for(path: Path) -> Iterator[Path]:
    yield path
    for number in itertools.count(1):
        yield path.with_stem(f"{path.stem}-{number}")


def _publish(draft: str, name: Path) -> None:
    try:
        os.link(draft, name)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.EXDEV):
            raise
        # Some cluster filesystems have no hard links: reserve the name, then move onto it.
        name.touch(0o600, exist_ok=False)
        os.replace(draft, name)
        Path(draft).touch()


def _unwritable(path: Path, error: OSError) -> HangscopeError:
    folder = path.parent
    with contextlib.suppress(OSError):  # the current folder may have been removed
        folder = folder.absolute()
    return HangscopeError(
        f"Cannot write to {folder}: {error.strerror}.",
        "Name a file in a folder that you can write to with -o FILE.",
    )
