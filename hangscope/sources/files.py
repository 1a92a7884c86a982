"""Making one capture from the files, folders and archives that a dead job left behind."""

import os
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from hangscope.errors import HangscopeError
from hangscope.model.capture import Capture, Gap, Job, Log
from hangscope.model.logfile import MAX_LOGS, decode
from hangscope.model.verbose import log
from hangscope.sources.cores import node_of_cores
from hangscope.sources.isolation import isolated
from hangscope.sources.saved_nodes import SavedNodes
from hangscope.sources.text.assembly import add_evidence
from hangscope.sources.text.blocks import DamagedFileError, Search, is_text, scan
from hangscope.sources.text.evidence import Evidence
from hangscope.sources.text.origins import origins_of_files
from hangscope.sources.text.reader import TextReader
from hangscope.sources.text.recorder_dumps import (
    MAX_DUMP_BYTES,
    add_dump,
    is_dump,
    rank_of_dump,
    read_dump,
)
from hangscope.sources.unpacking import SavedFile, Unreadable, files_in

TEXT_SECONDS, DUMP_SECONDS = 300, 60
MAX_GAPS = 20  # about single files


def capture_files(paths: Sequence[Path], search: Search, job: Job | None = None) -> Capture:
    """Read all the files. One that fails becomes a gap."""
    name = _printable(paths[0].absolute().name)
    capture = Capture(job or Job(name if len(paths) == 1 else f"{name} and more"), is_saved=True)
    # The names of all the files together tell ranks, so a first walk only looks at their starts.
    kinds = _kinds_of_files(paths, capture)
    cores, programs, texts = (
        [path for path in kinds if kinds[path] == kind] for kind in ("core", "program", "text")
    )
    nodes, evidence = SavedNodes(), Evidence()
    if cores:
        nodes.adopt(node_of_cores(cores, programs))
    origins = dict(zip(texts, origins_of_files(texts), strict=True))
    end = time.monotonic() + TEXT_SECONDS
    for file in files_in(paths):
        if isinstance(file, SavedFile) and kinds.get(file.path) == "dump":
            _add_dump(capture, nodes, file)
        elif isinstance(file, SavedFile) and file.path in origins:
            _add_log(capture, file, TextReader(origins[file.path], evidence), search, end)
    capture.gaps = [*capture.gaps[:MAX_GAPS], *evidence.gaps()]
    capture.reports = add_evidence(nodes, evidence)
    capture.nodes = nodes.finished()
    capture.job.outputs = capture.job.outputs or [kept.path for kept in capture.logs]
    return capture


def capture_finished_job(job: Job, search: Search) -> Capture:
    paths = [
        Path(path) for path in job.outputs if os.path.isfile(path) and os.access(path, os.R_OK)
    ]
    if not paths:
        raise HangscopeError(
            f"Job {job.id} has ended ({job.state}), and its output was not found.",
            "Give the output to `hangscope analyze FILE`. "
            "To catch the next hang unattended, launch with `hangscope run -- ...`.",
        )
    return capture_files(paths, search, job)


def capture_logs(job: Job, logs: Sequence[Log], search: Search) -> Capture:
    """Read a finished job's logs, which its scheduler has kept, as if they were files."""
    if not any(kept.head.strip() for kept in logs):
        if job.pod_troubles:
            return Capture(job, is_saved=True)
        raise HangscopeError(
            f"Job {job.id} has ended ({job.state}), and has left no output.",
            f"To catch the next hang unattended, use `hangscope watch {job.id}`.",
        )
    with tempfile.TemporaryDirectory() as folder:
        # The number in a file's name would be taken for a rank.
        paths = [Path(folder, kept.path, "log") for kept in logs]
        for path, kept in zip(paths, logs, strict=True):
            path.parent.mkdir(exist_ok=True)
            path.write_text(f"{kept.head}\n{kept.tail}", "utf-8")
        capture = capture_files(paths, search, job)
    for kept in capture.logs:
        kept.path = Path(kept.path).parent.name
    job.outputs = [kept.path for kept in capture.logs]
    return capture


def _kinds_of_files(paths: Sequence[Path], capture: Capture) -> dict[str, str]:
    """Only a file that the user named, and of which nothing can be read, is an error."""
    kinds: dict[str, str] = {}
    named = set(map(str, paths))
    for file in files_in(paths):
        if isinstance(file, SavedFile):
            kinds[file.path] = _kind_of(file)
            log.debug("%s is taken for: %s", file.path, kinds[file.path])
            if kinds[file.path] == "packed core":
                what = f"{_printable(file.path)} is a core file inside an archive, and was not read"
                capture.gaps.append(Gap("", what, "Unpack it, and give it with its program."))
        elif file.path in named and not any(path.startswith(f"{file.path}/") for path in kinds):
            remedy = "Give a bundle, or a job's logs, stacks, recorder dumps or core files."
            raise HangscopeError(f"Cannot read {file.path}: {file.reason}.", remedy)
        else:
            capture.gaps.append(_gap_of(file))
    if not {"text", "dump", "core"} & set(kinds.values()):
        reason = f" {capture.gaps[0].what}." if capture.gaps else ""
        raise HangscopeError(
            f"{', '.join(map(str, paths[:3]))} holds no log, stack, recorder dump or core file."
            + reason,
            "Give the job's output, pasted stacks, or the folder that they are in.",
        )
    return kinds


def _kind_of(file: SavedFile) -> str:
    if file.start.startswith(b"\x7fELF"):
        kind = "core" if file.start[16:18] == b"\x04\x00" else "program"
        return f"packed {kind}" if file.is_packed else kind
    if is_dump(file.start):
        return "dump"
    return "text" if file.is_named or is_text(file.start) else "binary"


def _gap_of(file: Unreadable) -> Gap:
    what = f"{_printable(file.path)} was not read to its end: {file.reason}"
    return Gap("", what, "Check that it is whole and readable, or analyze a part of it.")


def _add_dump(capture: Capture, nodes: SavedNodes, file: SavedFile) -> None:
    rank, path = rank_of_dump(file.path), _printable(file.path)
    try:
        dump = isolated(partial(read_dump, file.content.read(MAX_DUMP_BYTES + 1)), DUMP_SECONDS)
    except Exception as error:  # each compression has errors of its own
        what = f"{path} was not read as a Flight Recorder dump: {str(error)[:200]}"
        capture.gaps.append(Gap("", what, "Give the file as PyTorch wrote it."))
        return
    if rank is None:
        what = f"{path} was left out, because its name has no rank"
        capture.gaps.append(Gap("", what, "End the name of each dump with its rank."))
    else:
        add_dump(nodes, dump, rank)


def _add_log(
    capture: Capture, file: SavedFile, reader: TextReader, search: Search, end: float
) -> None:
    text = Log(_printable(file.path))
    try:
        if not scan(file, text, search, reader.feed, end):
            capture.gaps.append(_gap_of(Unreadable(file.path, "time ran out")))
    except DamagedFileError as error:
        capture.gaps.append(_gap_of(Unreadable(file.path, str(error))))
    reader.finish()
    # Of very many files, a bundle keeps the first, and those in which a known phrase stands.
    whole = " ".join((text.head, text.middle, text.tail)).lower()
    if len(capture.logs) < MAX_LOGS // 2 or any(
        phrase.lower() in whole for phrase in search.phrases
    ):
        capture.logs = [*capture.logs, text][:MAX_LOGS]


def _printable(path: str) -> str:
    return decode(os.fsencode(path))
