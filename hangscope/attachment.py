"""Attaching, from start to end: capture, diagnose, and keep the bundle whatever goes wrong."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hangscope.analysis.diagnosis import Diagnosis
from hangscope.analysis.rules.signatures import Signature, load_signatures, log_phrases
from hangscope.bundle.files import check_writable
from hangscope.bundle.read import looks_like_bundle, read_bundle
from hangscope.bundle.write import bundle_path, write_somewhere
from hangscope.errors import HangscopeError
from hangscope.model.capture import Capture, Gap
from hangscope.model.verbose import Attempt
from hangscope.sources.live.fanout import OnProgress
from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.session import Options, capture_job
from hangscope.sources.text.logs import capture_log, search_between_ends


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
    signatures = load_signatures(signature_folders)
    path = bundle_path(target.job.id, output)
    if output:
        check_writable(path)
    capture = capture_job(target, options, on_progress, while_waiting=_load_analysis)
    try:
        diagnosis = diagnose(capture, signatures, search_logs=target.phase == "finished")
    except (Exception, KeyboardInterrupt) as error:
        bundle = write_somewhere(capture, {}, path)
        if not bundle:
            raise
        raise HangscopeError(
            f"The capture is safe in {bundle}, but its analysis failed: {error!r}.",
            f"Try `hangscope analyze {bundle}`; if that fails too, please report it.",
        ) from error
    return Attachment(capture, diagnosis, save(capture, diagnosis, path))


def analyze_file(path: Path, signature_folders: Sequence[Path] = ()) -> Attachment:
    """A bundle or a log."""
    signatures = load_signatures(signature_folders)
    if not looks_like_bundle(path):
        capture = capture_log(str(path))
        return Attachment(capture, diagnose(capture, signatures, search_logs=True), None)
    capture = read_bundle(path)
    diagnosis = diagnose(capture, signatures)
    diagnosis.bundle = str(path)
    return Attachment(capture, diagnosis, path)


def diagnose(capture: Capture, signatures: list[Signature], search_logs: bool = False) -> Diagnosis:
    """`search_logs` reads the log files themselves, so it is never for a bundle's paths."""
    from hangscope.analysis.diagnose import diagnose_capture

    if search_logs:
        search_between_ends(capture, log_phrases(signatures))
    return diagnose_capture(capture, signatures)


def save(capture: Capture, diagnosis: Diagnosis, path: Path) -> Path | None:
    """A bundle that can be written nowhere becomes a gap of the diagnosis."""
    from hangscope.reports.bundle_renderings import renderings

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
    for module in ("analysis.diagnose", "reports.bundle_renderings", "reports.html"):
        with Attempt(
            f"load {module} ahead", ImportError
        ):  # it is reported where the module is needed
            importlib.import_module(f"hangscope.{module}")
