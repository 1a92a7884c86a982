"""Which of a node's interpreters are asked, when, and what is done with their answers."""

import time
from collections.abc import Iterable

from msgspec.structs import replace

from hangscope.model.capture import Process, Stack, Thread
from hangscope.model.frames.event_loops import runs_event_loop
from hangscope.model.frames.python_names import standard_name
from hangscope.model.recording.tables import Tables, label_of
from hangscope.model.roles import Claim, adopt_claims
from hangscope.model.verbose import log

from ..arch.registry import HOST
from ..deadline import within
from ..runtimes.answers import Answers, Questions, has_call_ended
from ..runtimes.interface import stacks_of
from ..runtimes.registry import is_needed_at_work, libraries_to_ask, record_answers
from ..source.waiting_loops import WaitingLoop, waiting_loop
from .worker import Worker, WorkerError

PROCESS_SECONDS, GRACE_SECONDS = 12, 1.5
OPTIONAL_SECONDS = 3  # for a node, on processes that are asked for nothing but their variables
# With more of those, time would run out before one that stands out was likely to be met.
MAX_ALL_ASKED, ASKED_AT_A_PLACE = 32, 3
_WORKER_LOOPS = {("_worker_loop", "worker.py"), ("worker", "pool.py")}
_ASK_AGAIN = "Attach again, with a longer --deadline. --verbose shows how far the question got."


class Questioning:
    def __init__(self, tables: Tables, worker: Worker, with_variables: bool) -> None:
        self._tables, self._worker, self._with_variables = tables, worker, with_variables
        self._answered: set[int] = set()
        self._end_marks: dict[int, list[int]] = {}  # by pid; see TorchAnswer

    def ask(self, processes: Iterable[Process], end: float, is_last: bool) -> None:
        """After a sample. A process is asked again only if it has moved since."""
        if not HOST.emulation:
            return
        chosen = [p for p in processes if self._threads(p) and self._has_news(p)]
        needed = [p for p in chosen if self._is_needed(p) and not self._is_known_to_move(p)]
        claims: dict[int, Claim] = {}
        for process in sorted(needed, key=_has_backend, reverse=True):
            answers = self._ask_one(process, end)
            if answers.torch:
                torch = answers.torch
                claims[process.pid] = Claim(torch.rank, torch.world_size, torch.port)
            elif jax := process.jax:
                claims[process.pid] = Claim(jax.rank, jax.world_size, str(jax.port), "jax")
            if answers.failure and is_last and self._lacks_answer(process):
                self._tables.gap(answers.failure, _ASK_AGAIN, process)
        adopt_claims(self._tables.node.processes, claims)

        end = min(end, time.monotonic() + OPTIONAL_SECONDS)
        rest = [process for process in chosen if process not in needed]
        turns = self._turns_at_place(rest)
        for process in sorted(rest, key=lambda process: turns[process.pid]):
            is_wanted = self._with_variables and process.role in ("rank", "other")
            is_spared = len(rest) > MAX_ALL_ASKED and turns[process.pid] > ASKED_AT_A_PLACE
            if is_wanted and not is_spared and time.monotonic() < end:
                self._ask_one(process, end)
            else:
                _forget_waits(process)
            if process.torch:
                process.torch = replace(process.torch, advanced=True)

    def _ask_one(self, process: Process, end: float) -> Answers:
        threads = self._threads(process)
        sleepers = [thread.tid for thread in threads if thread.state == "S"]
        tids = [thread.tid for thread in threads]
        # A sleeping thread's own storage holds still while it is copied.
        still = (t.tid for t in process.threads if t.state == "S" and t.stack is not None)
        as_thread = next(still, tids[0])
        keeps_ticking = any(map(self._keeps_ticking, threads))
        is_running = keeps_ticking or any(t.state == "R" and not t.call for t in threads)
        wanted = self._with_variables, self._may_be_rank(process)
        questions = Questions(tids, sleepers, as_thread, is_running, *wanted)._replace(
            polled_paths=self._polled_paths(threads[0]),
            libraries=libraries_to_ask(process, self._tables.node),
            keeps_ticking=keeps_ticking,
        )
        try:
            left = end - time.monotonic()
            if left <= 0:
                raise TimeoutError("not asked in time")
            seconds = min(PROCESS_SECONDS, left + GRACE_SECONDS)
            answers = self._worker.ask_interpreter(seconds, process, questions)
        except (WorkerError, OSError) as error:
            answers = Answers(failure=f"no answer from the interpreter: {error}")
        if answers.failure:
            log.debug("%s: %s", label_of(process), answers.failure)
        else:
            self._answered.add(process.pid)
        _forget_waits(process)
        record_answers(process, answers, self._tables)
        self._end_marks[process.pid] = answers.torch.end_marks if answers.torch else []
        return answers

    def _lacks_answer(self, process: Process) -> bool:
        """Of a process that has moved, an answer would be outdated, unless only its loops tick."""
        threads = [thread for thread in process.threads if not self._keeps_ticking(thread)]
        has_lasting_answer = process.dask is not None
        return not has_lasting_answer and not _has_moved(process, threads)

    def _keeps_ticking(self, thread: Thread) -> bool:
        may_wake = thread.state == "R" or not thread.syscall or thread.syscall.timed
        return may_wake and runs_event_loop(*stacks_of(thread, self._tables.node))

    def _polled_paths(self, thread: Thread) -> tuple[tuple[int, str, str], ...]:
        loop = None if thread.call else within(1, lambda: waiting_loop(self._stack(thread)))
        if isinstance(loop, WaitingLoop) and loop.path:
            return ((thread.tid, loop.frame.file or "", loop.path),)
        return ()

    def _is_known_to_move(self, process: Process) -> bool:
        """It has told its rank, and has no wait that a second answer could explain."""
        return bool(process.torch or process.jax) and _has_moved(process, process.threads[:1])

    def _has_news(self, process: Process) -> bool:
        if process.pid not in self._answered:
            return True
        # A GPU can work through its queue while every thread stands still.
        if has_call_ended(process.pid, self._end_marks.get(process.pid, [])):
            return True
        # A backend's own threads wake when a collective of the process gets on.
        is_served = any(t.wakeups for t in process.threads if t.name == "pt_gloo_runloop")
        return is_served or _has_moved(process, process.threads)

    def _is_needed(self, process: Process) -> bool:
        """Whether the diagnosis depends on its answer."""
        is_asleep = any(thread.state == "S" for thread in self._threads(process))
        in_call = bool(process.threads[0].call)
        if self._is_worker(process):
            return is_asleep and not self._is_idle_worker(process)
        if is_needed_at_work(process, self._tables.node):
            return True
        has_helpers = in_call and len(self._threads(process)) > 1
        return self._may_be_rank(process) or (is_asleep and not in_call) or has_helpers

    def _may_be_rank(self, process: Process) -> bool:
        """In torch.distributed, which an MPI rank may use as well."""
        frames = (frame for thread in process.threads for frame in self._stack(thread))
        is_in_torch = any("/torch/" in (frame.file or "") for frame in frames)
        is_torch = process.library is not None and process.library.vendor == "PyTorch"
        return (is_torch or is_in_torch or _has_backend(process)) and not self._is_worker(process)

    def _is_worker(self, process: Process) -> bool:
        return self._depth_in_worker(process) is not None

    def _is_idle_worker(self, process: Process) -> bool:
        depth = self._depth_in_worker(process)
        stack = self._stack(process.threads[0])
        return bool(depth and standard_name(stack[depth - 1]) == "queues.get")

    def _depth_in_worker(self, process: Process) -> int | None:
        """Of the loop in which a DataLoader's or a pool's worker takes its tasks."""
        for depth, frame in enumerate(self._stack(process.threads[0])):
            if (frame.function, (frame.file or "").rpartition("/")[2]) in _WORKER_LOOPS:
                return depth
        return None

    def _turns_at_place(self, processes: list[Process]) -> dict[int, int]:
        """Number the processes at each place, so that one of each is asked before a second."""
        seen: dict[int | None, int] = {}
        turns = {}
        for process in processes:
            place = process.threads[0].python_stack
            turns[process.pid] = seen[place] = seen.get(place, 0) + 1
        return turns

    def _threads(self, process: Process) -> list[Thread]:
        return [t for t in process.threads if t.python_stack is not None and t.state not in "ZX"]

    def _stack(self, thread: Thread) -> Stack:
        return () if thread.python_stack is None else self._tables.node.stacks[thread.python_stack]


def _has_backend(process: Process) -> bool:
    return any(thread.name.startswith(("pt_", "gloo")) for thread in process.threads[1:])


def _has_moved(process: Process, threads: Iterable[Thread]) -> bool:
    """A thread that spins in one call has not."""
    for thread in threads:
        # A message of gloo's is awaited with a timeout, as are many a helper thread's ticks.
        matters = thread.tid == process.pid or thread.torch_call
        is_tick = thread.syscall and thread.syscall.timed and not matters
        is_served = thread.wakeups and not thread.call and not is_tick
        has_run = thread.changes or thread.earlier_python_stack is not None or is_served
        if thread.python_stack is not None and has_run:
            return True
    return False


def _forget_waits(process: Process) -> None:
    for thread in process.threads:
        thread.python_wait = thread.torch_call = thread.event_loop = None
    process.thread_pools = None
