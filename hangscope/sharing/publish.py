"""Writing the public bundle and the bug report: both, or neither."""

import os
from dataclasses import dataclass
from pathlib import Path

from hangscope.analysis.diagnose import diagnose_capture, verdict_and_findings
from hangscope.analysis.rules.signatures import BUILT_IN, load_folders
from hangscope.bundle.files import check_writable, names_for, write_new
from hangscope.bundle.write import bundle_path, write_bundle
from hangscope.model.capture import Capture
from hangscope.reports.bundle_renderings import renderings
from hangscope.reports.markdown import markdown_report
from hangscope.sharing.checks import check_nothing_is_left, check_same_findings, outcome
from hangscope.sharing.redaction import Private, Redaction, redact
from hangscope.sharing.source import has_source, without_source


@dataclass
class Published:
    bundle: Path
    report: Path
    redaction: Redaction
    has_lost_source: bool
    is_same_diagnosis: bool


def publish(capture: Capture, output: Path | None, private: Private) -> Published:
    """Write both files. Each member of the zip is made anew from the public capture."""
    check_writable(bundle_path("public", output))
    # A site's own signatures may name the site, and the reader will not have them.
    signatures = load_folders([BUILT_IN])
    redaction = redact(capture, private)
    public = redaction.capture
    check_nothing_is_left(capture, redaction)
    whole = outcome(*verdict_and_findings(capture, signatures))
    diagnosis = diagnose_capture(public, signatures)
    shown = outcome(diagnosis.verdict, diagnosis.findings)
    # Variables can settle a tie or show a NaN, so the copy must match only what is left of them.
    has_lost_source = private.source and has_source(capture)
    if has_lost_source and shown != whole:
        check_same_findings(
            outcome(*verdict_and_findings(without_source(capture), signatures)), shown
        )
    else:
        check_same_findings(whole, shown)
    text = markdown_report(public, diagnosis, public=True).encode()

    # The original's name may hold its hosts.
    path = _free_pair(bundle_path(f"{public.job.id[:40]}-public", output))
    bundle = write_bundle(public, renderings(public, diagnosis), path, public=True)
    try:
        report = write_new(bundle.with_suffix(".md"), lambda file: file.write(text))
    except BaseException:
        bundle.unlink()
        raise
    return Published(bundle, report, redaction, has_lost_source, shown == whole)


def _free_pair(path: Path) -> Path:
    """Find a name that is free both as it is and with the ending .md."""
    path = path.with_suffix(".zip") if path.suffix == ".md" else path
    return next(
        name
        for name in names_for(path)
        if not os.path.lexists(name) and not os.path.lexists(name.with_suffix(".md"))
    )
