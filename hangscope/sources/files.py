"""One capture from any mix of the files and folders that a dead job left behind."""

import os
import stat
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from hangscope.errors import HangscopeError
from hangscope.model.capture import Capture, Gap, Job, Log
from hangscope.model.logfile import MAX_LOGS, decode
from hangscope.model.verbose import log
from hangscope.sources.cores import node_of_cores
from hangscope.sources.isolation import isolated
from hangscope.sources.saved_nodes import SavedNodes
from hangscope.sources.text.assembly import add_processes
from hangscope.sources.text.blocks import DamagedFileError, Search, open_text, scan
from hangscope.sources.text.origins import origins_of_files
from hangscope.sources.text.reader import TextReader
from hangscope.sources.text.recorder_dumps import add_dump, is_dump, rank_of_dump, read_dump
from hangscope.sources.text.records import SavedProcess

MAX_FILES = 20_000
MAX_DUMPS = 200_000  # of processes in all the text; the latest are kept
TEXT_SECONDS, DUMP_SECONDS = 300, 60
SNIFFED_BYTES = 4096
_SOURCE_ENDINGS = (".c", ".h", ".cc", ".cpp", ".f", ".f90", ".py", ".pyc", ".toml", ".html", ".zip")


def capture_files(paths: Sequence[Path], search: Search, job: Job | None = None) -> Capture:
    """A file that fails becomes a gap."""
    by_kind: dict[str, list[str]] = defaultdict(list)
    for path, is_named in _files_in(paths):
        kind = _kind_of(path, is_named)
        log.debug("%s is taken for: %s", path, kind)
        by_kind[kind].append(path)
    if not by_kind.keys() & {"text", "dump", "core"}:
        raise HangscopeError(
            f"{', '.join(map(str, paths[:3]))} holds no log, stack, recorder dump or core file.",
            "Give the job's output, pasted stacks, or the folder that they are in.",
        )
    name = decode(os.fsencode(paths[0].absolute().name))
    capture = Capture(job or Job(name if len(paths) == 1 else f"{name} and more"), is_saved=True)
    nodes = SavedNodes()
    if by_kind["core"]:
        nodes.adopt(node_of_cores(by_kind["core"], by_kind["program"]))
    for path in by_kind["dump"]:
        _add_dump(capture, nodes, path)
    _add_texts(capture, nodes, by_kind["text"], search)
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


def _files_in(paths: Sequence[Path]) -> Iterator[tuple[str, bool]]:
    """Each file once, and whether the user named it."""
    found: dict[str, bool] = {}
    for path in paths:
        if not os.path.isdir(path):
            found[str(path)] = True
        for folder, subfolders, names in os.walk(path):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            for name in sorted(names):
                if not name.startswith(".") and not name.lower().endswith(_SOURCE_ENDINGS):
                    found.setdefault(os.path.join(folder, name), False)
            if len(found) > MAX_FILES:
                raise HangscopeError(
                    f"{path} holds over {MAX_FILES:,} files.", "Name the job's own files or folder."
                )
    return iter(found.items())


def _kind_of(path: str, is_named: bool) -> str:
    """Only a file that the user named is worth an error, or is read although it looks binary."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise OSError("not a regular file")
        with open_text(path) as file:
            start = file.read(SNIFFED_BYTES)
    except Exception as error:  # each compression has errors of its own
        if not is_named:
            return "unreadable"
        reason = getattr(error, "strerror", None) or error
        remedy = "Give a bundle, or a job's logs, stacks, recorder dumps or core files."
        raise HangscopeError(f"Cannot read {path}: {reason}.", remedy) from None
    if start.startswith(b"\x7fELF"):
        return "core" if start[16:18] == b"\x04\x00" else "program"
    if is_dump(start):
        return "dump"
    is_binary = b"\0" in start and not start.startswith((b"\xff\xfe", b"\xfe\xff"))
    return "binary" if is_binary and not is_named else "text"


def _add_dump(capture: Capture, nodes: SavedNodes, path: str) -> None:
    rank = rank_of_dump(path)
    try:
        dump = isolated(partial(read_dump, path), DUMP_SECONDS)
    except ValueError as error:
        what = f"{path} was not read as a Flight Recorder dump: {str(error)[:200]}"
        capture.gaps.append(Gap("", what, "Give the file as PyTorch wrote it."))
        return
    if rank is None:
        what = f"{path} was left out, because its name has no rank"
        capture.gaps.append(Gap("", what, "End the name of each dump with its rank."))
    else:
        add_dump(nodes, dump, rank)


def _add_texts(capture: Capture, nodes: SavedNodes, paths: list[str], search: Search) -> None:
    found: deque[SavedProcess] = deque(maxlen=MAX_DUMPS)
    end, world_size = time.monotonic() + TEXT_SECONDS, 0
    for path, origin in zip(paths, origins_of_files(paths), strict=True):
        reader = TextReader(origin, found)
        _add_log(capture, path, reader, search, end)
        writers = reader.ranks_that_wrote.union(origin.ranks)
        world_size = max(world_size, reader.world_size, max(writers, default=-1) + 1)
    add_processes(nodes, found, world_size)


def _add_log(capture: Capture, path: str, reader: TextReader, search: Search, end: float) -> None:
    text = Log(decode(os.fsencode(path)))
    problem = None
    try:
        problem = None if scan(path, text, search, reader.feed, end) else "time ran out"
    except DamagedFileError as error:
        problem = str(error)
    reader.finish()
    if problem:
        what = f"{text.path} was not read to its end: {problem}"
        capture.gaps.append(Gap("", what, "Cut out the part around the failure, and analyze that."))
    # Of very many files, a bundle keeps the first, and those in which a known message stands.
    whole = " ".join((text.head, text.middle, text.tail)).lower()
    if len(capture.logs) < MAX_LOGS // 2 or any(
        phrase.lower() in whole for phrase in search.phrases
    ):
        capture.logs = [*capture.logs, text][:MAX_LOGS]
