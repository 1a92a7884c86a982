"""The guard: one loop that captures at the time limit, at the timeout, and after a stall."""

import math
import threading
import time
from typing import Protocol

from hangscope.analysis.diagnosis import Diagnosis
from hangscope.errors import HangscopeError
from hangscope.guard.confirmation import Observation, is_same_stall, objection, seconds_apart
from hangscope.guard.notices import say
from hangscope.guard.reporter import Reporter
from hangscope.guard.settings import Settings
from hangscope.guard.stalls import Stalls
from hangscope.guard.time_limit import capture_time, lead_of, poll_seconds
from hangscope.guard.traffic_probe import probe
from hangscope.model.capture import Capture
from hangscope.model.verbose import log
from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.session import DEFAULT_DEADLINE, Options, capture_job

FIRST_POLL_SECONDS = 1  # a command that ends at once asks the scheduler nothing
MIN_STEP_SECONDS = 0.1
MIN_DEADLINE, DEADLINE_PER_NODE = 12, 0.1
CLEAR_SECONDS = 3  # before a capture that is due, in which no probe starts

Look = tuple[Capture, Diagnosis]


class Subject(Protocol):
    """What is guarded: a command of ours, or a scheduler's job."""

    longest_poll: float

    def ask_scheduler(self) -> Target | None: ...

    def target(self, allocation: Target | None) -> Target | None:
        """What to capture now, if anything runs."""

    def end(self, target: Target | None, capture: Capture | None) -> None: ...


class Guard:
    def __init__(self, subject: Subject, settings: Settings, allocation: Target | None) -> None:
        self.reporter = Reporter(settings)
        self.allocation = allocation
        self.over = threading.Event()  # the job has ended
        self.busy = threading.RLock()  # held through work that must outlast the job
        self.has_ended_job = False
        self._subject, self._settings = subject, settings
        self._since = time.monotonic()
        self._next_poll = self._since + (
            poll_seconds(0, subject.longest_poll) if allocation else FIRST_POLL_SECONDS
        )
        self._captured_for: float | None = None  # the end time
        self._first_proof: Observation | None = None
        self._second_proof_due = math.inf
        self._warnings: set[str] = set()
        self._start_clocks()

    def run(self) -> None:
        while not self.over.wait(max(MIN_STEP_SECONDS, self._next_step() - time.monotonic())):
            try:
                self._step()
            except Exception as error:  # the next step may go better
                self._warn(error)

    def _start_clocks(self) -> None:
        now, settings = time.monotonic(), self._settings
        is_pending = self.allocation and self.allocation.phase == "pending"
        self._timeout = now + settings.timeout if settings.timeout and not is_pending else math.inf
        self._stalls = Stalls(settings.stall or math.inf, now)
        self._stalled_since: Observation | None = None
        self._stall_ends = math.inf

    def _limit(self) -> float:
        due = self.allocation and capture_time(self.allocation, self._captured_for)
        return time.monotonic() + due - time.time() if due else math.inf

    def _next_step(self) -> float:
        check = self._second_proof_due if self._first_proof else self._stalls.next_probe
        return min(self._next_poll, self._timeout, self._limit(), self._stall_ends, check)

    def _step(self) -> None:
        now = time.monotonic()
        # Asking once more when the limit is near finds an extension.
        if now >= self._next_poll or self._limit() <= time.monotonic():
            self._poll()
        if self.over.is_set():
            return
        if now >= self._timeout:
            self._timeout = math.inf
            self._at_timeout()
        elif self.allocation and self._limit() <= time.monotonic():
            self._captured_for = self.allocation.end_time
            self._at_limit(self.allocation)
        elif now >= self._stall_ends:
            self._end_if_still_stalled()
        elif self._first_proof:
            if now >= self._second_proof_due:
                self._end_if_confirmed(self._first_proof)
        elif now >= self._stalls.next_probe:
            self._check_progress()

    def _poll(self) -> None:
        earlier = self.allocation
        try:
            self.allocation = self._subject.ask_scheduler()
        except Exception as error:
            self._warn(error, "the time limit may be missed")
        phase = self.allocation.phase if self.allocation else None
        if earlier and earlier.phase != phase:
            self._since = time.monotonic()
            self._start_clocks()
        if phase == "finished":
            self.over.set()
        now = time.monotonic()
        self._next_poll = now + poll_seconds(now - self._since, self._subject.longest_poll)

    def _at_timeout(self) -> None:
        with self.busy:
            target = look = None
            try:
                target = self._subject.target(self.allocation)
                if look := target and self._look(target, self._deadline(target), keep=True):
                    self._report(f"--timeout ({self._settings.timeout:g} s) has passed.", look)
            except Exception as error:  # the job must still be ended
                self._warn(error)
            if self._settings.kill:
                self._end("--timeout has passed", target, look[0] if look else None)

    def _at_limit(self, allocation: Target) -> None:
        with self.busy:
            if target := self._subject.target(allocation):
                lead = lead_of(allocation)
                deadline = max(MIN_DEADLINE, min(self._deadline(target), 0.6 * lead))
                look = self._look(target, deadline, keep=True)
                self._report(f"the job reaches its time limit within {lead:.0f} s.", look)
                self._await_second_proof(target, look)

    def _check_progress(self) -> None:
        stalls, now = self._stalls, time.monotonic()
        stalls.postpone(now)
        room = min(self._timeout, self._limit()) - now
        target = self._subject.target(self.allocation) if room > CLEAR_SECONDS else None
        if not target:
            return
        deadline = max(MIN_DEADLINE, min(self._deadline(target), room))
        stalls.add_probe(probe(target, self._settings.transport, deadline), time.monotonic())
        if not stalls.wants_look(time.monotonic()):
            return
        stalls.begin_look(time.monotonic())
        look = self._look(target, deadline)
        log.debug("no traffic for a while, and the job is %s", look[1].verdict)
        self._follow_stall(target, look)
        if stalls.add_look(look[1], time.monotonic()) and not self.over.is_set():
            with self.busy:
                self._report(f"no progress for --stall ({self._settings.stall:g} s).", look, True)
                self._await_second_proof(target, look)

    def _deadline(self, target: Target) -> float:
        return DEFAULT_DEADLINE + DEADLINE_PER_NODE * len(target.job.hosts)

    def _look(self, target: Target, deadline: float, keep: bool = False) -> Look:
        settings = self._settings
        options = Options(
            settings.window, deadline, settings.transport, with_source=settings.with_source
        )
        capture = capture_job(target, options)
        try:
            return capture, self.reporter.diagnose(capture)
        except Exception:
            if keep:
                self.reporter.keep_undiagnosed(capture)
            raise

    def _report(self, why: str, look: Look, quietly: bool = False) -> None:
        if self._stalls.is_new(look[1]):
            self.reporter.report(why, *look)
        elif not quietly:
            say(f"{why} It is still {look[1].verdict}, as reported above.")

    def _await_second_proof(self, target: Target, look: Look) -> None:
        is_wanted = self._settings.kill and look[1].verdict == "hung" and not self._first_proof
        if is_wanted and not self.over.is_set():
            self._first_proof = self._observation(target, look)
            self._second_proof_due = time.monotonic() + seconds_apart(self._settings.stall)

    def _end_if_confirmed(self, first: Observation) -> None:
        self._first_proof = None
        target = self._subject.target(self.allocation)
        if not target:
            return
        second = self._observation(target, self._look(target, self._deadline(target)))
        with self.busy:
            if why_not := objection(first, second):
                self._warn_once(f"the job is left to run: {why_not}.")
            else:
                self._end("a second look confirms that it is hung", target, second.capture)

    def _follow_stall(self, target: Target, look: Look) -> None:
        """Keeps the time of --kill-stalled, which starts anew with any sign of work."""
        if not self._settings.kill_stalled or look[1].verdict not in ("hung", "stalled"):
            self._stalled_since, self._stall_ends = None, math.inf
            return
        now = self._observation(target, look)
        if not self._stalled_since or not is_same_stall(self._stalled_since, now):
            self._stalled_since = now
        self._stall_ends = self._stalled_since.time + self._settings.kill_stalled

    def _end_if_still_stalled(self) -> None:
        self._stall_ends = math.inf  # a look that fails is not due again at once
        if not (target := self._subject.target(self.allocation)):
            return
        since, look = self._stalled_since, self._look(target, self._deadline(target))
        self._follow_stall(target, look)
        if since and self._stalled_since is since:
            why = f"it has been stalled for --kill-stalled ({self._settings.kill_stalled:g} s)"
            with self.busy:
                self._report(f"{why}.", look, quietly=True)
                self._end(why, target, look[0])

    def _observation(self, target: Target, look: Look) -> Observation:
        traffic = probe(target, self._settings.transport, self._deadline(target))
        return Observation(*look, traffic, time.monotonic())

    def _end(self, why: str, target: Target | None, capture: Capture | None) -> None:
        if self.over.is_set():
            return
        say(f"ending the job, because {why}.")
        self._subject.end(target, capture)
        self.has_ended_job = True
        self.over.set()

    def _warn(self, error: Exception, effect: str = "a check failed, and the job runs on") -> None:
        cause = error.cause if isinstance(error, HangscopeError) else repr(error)
        self._warn_once(f"{effect}: {cause}")

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings and not self.over.is_set():
            self._warnings.add(text)
            say(text)
