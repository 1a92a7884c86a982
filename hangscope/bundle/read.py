"""Opening a bundle, which may come from anyone. Nothing is run or extracted."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sized
from pathlib import Path

import msgspec

from hangscope.bundle.format import CAPTURE, FORMAT, MANIFEST, NODES, Manifest
from hangscope.errors import HangscopeError
from hangscope.model.capture import Capture, Node
from hangscope.model.ranksets import runs_of

MAX_MANIFEST_BYTES = 1 << 20
MAX_RECORD_BYTES = 64 << 20
MAX_UNPACKED_BYTES = 4 << 30
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    msgspec.DecodeError,
    EOFError,
    KeyError,
    IndexError,
    ValueError,
    OSError,
    RuntimeError,
)


def looks_like_bundle(path: Path) -> bool:
    if path.suffix.lower() == ".zip":
        return True
    try:
        with path.open("rb") as file:
            return file.read(4) == b"PK\x03\x04"
    except OSError:
        return False


def read_bundle(path: Path) -> Capture:
    if not path.is_file():
        raise HangscopeError(f"There is no file {path}.", "Give the path of a hangscope bundle.")
    try:
        with zipfile.ZipFile(path) as bundle:
            _check_format(path, bundle)
            capture = msgspec.json.decode(_member(bundle, CAPTURE, MAX_RECORD_BYTES), type=Capture)
            capture.nodes = list(_nodes(bundle))
            return capture
    except _DAMAGE as error:
        raise HangscopeError(
            f"{path} is damaged, or is no hangscope bundle: {str(error)[:200]}.",
            "Ask for the file again, or attach to the job again.",
        ) from None


def _check_format(path: Path, bundle: zipfile.ZipFile) -> None:
    manifest = msgspec.json.decode(_member(bundle, MANIFEST, MAX_MANIFEST_BYTES), type=Manifest)
    if manifest.format > FORMAT:
        raise HangscopeError(
            f"{path} has bundle format {manifest.format}, and this hangscope reads up to {FORMAT}.",
            "Upgrade hangscope, or unzip the bundle and read diagnosis.txt.",
        )


def _member(bundle: zipfile.ZipFile, name: str, limit: int) -> bytes:
    with bundle.open(name) as member:
        data = member.read(limit + 1)
    if len(data) > limit:
        raise ValueError(f"{name} is over the limit of {limit >> 20} MiB")
    return data


def _nodes(bundle: zipfile.ZipFile) -> Iterator[Node]:
    if bundle.getinfo(NODES).file_size > MAX_UNPACKED_BYTES:
        raise ValueError(f"{NODES} is over the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
    decoder = msgspec.json.Decoder(Node)
    with bundle.open(NODES) as member:
        while line := member.readline(MAX_RECORD_BYTES):
            node = decoder.decode(line)
            _check_references(node)
            yield node


def _check_references(node: Node) -> None:
    """Raises IndexError or ValueError, so that analysis never has to."""
    for folded in (*(c.members for c in node.communicators), *(gap.ranks for gap in node.gaps)):
        runs_of(folded or "")
    for process in node.processes:
        _check_indices(node.environments, process.environment)
        _check_indices(node.limits, process.limits)
        for thread in process.threads:
            stacks = (thread.stack, thread.python_stack, thread.earlier_python_stack)
            _check_indices(node.stacks, *stacks, *thread.other_stacks)
            if call := thread.call:
                used = (operation.communicator for operation in call.operations or ())
                _check_indices(node.communicators, call.communicator, *used)


def _check_indices(table: Sized, *indices: int | None) -> None:
    for index in indices:
        if index is not None and index >= len(table):
            raise IndexError("a process refers to a record that is not there")
