"""Opening a bundle, which may come from anyone. Nothing is run or extracted."""

import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from hangscope.bundle.consistency import check_batches, check_folded_references, check_references
from hangscope.bundle.format import (
    CAPTURE,
    FOLDED_NODES,
    FORMAT,
    MANIFEST,
    NODES,
    PLAIN_FORMAT,
    Versioned,
)
from hangscope.bundle.limits import (
    MAX_MANIFEST_BYTES,
    MAX_NODES,
    MAX_RECORD_BYTES,
    Budget,
    OverLimit,
    check_numbers,
    check_work,
)
from hangscope.errors import HangscopeError
from hangscope.model.capture import Capture, Node
from hangscope.model.folding.nodes import FoldedNode, decode_folded, fold_node
from hangscope.model.folding.outlines import FoldedNodes

MAX_PLAIN_BYTES = 24 << 20  # of nodes that are kept as they are, and not folded as they are read
_DECODER = msgspec.json.Decoder(Node)
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    msgspec.DecodeError,
    EOFError,
    LookupError,
    OverflowError,
    ValueError,
    OSError,
    RuntimeError,  # encrypted, or nested too deeply
)


def looks_like_bundle(path: Path) -> bool:
    if path.suffix.lower() == ".zip":
        return True
    # Opening a pipe would block.
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def read_bundle(path: Path) -> Capture:
    if not os.path.isfile(path):
        raise HangscopeError(f"There is no file {path}.", "Give the path of a hangscope bundle.")
    try:
        return _read(path)
    except PermissionError:
        cause = f"{path} is not yours to read."
        remedy = "A bundle is private to its owner: ask for a copy from `hangscope share`."
    except OverLimit as error:
        cause = f"{path} is too large to open: {error}."
        remedy = "Ask for it again, or for a capture of fewer nodes (attach --hosts)."
    except MemoryError:
        cause = f"{path} needs more memory than is free here."
        remedy = "Open it on a larger machine, or read diagnosis.txt in it with `unzip -p`."
    except _DAMAGE as error:
        cause = f"{path} is damaged, or is no hangscope bundle: {str(error)[:200]}."
        remedy = "Ask for the file again, or attach to the job again."
    raise HangscopeError(cause, remedy)


def _read(path: Path) -> Capture:
    with zipfile.ZipFile(path) as bundle:
        size = path.stat().st_size
        manifest = _member(bundle, MANIFEST, MAX_MANIFEST_BYTES, Budget(size))
        found = msgspec.json.decode(manifest, type=Versioned).format
        _check_format(path, found)
        nodes = bundle.getinfo(FOLDED_NODES if found > PLAIN_FORMAT else NODES)
        # Other members are never read, so they earn no allowance.
        budget = Budget(min(bundle.getinfo(CAPTURE).compress_size + nodes.compress_size, size))
        header = _member(bundle, CAPTURE, MAX_RECORD_BYTES, budget)
        capture = msgspec.json.decode(header, type=Capture)
        lines = _lines(bundle, nodes, budget)
        if found > PLAIN_FORMAT:
            capture.nodes = _folded_nodes(lines, budget)
        elif nodes.file_size > MAX_PLAIN_BYTES:
            capture.nodes = _nodes_to_fold(lines)
        else:
            capture.nodes = list(map(_plain_node, lines))
    check_work(capture)
    return capture


def _check_format(path: Path, found: int) -> None:
    if found > FORMAT:
        raise HangscopeError(
            f"{path} has bundle format {found}, and this hangscope reads up to {FORMAT}.",
            "Upgrade hangscope, or unzip the bundle and read diagnosis.txt.",
        )


def _member(bundle: zipfile.ZipFile, name: str, limit: int, budget: Budget) -> bytes:
    member = bundle.getinfo(name)
    budget.admit_member(member)
    if member.file_size > limit:
        raise OverLimit(f"{name} is over {limit >> 20} MiB")
    with bundle.open(member) as file:
        data = file.read(limit)
    budget.admit_record(data)
    check_numbers(data)
    return data


def _lines(bundle: zipfile.ZipFile, nodes: zipfile.ZipInfo, budget: Budget) -> Iterator[bytes]:
    budget.admit_member(nodes)
    # zipfile's own readline works in steps of 512 bytes.
    with io.BufferedReader(bundle.open(nodes), 1 << 20) as member:  # type: ignore[type-var]
        for count, line in enumerate(iter(lambda: member.readline(MAX_RECORD_BYTES + 1), b"")):
            if count >= MAX_NODES:
                raise OverLimit(f"it has over {MAX_NODES} nodes")
            if len(line) > MAX_RECORD_BYTES:
                raise OverLimit(f"one node is over {MAX_RECORD_BYTES >> 20} MiB")
            budget.admit_record(line)
            yield line


def _plain_node(line: bytes) -> Node:
    check_numbers(line)
    node = _DECODER.decode(line)
    check_references(node, (*node.processes, *node.mpi_states))
    return node


def _nodes_to_fold(lines: Iterable[bytes]) -> FoldedNodes:
    nodes = FoldedNodes()
    for line in lines:
        folded = fold_node(_DECODER.decode(line))
        _add(nodes, folded, msgspec.json.encode(folded))
    return nodes


def _folded_nodes(lines: Iterable[bytes], budget: Budget) -> FoldedNodes:
    nodes = FoldedNodes()
    for line in lines:
        folded = decode_folded(line)
        budget.admit_folded(folded)
        check_batches(folded)
        _add(nodes, folded, line.rstrip())
    return nodes


def _add(nodes: FoldedNodes, folded: FoldedNode, line: bytes) -> None:
    check_numbers(line)
    check_folded_references(folded)
    nodes.add(folded, line)
