"""Recording the few lines of source that explain each of the program's frames."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence

from hangscope.model.capture import Excerpt, Frame, Node, Process
from hangscope.model.frames.python_names import ASYNC_SAVE
from hangscope.model.frames.user_code import is_installed, is_users_source
from hangscope.model.verbose import Attempt, log

from ..deadline import within
from ..target.live import open_file_of
from .calls import CallFinder
from .files import CLOCK_SLACK, READ_SECONDS, SourceFile, SourceFiles, is_source_path

MAX_EXCERPTS = 200  # on one node
MAX_FRAMES = 12  # of one stack
MAX_PLACES = 3  # of one profile
MAX_RECORDED_SITES = 24
MAX_BLOCKS = 8  # around one line
MAX_LINE_LENGTH = 200
LINES_AROUND = 2
SECONDS = 2  # for one sample of the node


class ExcerptRecorder:
    def __init__(self, node: Node, source_folders: Sequence[str] = ()) -> None:
        self._folders = source_folders
        self._node, self._files = node, SourceFiles()
        self._owners: dict[tuple[str | None, int | None], Process] = {}  # of the lines so far
        self._began = time.time()

    def record(self) -> None:
        """Add the excerpts that the node's stacks and variables still lack."""
        end = time.monotonic() + SECONDS
        native = (scope for scope in self._node.scopes if scope.frame.module)
        variables = {(scope.frame.file, scope.frame.line): scope.names for scope in native}
        for process, frame in self._frames():
            if (frame.file, frame.line) in self._owners:
                continue
            if time.monotonic() > end or len(self._node.excerpts) >= MAX_EXCERPTS:
                log.debug("no more source is quoted: its budget is spent")
                return
            self._owners[frame.file, frame.line] = process
            path = frame.file or ""
            if source := self._files.read(path, self._places(process, frame)):
                is_newer = source.changed > self._time_of_code(process, frame) + CLOCK_SLACK
                names = variables.get((frame.file, frame.line), ())
                self._node.excerpts.append(excerpt_of(source, frame.line or 0, is_newer, names))
            elif is_source_path(path) and path not in self._node.missing_sources:
                self._node.missing_sources.append(path)

    def _places(self, process: Process, frame: Frame) -> list[str]:
        """Return where a frame's source file may lie, the most trustworthy place first."""
        path, own = frame.file or "", f"/proc/{process.pid}"
        places = [place for folder in self._folders for place in _under(folder, path)]
        places += [f"{own}/root{path}", path] if os.path.isabs(path) else [f"{own}/cwd/{path}"]
        # A user's own build may have moved, together with its source, to where it now runs.
        if frame.module and not is_installed(frame):
            places += _under(f"{own}/cwd", path)
        return places

    def _frames(self) -> Iterator[tuple[Process, Frame]]:
        node, stacks = self._node, set()
        for process in sorted(node.processes, key=lambda process: process.role != "rank"):
            for thread in process.threads if process.role != "launcher" else ():
                for index in (thread.stack, thread.python_stack):
                    if index is not None and index not in stacks:
                        stacks.add(index)
                        own = list(filter(is_users_source, node.stacks[index]))
                        yield from ((process, frame) for frame in own[:MAX_FRAMES])
                if loop := thread.event_loop:
                    places = [task.frame for task in loop.failed] + [t.frame for t in loop.tasks]
                    yield from ((process, f) for f in places if f and is_users_source(f))
                for held in (*thread.variables, *thread.earlier_variables):
                    yield process, node.scopes[held.scope].frame
                if profile := thread.profile:
                    busiest = (*profile.places[:MAX_PLACES], *profile.python_places[:MAX_PLACES])
                    for index in {*profile.revisited, *(place.stack for place in busiest)} - stacks:
                        stacks.add(index)
                        yield from ((process, f) for f in node.stacks[index] if is_users_source(f))
            for member in process.dask.threads if process.dask else ():
                if member.frame and is_users_source(member.frame):
                    yield process, member.frame
            for history in process.torch.groups if process.torch else ():
                unfinished = {call.stack for call in history.calls if not call.finished}
                for stack in (node.stacks[index] for index in unfinished if index is not None):
                    own = list(filter(is_users_source, stack))
                    yield from ((process, frame) for frame in own[:1])
        yield from self._recorded_frames()
        for excerpt in list(node.excerpts):
            lines = (call.line for call in excerpt.calls if call.name == ASYNC_SAVE)
            owner = self._owners[excerpt.file, excerpt.line]
            yield from ((owner, Frame(file=excerpt.file, line=line)) for line in lines)

    def _recorded_frames(self) -> Iterator[tuple[Process, Frame]]:
        """Yield the callers of recorded collectives, the rarest first, as a fault's call is."""
        node, sites = self._node, dict[int, tuple[int, Process]]()
        for process in node.processes:
            at = process.mpi_state
            history = None if at is None else node.mpi_states[at].history
            for made in history.collectives if history else ():
                sites |= {
                    s.stack: (s.count or 0, process) for s in made.sites if s.stack is not None
                }
        for index in sorted(sites, key=lambda index: sites[index][0])[:MAX_RECORDED_SITES]:
            own = list(filter(is_users_source, node.stacks[index]))
            yield from ((sites[index][1], frame) for frame in own[:2])

    def _time_of_code(self, process: Process, frame: Frame) -> float:
        """Return when the frame's file was linked, or else when its process started."""
        started = self._began - process.age_seconds
        if not frame.module:
            return started
        built = within(READ_SECONDS, lambda: _time_of_file(process.pid, frame.module or ""))
        return built if isinstance(built, float) else started


def excerpt_of(
    source: SourceFile, line: int, is_newer: bool = False, variables: Iterable[str] = ()
) -> Excerpt:
    """Return the lines beside one line, and those that begin or decide the blocks around it.

    The excerpt also names those of `variables` that may have no value yet."""
    outline = source.outline(line)
    finder = CallFinder(source, outline, line) if outline else None
    enclosing = outline.enclosing(line, finder.spell)[:MAX_BLOCKS] if outline and finder else None
    calls = finder.calls() if finder else ()
    wanted = set(range(line - LINES_AROUND, line + LINES_AROUND + 1))
    for block in enclosing or ():
        wanted |= {block.first, *block.tests}
    lines = source.text.rstrip("\n").split("\n")
    text = tuple(
        (number, lines[number - 1].expandtabs().rstrip()[:MAX_LINE_LENGTH])
        for number in sorted(wanted)
        if 1 <= number <= len(lines)
    )
    unset = outline.unset_at(line, variables) if outline else ()
    return Excerpt(source.path, line, text, enclosing, is_newer, unset, calls)


def _under(folder: str, path: str) -> list[str]:
    """Return each ending of `path` joined to `folder`, the longest first."""
    names = [name for name in path.split("/") if name not in ("", "..")]
    return [os.path.join(folder, *names[start:]) for start in range(len(names))]


def _time_of_file(pid: int, path: str) -> float | None:
    with Attempt(f"find when {path} was built", OSError), open(open_file_of(pid, path)) as file:
        return os.fstat(file.fileno()).st_mtime
    return None
