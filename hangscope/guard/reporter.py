"""Telling the user: the diagnosis, the bundle and the notification."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from hangscope.analysis.diagnosis import Diagnosis
from hangscope.analysis.rules.signatures import (
    BUILT_IN,
    Signature,
    SlowSignatureError,
    load_folders,
    load_signatures,
)
from hangscope.attachment import capture_ended, capture_output, diagnose, save
from hangscope.bundle.write import bundle_path, write_bundle
from hangscope.errors import HangscopeError
from hangscope.guard.notices import say, write
from hangscope.guard.settings import Settings
from hangscope.model.capture import Capture, Job
from hangscope.reports.text import one_line
from hangscope.sources.live.schedulers.base import Target

HOOK_SECONDS = 60
NO_LOG = (
    "there is no log to read, because the output goes to a terminal or a pipe. "
    "Send it to a file to have it searched for known failures."
)


class Reporter:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._signatures: list[Signature] = []

    def diagnose(self, capture: Capture) -> Diagnosis:
        try:
            return diagnose(capture, self._loaded_signatures())
        except SlowSignatureError as error:
            self._use_built_in_signatures(error)
            return diagnose(capture, self._signatures)

    def report(self, why: str, capture: Capture, diagnosis: Diagnosis) -> None:
        from hangscope.reports.terminal import plain_text

        bundle = save(capture, diagnosis, self._path(capture))
        place = f"Bundle  {one_line(str(bundle))}" if bundle else "No bundle could be written."
        text = f"hangscope: {why}\n\n{plain_text(diagnosis).rstrip()}\n\n{place}\n"
        write(f"\n{text}")
        if not (capture.logs or capture.job.outputs or capture.job.pod_troubles):
            say(NO_LOG)
        if self._settings.on_hang and diagnosis.verdict != "progressing":
            _notify(self._settings.on_hang, diagnosis, text)

    def keep_undiagnosed(self, capture: Capture) -> None:
        bundle = write_bundle(capture, {}, self._path(capture))
        say(f"the analysis failed, but the capture is safe in {bundle}.")

    def explain_failure(self, job: Job, starts: Mapping[str, int] | None = None) -> None:
        """Silent unless the log shows a known failure."""
        self._explain(capture_output(job, self._loaded_signatures(), starts))

    def explain_end(self, target: Target) -> None:
        """Likewise for a scheduler's job, whose output the scheduler may keep."""
        self._explain(capture_ended(target, self._loaded_signatures()))

    def _explain(self, capture: Capture) -> None:
        from hangscope.reports.terminal import plain_text

        diagnosis = self.diagnose(capture)
        if any(not finding.note for finding in diagnosis.findings):
            say("the job's output shows a known failure.")
            write(f"\n{plain_text(diagnosis).rstrip()}\n")

    def _loaded_signatures(self) -> list[Signature]:
        if not self._signatures:
            try:
                self._signatures = load_signatures(self._settings.signature_folders)
            except HangscopeError as error:
                self._use_built_in_signatures(error)
        return self._signatures

    def _use_built_in_signatures(self, error: HangscopeError) -> None:
        say(f"only the built-in signatures are used. {error}")
        self._signatures = load_folders([BUILT_IN])

    def _path(self, capture: Capture) -> Path:
        folders = (Path(output).parent for output in capture.job.outputs)
        usable = (f for f in folders if not f.is_relative_to("/dev") and os.access(f, os.W_OK))
        return bundle_path(capture.job.id, self._settings.output or next(usable, None)).absolute()


def _notify(command: str, diagnosis: Diagnosis, text: str) -> None:
    """What comes from the job reaches the command as data, never as part of its text."""
    facts = {
        "HANGSCOPE_BUNDLE": diagnosis.bundle or "",
        "HANGSCOPE_JOB": diagnosis.job.id,
        "HANGSCOPE_VERDICT": diagnosis.verdict,
        "HANGSCOPE_SUMMARY": one_line(diagnosis.summary),
    }
    try:
        status = subprocess.run(
            ["/bin/sh", "-c", command],
            input=text.encode(errors="replace"),
            stdout=2,
            env=os.environ | facts,
            timeout=HOOK_SECONDS,
        ).returncode
    except (OSError, subprocess.TimeoutExpired) as error:
        say(f"--on-hang failed: {error}")
        return
    if status:
        say(f"--on-hang failed with status {status}.")
