"""Making a parcel of this install: its interpreter, modules and libraries, libc and the loader.

A parcel has two parts. A shell receives the first, which is just enough to run `arrival.py`, and
that receives the rest.
"""

import gzip
import marshal
import os
import struct
import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from importlib import import_module

from hangscope.model.parcel import arrival
from hangscope.sources.live.parcel import survey
from hangscope.sources.live.parcel.binaries import Binary, Libraries, binary_at
from hangscope.sources.live.parcel.modules import bytecode_of, sources_beside, zipped

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SURVEY_SECONDS = 60
PIECE_BYTES = 4 << 20
GZIP_LEVEL, ZSTD_LEVEL = 1, 3
MAX_THREADS = 8
# These packages load a library of their own from its folder, so they are given its new path.
_OWN_LIBRARIES = {"unicorn.unicorn_py3.unicorn": "libunicorn.so.2", "capstone": "libcapstone.so"}
_FOLDER_OF_UNICORN = "resources.files('unicorn') / 'lib'"  # which in a zip file is no path
# These load the node's libraries, which must not bring in parts of the node's libc.
_SYSTEM_LIBRARIES = {
    "cxxfilt": ("libstdc++.so.6",),
    "pynvml": ("libpthread.so.0", "libdl.so.2", "librt.so.1", "libm.so.6"),
}
_OPTIONS = ("-X", "utf8", "-S", "-B", "-P", "-c")

Piece = tuple[int, int, bytes]  # a file's descriptor, an offset in it, and its content there


class Parcel:
    """A collector for captures, or a smaller one for probes. Making one takes about a second."""

    def __init__(self, is_for_probes: bool) -> None:
        self._descriptors: dict[Binary | str, int] = {}
        python = binary_at(os.path.realpath(sys.executable))
        py_spy = None if is_for_probes else binary_at(_installed_py_spy())
        by_name = [name for names in _SYSTEM_LIBRARIES.values() for name in names]
        with ThreadPoolExecutor() as pool:
            early = pool.submit(_survey, "arrival", [])
            names = [*by_name, *py_spy.needed] if py_spy else []
            self._modules, maps = _survey("capture" if py_spy else "probe", names)
        first_modules, self._libraries = early.result()[0], Libraries(maps)

        loader = binary_at(os.path.realpath(python.loader or ""))
        extensions = list(_extensions_among(first_modules).values())
        self._preloaded = [b for b in self._needed_by([python, *extensions]) if b != loader]
        first = [loader, python, *self._preloaded, *extensions]
        self._path("first modules")
        for binary in first:
            self._path(binary)
        manifest = self._manifest(loader, python, py_spy)
        self._first = [
            zipped(self._compiled(first_modules) | manifest, {}),
            *(binary.loaded_start() for binary in first),
        ]
        sources = {} if is_for_probes else dict(sources_beside(self._modules))
        modules = zipped(self._compiled(self._modules) | manifest, sources)
        rest = [file for file in self._descriptors if isinstance(file, Binary)][len(first) :]
        pieces = [piece for binary in rest for piece in self._pieces_of(binary)]
        pieces += _split(self._descriptors["modules"], 0, modules)

        self.file_count = len(self._first)
        self.preloaded_count = len(self._preloaded)
        self.memory_bytes = sum(map(len, self._first)) + sum(len(piece[2]) for piece in pieces)
        self.first_bytes = sum(map(len, self._first))
        with ThreadPoolExecutor(MAX_THREADS) as pool:
            packed = pool.map(partial(gzip.compress, compresslevel=GZIP_LEVEL), self._first)
            self._rest = b"".join(pool.map(_encoded, [*pieces, (0, 0, b"")]))
        self._first_packed = list(packed)

    @cached_property
    def with_gzip(self) -> bytes:
        return _listed(self._first_packed, "gzip -dc") + self._rest

    @cached_property
    def without_gzip(self) -> bytes:
        return _listed(self._first, "cat") + self._rest

    def _needed_by(self, binaries: Iterable[Binary]) -> list[Binary]:
        return self._libraries.needed_by(binaries)

    def _path(self, file: Binary | str) -> str:
        """Return a file's path on the node. Asking for it puts the file into the parcel."""
        following = arrival.FIRST_DESCRIPTOR + len(self._descriptors)
        return arrival.path_of(self._descriptors.setdefault(file, following))

    def _manifest(self, loader: Binary, python: Binary, py_spy: Binary | None) -> dict[str, bytes]:
        def paths(libraries: Iterable[Binary]) -> list[str]:
            return [self._path(b) for b in libraries if b != loader and b not in self._preloaded]

        known = self._libraries.by_name
        extensions = _extensions_among(self._modules)
        libraries = {name: paths(self._needed_by([file])) for name, file in extensions.items()}
        for module, names in (
            _SYSTEM_LIBRARIES | {m: (n,) for m, n in _OWN_LIBRARIES.items()}
        ).items():
            if module in self._modules:
                named = [known[name] for name in names]
                libraries[module] = paths([*self._needed_by(named), *named])
        manifest = arrival.Manifest()
        manifest.libraries = libraries
        manifest.extensions = {name: self._path(file) for name, file in extensions.items()}
        manifest.python = [self._path(loader), self._path(python), *_OPTIONS]
        manifest.python.append("import arrival; arrival.run() # hangscope.collectors")
        manifest.environment = {
            "LD_PRELOAD": " ".join(map(self._path, self._preloaded)),
            "PYTHONPATH": self._path("modules"),
            "PYTHONHOME": "/proc/self/none",
        }
        manifest.py_spy = [self._path(py_spy)] if py_spy else []
        if py_spy and py_spy.loader:
            needed = " ".join(self._path(b) for b in self._needed_by([py_spy]) if b != loader)
            manifest.py_spy[:0] = ["env", f"LD_PRELOAD={needed}", self._path(loader)]
        manifest.descriptors = list(self._descriptors.values())
        return {arrival.MANIFEST: marshal.dumps(vars(manifest))}

    def _compiled(self, modules: dict[str, str]) -> dict[str, bytes]:
        members = [bytecode_of("arrival", arrival.__file__)]
        for name, file in modules.items():
            if library := _OWN_LIBRARIES.get(name):
                path = self._path(self._libraries.by_name[library])
                members.append(bytecode_of(name, file, {library: path, _FOLDER_OF_UNICORN: "None"}))
            elif file.endswith(".py"):
                members.append(bytecode_of(name, file))
        return dict(members)

    def _pieces_of(self, binary: Binary) -> Iterator[Piece]:
        with open(binary.path, "rb") as file:
            for offset, size in binary.ranges:
                file.seek(offset)
                yield from _split(self._descriptors[binary], offset, file.read(size))


def _installed_py_spy() -> str:
    path: str = import_module("hangscope.collectors.own_programs").installed_py_spy()
    return path


def _survey(purpose: str, libraries: list[str]) -> tuple[dict[str, str], str]:
    """Return the files of the modules that a purpose needs, and the mappings that they make."""
    done = subprocess.run(
        [sys.executable, "-P", survey.__file__, purpose, *libraries],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=SURVEY_SECONDS,
    )
    if done.returncode:
        raise OSError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    modules, maps = marshal.loads(done.stdout)
    return modules, os.fsdecode(maps)


def _extensions_among(modules: dict[str, str]) -> dict[str, Binary]:
    real = {name: os.path.realpath(file) for name, file in modules.items() if file.endswith(".so")}
    return {name: binary_at(file) for name, file in real.items()}


def _split(descriptor: int, offset: int, data: bytes) -> Iterator[Piece]:
    for start in range(0, len(data), PIECE_BYTES):
        yield descriptor, offset + start, data[start : start + PIECE_BYTES]


def _encoded(piece: Piece) -> bytes:
    descriptor, offset, data = piece
    packed = zstd.compress(data, ZSTD_LEVEL) if data else b""
    return struct.pack(arrival.PIECE_HEADER, descriptor, offset, len(packed)) + packed


def _listed(files: list[bytes], decoder: str) -> bytes:
    """Return the files as receive.sh reads them: each after a line with its size and decoder."""
    return b"".join(f"{len(data)} {decoder}\n".encode() + data for data in files) + b"whole\n"
