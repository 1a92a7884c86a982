"""Walking through files, folders and archives. Nothing is unpacked to disk."""

import io
import os
import stat
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from hangscope.bundle.format import MANIFEST
from hangscope.errors import HangscopeError

MAX_FILES = 20_000
MAX_ARCHIVE_DEPTH = 3
MAX_UNPACKED_BYTES = 4 << 30  # of all archives together
MAX_INNER_ZIP_BYTES = 64 << 20  # a zip file inside an archive is held in memory
SNIFFED_BYTES = 4096
_SOURCE_ENDINGS = (".c", ".h", ".cc", ".cpp", ".f", ".f90", ".py", ".pyc", ".toml", ".html")
_UNPACK = "Unpack it, and give the job's own files."


class SavedFile(NamedTuple):
    path: str  # for a member of an archive, the archive's path and then its own
    start: bytes  # its first bytes, after decompression
    content: IO[bytes]  # can be read only until the walk goes on
    is_named: bool  # by the user, and not found in a folder or an archive
    is_packed: bool


class Unreadable(NamedTuple):
    path: str
    reason: str


def files_in(paths: Sequence[Path]) -> Iterator[SavedFile | Unreadable]:
    """Yield each file once, in a fixed order. Raise HangscopeError past a limit."""
    walk = _Walk()
    for path, is_named in _files_on_disk(paths).items():
        try:
            if not stat.S_ISREG(os.stat(path).st_mode):
                raise OSError("not a regular file")
            with open(path, "rb") as file:
                yield from walk.contents(path, file, is_named, depth=0)
        except HangscopeError:
            raise
        except Exception as error:  # each compression has errors of its own
            yield Unreadable(path, str(getattr(error, "strerror", None) or error)[:200])


def is_zip_of_files(path: Path) -> bool:
    """Whether a file is a sound zip archive that is no bundle."""
    try:
        with zipfile.ZipFile(path) as archive:
            return bool(archive.namelist()) and MANIFEST not in archive.namelist()
    except Exception:  # the reader of bundles says what is wrong with it
        return False


def _files_on_disk(paths: Sequence[Path]) -> dict[str, bool]:
    """Map each file to whether the user named it. os.walk would recurse once for each level."""
    found = {str(path): True for path in paths if not os.path.isdir(path)}
    folders = [str(path) for path in reversed(paths) if os.path.isdir(path)]
    while folders:
        folder = folders.pop()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            found[folder] = False
            continue
        wanted = [entry for entry in entries if _is_wanted(entry.name)]
        folders += (e.path for e in reversed(wanted) if e.is_dir(follow_symlinks=False))
        for entry in wanted:
            if os.path.isfile(entry.path):
                found.setdefault(entry.path, False)
        if len(found) + len(folders) > MAX_FILES:
            raise HangscopeError(
                f"{paths[0]} holds over {MAX_FILES:,} files.", "Name the job's own files or folder."
            )
    return found


def _is_wanted(name: str) -> bool:
    parts = (part for part in PurePosixPath(name).parts if part != "..")
    is_hidden = any(part.startswith((".", "__MACOSX")) for part in parts)
    return not is_hidden and not name.lower().endswith(_SOURCE_ENDINGS)


class _Rewound(io.RawIOBase):
    """A stream that cannot seek, with the bytes that were already read from it put back."""

    def __init__(self, start: bytes, rest: IO[bytes]) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._start.read(len(buffer)) or self._rest.read(min(len(buffer), 1 << 16))
        buffer[: len(data)] = data
        return len(data)


class _Walk:
    def __init__(self) -> None:
        self._members = self._bytes = 0

    def contents(
        self, path: str, raw: IO[bytes], is_named: bool, depth: int
    ) -> Iterator[SavedFile | Unreadable]:
        from xopen import xopen  # few commands read text, and it takes a while to load

        # xopen tells gzip, bzip2, xz and zstd by content when a stream has no name.
        decompressed = xopen(io.BufferedReader(_Rewound(b"", raw)), "rb", threads=0)
        start = decompressed.read(SNIFFED_BYTES)
        content = io.BufferedReader(_Rewound(start, decompressed))
        is_zip, is_tar = start.startswith(b"PK\x03\x04"), start[257:262] == b"ustar"
        if not is_zip and not is_tar:
            yield SavedFile(path, start, content, is_named, is_packed=depth > 0)
        elif depth >= MAX_ARCHIVE_DEPTH:
            raise HangscopeError(f"{path} lies inside {depth} other archives.", _UNPACK)
        elif is_tar:
            yield from self._tar_members(path, content, depth + 1)
        elif depth == 0 and zipfile.is_zipfile(raw):
            yield from self._zip_members(path, raw, depth + 1)
        elif len(whole := content.read(MAX_INNER_ZIP_BYTES + 1)) > MAX_INNER_ZIP_BYTES:
            limit = MAX_INNER_ZIP_BYTES >> 20
            raise HangscopeError(f"{path} is a packed zip file of over {limit} MiB.", _UNPACK)
        else:
            yield from self._zip_members(path, io.BytesIO(whole), depth + 1)

    def _member(self, path: str, raw: IO[bytes], depth: int) -> Iterator[SavedFile | Unreadable]:
        try:
            yield from self.contents(path, raw, False, depth)
        except HangscopeError:
            raise
        except Exception as error:  # each compression has errors of its own
            yield Unreadable(path, str(error)[:200])

    def _tar_members(
        self, path: str, file: IO[bytes], depth: int
    ) -> Iterator[SavedFile | Unreadable]:
        with tarfile.open(fileobj=file, mode="r|") as archive:
            for member in archive:
                self._count(path, 1, member.size)
                if member.isfile() and _is_wanted(member.name):
                    content = archive.extractfile(member)
                    assert content
                    yield from self._member(f"{path}/{member.name}", content, depth)

    def _zip_members(
        self, path: str, file: IO[bytes], depth: int
    ) -> Iterator[SavedFile | Unreadable]:
        with zipfile.ZipFile(file) as archive:
            if MANIFEST in archive.namelist():
                yield Unreadable(path, "it is a bundle, which is analyzed by itself")
                return
            members = sorted(archive.infolist(), key=lambda member: member.filename)
            self._count(path, len(members), sum(member.file_size for member in members))
            for member in members:
                if not member.is_dir() and _is_wanted(member.filename):
                    with archive.open(member) as content:
                        yield from self._member(f"{path}/{member.filename}", content, depth)

    def _count(self, path: str, members: int, size: int) -> None:
        self._members, self._bytes = self._members + members, self._bytes + size
        if self._members > MAX_FILES:
            raise HangscopeError(f"{path} holds over {MAX_FILES:,} files.", _UNPACK)
        if self._bytes > MAX_UNPACKED_BYTES:
            raise HangscopeError(f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB.", _UNPACK)
