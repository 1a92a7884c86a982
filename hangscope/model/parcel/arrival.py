"""Unpacks and starts a collector that was sent to a node. See docs/collectors.md.

Every file is nameless, so nothing is left however the collector ends. Each is open at a descriptor
that the sender chose. This module travels as the top-level `arrival`, and imports little, since
all that it imports travels twice.
"""

import marshal
import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec

FIRST_DESCRIPTOR = 100
HOLDER, PARCEL = 6, 7  # the descriptors that receive.sh passes on
PIECE_HEADER = "<HQI"  # its file's descriptor, or 0 at the end; its offset; its compressed size
MANIFEST = "manifest"


class Manifest:
    """Where the parcel's files are. It is also the finder of the compiled modules."""

    descriptors: list[int]
    python: list[str]  # the command that starts the interpreter
    environment: dict[str, str]  # that it needs
    py_spy: list[str]
    extensions: dict[str, str]  # the file of each compiled module
    libraries: dict[str, list[str]]  # to load, in this order, before a module

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        # A nameless library cannot be searched for, but one that is loaded is known by its soname.
        for library in self.libraries.get(name, ()):
            import ctypes

            ctypes.CDLL(library)
        if name not in self.extensions:
            return None
        file = self.extensions[name]
        spec = ModuleSpec(name, ExtensionFileLoader(name, file), origin=file)
        spec.has_location = True
        return spec


manifest: Manifest | None = None  # of a collector that was sent


def path_of(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"


def unpack() -> None:
    """Take over the files that the shell has received, receive the rest, and start again.

    The arguments are the module to run, the node's name, and the paths of the shell's files."""
    _, module, host, *received = sys.argv
    for descriptor, path in enumerate(received, FIRST_DESCRIPTOR):
        _move(os.open(path, os.O_RDONLY), descriptor)
    found = _read_manifest()
    _receive_pieces()
    os.close(PARCEL)
    os.close(HOLDER)
    os.execve(found.python[0], [*found.python, module, host], os.environ | found.environment)


def run() -> None:
    """Run the module that the first argument names, as `python -m` would."""
    global manifest
    manifest = _read_manifest()
    for name in manifest.environment:
        del os.environ[name]  # they would break the node's own programs
    import ctypes.util
    import runpy

    # It would run the node's ldconfig, or even its compiler, and find the wrong libraries.
    ctypes.util.find_library = lambda name: None
    sys.modules["hangscope.model.parcel.arrival"] = sys.modules[__name__]
    runpy.run_module(sys.argv.pop(1), run_name="__main__")


def _read_manifest() -> Manifest:
    found = Manifest()
    vars(found).update(marshal.loads(__loader__.get_data(MANIFEST)))  # type: ignore[name-defined]
    sys.meta_path.insert(0, found)
    return found


def _receive_pieces() -> None:
    import ctypes
    import struct

    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    libc, made = ctypes.CDLL(None, use_errno=True), set()
    while True:
        descriptor, offset, size = struct.unpack(PIECE_HEADER, _read(struct.calcsize(PIECE_HEADER)))
        if not descriptor:
            return
        if descriptor not in made:
            made.add(descriptor)
            if (file := libc.memfd_create(b"hangscope", 0)) < 0:
                sys.exit(f"memfd_create failed: {os.strerror(ctypes.get_errno())}")
            _move(file, descriptor)
        os.pwrite(descriptor, zstd.decompress(_read(size)), offset)


def _read(size: int) -> bytes:
    """Read with no buffer, which would take the request that follows the parcel."""
    data = bytearray()
    while len(data) < size:
        data += os.read(PARCEL, size - len(data)) or sys.exit("the parcel was cut short")
    return bytes(data)


def _move(old: int, new: int) -> None:
    os.dup2(old, new)
    os.close(old)
