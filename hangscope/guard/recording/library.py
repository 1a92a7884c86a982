"""Keeping the recorder's library where every node sees it, and no other user can change it."""

import grp
import importlib
import os
import pwd
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hangscope.errors import HangscopeError

_SPLITS_A_PATH = re.compile(r"[\s:$]")  # or is expanded in it, by the dynamic linker
_build = importlib.import_module("hangscope.collectors.recorder.build")


def installed_library() -> Path:
    """Return the library's path, and build it at first use. Raises HangscopeError."""
    reasons = []
    for cache in _cache_folders():
        try:
            return _library_in(Path(os.path.realpath(cache / "hangscope")))
        except OSError as error:
            reasons.append(f"{error.filename or cache}: {error.strerror}")
        except _build.BuildError as error:
            cause = f"the recorder is built at first use, and {error}."
            remedy = "Load gcc or clang, and run `hangscope run --record -- true` once."
            raise HangscopeError(cause, remedy) from None
    cause = f"there is no safe place for the recorder ({'; '.join(dict.fromkeys(reasons))})."
    remedy = "Set XDG_CACHE_HOME to a folder that all nodes see, and that only you can change."
    raise HangscopeError(cause, remedy)


def _cache_folders() -> Iterator[Path]:
    homes = [os.getenv("HOME", "")]
    with suppress(KeyError):
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    folders = [Path(os.getenv("XDG_CACHE_HOME", "")), *(Path(home, ".cache") for home in homes)]
    folders.append(Path(os.getenv("TMPDIR", "/tmp"), f"hangscope-{os.getuid()}"))
    return filter(Path.is_absolute, dict.fromkeys(folders))


def _library_in(cache: Path) -> Path:
    """Return the library below a folder, where no other user can put theirs in its place."""
    if _SPLITS_A_PATH.search(str(cache)):
        raise OSError(0, "LD_PRELOAD cannot hold a path with a space, `:` or `$`")
    folders = [*reversed(cache.parents), cache]
    for folder in folders:
        _make_private(folder)
    if any(folder.stat().st_mode & stat.S_ISVTX for folder in folders):
        cache = _secret_folder(cache / "private")
    library: Path = cache / _build.library_name()
    _make_private(library.parent)
    if os.statvfs(library.parent).f_flag & os.ST_NOEXEC:
        raise OSError(0, "its filesystem is mounted noexec")
    if not library.exists():
        # Jobs that start together may all build it, and none may see half a file.
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            built = Path(scratch, library.name)
            _build.build_library(built)
            built.chmod(0o755)
            with built.open("rb") as file:
                os.fsync(file.fileno())
            # Replacing a file that another node has mapped would crash its ranks under NFS.
            if not library.exists():
                built.rename(library)
    _check_private(library)
    return library


def _secret_folder(parent: Path) -> Path:
    """Return a folder whose name no other user can learn.

    Each node has its own /tmp, in which anyone could make a known path before the job comes.
    """
    _make_private(parent)
    parent.chmod(0o700)
    return min(parent.iterdir(), default=None) or Path(
        tempfile.mkdtemp(os.urandom(8).hex(), dir=parent)
    )


def _make_private(folder: Path) -> None:
    if not folder.exists():
        folder.mkdir(0o700, exist_ok=True)
    _check_private(folder)


def _check_private(path: Path) -> None:
    """Raise OSError if another user could change a file, or replace what a folder holds."""
    status = path.lstat()
    by_group = status.st_mode & stat.S_IWGRP and not _is_own_group(status.st_gid)
    is_sticky = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
    is_open = (status.st_mode & stat.S_IWOTH or by_group) and not is_sticky
    if is_open or status.st_uid not in (0, os.getuid()):
        raise OSError(0, "other users can write there", str(path))


def _is_own_group(gid: int) -> bool:
    """Say whether a group is root's, or the one that has only this user."""
    with suppress(KeyError):
        user, group = pwd.getpwuid(os.getuid()), grp.getgrgid(gid)
        return group.gr_name in ("root", user.pw_name) and set(group.gr_mem) <= {user.pw_name}
    return False
