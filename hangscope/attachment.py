"""Attaching, from start to end: capture, diagnose, and keep the bundle whatever goes wrong."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hangscope.analysis.diagnosis import Diagnosis
from hangscope.analysis.rules.signatures import (
    Signature,
    check_signatures,
    load_signatures,
    log_phrases,
)
from hangscope.bundle.files import check_writable
from hangscope.bundle.write import bundle_path, write_somewhere
from hangscope.errors import HangscopeError
from hangscope.model.capture import Capture, Gap, Job
from hangscope.model.folding import folded_if_large
from hangscope.model.verbose import Attempt
from hangscope.sources.live.fanout import OnProgress
from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.session import Options, capture_job
from hangscope.sources.text.blocks import Search


@dataclass
class Attachment:
    capture: Capture
    diagnosis: Diagnosis
    bundle: Path | None


def attach_to(
    target: Target,
    options: Options,
    output: Path | None = None,
    signature_folders: Sequence[Path] = (),
    on_progress: OnProgress | None = None,
) -> Attachment:
    # A mistake in a file that anyone may have written is refused before the capture.
    check_signatures(signature_folders)
    path = bundle_path(target.job.id, output)
    if output:
        check_writable(path)
    if target.phase == "finished":
        capture = capture_ended(target, load_signatures(signature_folders))
    else:
        capture = capture_job(target, options, on_progress, while_waiting=_load_analysis)
    try:
        diagnosis = diagnose(capture, load_signatures(signature_folders))
    except (Exception, KeyboardInterrupt) as error:
        bundle = write_somewhere(capture, {}, path)
        if not bundle:
            raise
        raise HangscopeError(
            f"The capture is safe in {bundle}, but its analysis failed: {error!r}.",
            f"Try `hangscope analyze {bundle}`; if that fails too, please report it.",
        ) from error
    return Attachment(capture, diagnosis, save(capture, diagnosis, path))


def analyze_files(
    paths: Sequence[Path], signature_folders: Sequence[Path] = (), output: Path | None = None
) -> Attachment:
    """Diagnose a bundle, the later of two, or what a dead job left behind.

    With `output`, also write a bundle."""
    from hangscope.analysis.pace.comparison import seconds_between
    from hangscope.bundle.read import looks_like_bundle, read_bundle
    from hangscope.sources.files import capture_files
    from hangscope.sources.unpacking import is_zip_of_files

    signatures = load_signatures(signature_folders)
    bundles = [path for path in paths if not path.is_dir() and looks_like_bundle(path)]
    bundles = [path for path in bundles if not (path.is_file() and is_zip_of_files(path))]
    if bundles and (len(bundles) < len(paths) or len(bundles) > 2):
        raise HangscopeError(
            f"{bundles[0]} is a bundle, which is a whole capture.",
            "Analyze it by itself, or with one other bundle of the same job.",
        )
    captures = list(map(read_bundle, bundles))
    if len(captures) == 2 and seconds_between(*captures) < 0:
        captures, bundles = captures[::-1], bundles[::-1]
    capture = (
        captures.pop() if bundles else capture_files(paths, Search(log_phrases(signatures), {}))
    )
    diagnosis = diagnose(capture, signatures, *captures)
    if output:
        path = bundle_path(capture.job.id, output)
        check_writable(path)
        return Attachment(capture, diagnosis, save(capture, diagnosis, path))
    diagnosis.bundle = str(bundles[-1]) if bundles else None
    return Attachment(capture, diagnosis, bundles[-1] if bundles else None)


def capture_ended(target: Target, signatures: list[Signature]) -> Capture:
    """Make a capture of a scheduler's job that has ended."""
    from hangscope.sources.files import capture_logs

    if not target.read_logs:
        return capture_output(target.job, signatures)
    logs, gaps = target.read_logs()
    capture = capture_logs(target.job, logs, Search(log_phrases(signatures), {}))
    capture.gaps += gaps
    return capture


def capture_output(
    job: Job, signatures: list[Signature], starts: Mapping[str, int] | None = None
) -> Capture:
    """Make a capture from the output of a job that has ended.

    `starts` has the byte at which the job's part of each file begins."""
    from hangscope.sources.files import capture_finished_job

    return capture_finished_job(job, Search(log_phrases(signatures), starts or {}))


def diagnose(
    capture: Capture, signatures: list[Signature], earlier: Capture | None = None
) -> Diagnosis:
    from hangscope.analysis.diagnose import diagnose_capture

    return diagnose_capture(folded_if_large(capture), signatures, earlier)


def save(capture: Capture, diagnosis: Diagnosis, path: Path) -> Path | None:
    """Write the bundle and return its path.

    If that fails everywhere, add a gap to the diagnosis."""
    from hangscope.reports.bundle_renderings import renderings

    capture = folded_if_large(capture)
    try:
        bundle = write_somewhere(capture, renderings(capture, diagnosis), path)
    except KeyboardInterrupt:
        bundle = write_somewhere(capture, {}, path)
    if bundle:
        diagnosis.bundle = str(bundle)
    else:
        what = "no bundle: neither this folder, your home nor /tmp could be written to"
        diagnosis.gaps.append(Gap("", what, "Name a file that you can write to with -o FILE."))
    return bundle


def _load_analysis() -> None:
    """Import the analysis while the nodes work. A failure is reported later, where it matters."""
    with Attempt("load the analysis ahead", Exception):
        load_signatures()
        for module in ("analysis.diagnose", "reports.bundle_renderings", "reports.terminal"):
            importlib.import_module(f"hangscope.{module}")
        importlib.import_module("hangscope.reports.html").template()
