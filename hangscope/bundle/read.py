"""Opening a bundle, which may come from anyone. Nothing is run or extracted."""

import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sized
from pathlib import Path

import msgspec

from hangscope.bundle.format import CAPTURE, FORMAT, MANIFEST, NODES, Versioned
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
        _check_format(path, msgspec.json.decode(manifest, type=Versioned).format)
        # Other members are never read, so they earn no allowance.
        packed = sum(bundle.getinfo(name).compress_size for name in (CAPTURE, NODES))
        budget = Budget(min(packed, size))
        header = _member(bundle, CAPTURE, MAX_RECORD_BYTES, budget)
        capture = msgspec.json.decode(header, type=Capture)
        capture.nodes = list(_nodes(bundle, budget))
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


def _nodes(bundle: zipfile.ZipFile, budget: Budget) -> Iterator[Node]:
    budget.admit_member(bundle.getinfo(NODES))
    decoder = msgspec.json.Decoder(Node)
    # zipfile's own readline works in steps of 512 bytes.
    with io.BufferedReader(bundle.open(NODES), 1 << 20) as member:  # type: ignore[type-var]
        for count, line in enumerate(iter(lambda: member.readline(MAX_RECORD_BYTES + 1), b"")):
            if count >= MAX_NODES:
                raise OverLimit(f"it has over {MAX_NODES} nodes")
            if len(line) > MAX_RECORD_BYTES:
                raise OverLimit(f"one node is over {MAX_RECORD_BYTES >> 20} MiB")
            budget.admit_record(line)
            check_numbers(line)
            node = decoder.decode(line)
            _check_references(node)
            yield node


def _check_references(node: Node) -> None:
    """Raises IndexError, so that analysis never has to."""
    for state in node.mpi_states:
        lists = (state.arrived, state.collective_messages, state.posted, state.unstarted)
        for records in (*lists, state.collective_counts, state.windows):
            _check_indices(node.communicators, *(record.communicator for record in records or ()))
    for process in node.processes:
        _check_indices(node.mpi_states, process.mpi_state)
        _check_indices(node.environments, process.environment)
        _check_indices(node.limits, process.limits)
        _check_indices(node.stacks, process.python.error_stack if process.python else None)
        for group in process.torch.groups if process.torch else ():
            _check_indices(node.communicators, group.communicator)
            _check_indices(node.stacks, *(issued.stack for issued in group.calls))
        for thread in process.threads:
            stacks = (thread.stack, thread.python_stack, thread.earlier_python_stack)
            _check_indices(node.stacks, *stacks, *thread.other_stacks)
            held = (*thread.variables, *thread.earlier_variables)
            _check_indices(node.scopes, *(variables.scope for variables in held))
            for call in filter(None, (thread.call, thread.torch_call)):
                used = (operation.communicator for operation in call.operations or ())
                _check_indices(node.communicators, call.communicator, *used)


def _check_indices(table: Sized, *indices: int | None) -> None:
    for index in indices:
        if index is not None and index >= len(table):
            raise IndexError("a process refers to a record that is not there")
