"""What site tooling may rely on. Every failure that a user can put right is a HangscopeError."""

import math
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from hangscope import attachment
from hangscope.analysis.diagnosis import Diagnosis, Finding
from hangscope.analysis.rules.signatures import load_signatures
from hangscope.attachment import Attachment
from hangscope.bundle.read import read_bundle
from hangscope.errors import HangscopeError
from hangscope.model.capture import Capture
from hangscope.sources.live.session import DEFAULT_DEADLINE, DEFAULT_WINDOW, Options
from hangscope.sources.live.targets import find_target

__all__ = [
    "Attachment",
    "Capture",
    "Diagnosis",
    "Finding",
    "HangscopeError",
    "attach",
    "diagnose",
    "load_bundle",
]

AnyPath = str | PathLike[str]


def attach(
    job: str | int | None = None,
    *,
    pid: int | None = None,
    hosts: str | None = None,
    selector: str | None = None,
    namespace: str | None = None,
    context: str | None = None,
    window: float = DEFAULT_WINDOW,
    deadline: float = DEFAULT_DEADLINE,
    output: AnyPath | None = None,
    signatures: Iterable[AnyPath] = (),
    source: bool = True,
) -> Attachment:
    """Capture a job, diagnose it and write its bundle, as `hangscope attach` does."""
    if not (0 <= window < math.inf and 0 < deadline < math.inf):
        raise HangscopeError(
            f"No capture fits a window of {window} s and a deadline of {deadline} s.",
            "Give a window of 0 or more seconds, and a deadline above 0.",
        )
    target = find_target(
        None if job is None else str(job), pid, hosts, namespace, context, selector
    )
    path = None if output is None else Path(output)
    options = Options(window, deadline, with_source=source)
    return attachment.attach_to(target, options, path, [*map(Path, signatures)])


def load_bundle(path: AnyPath) -> Capture:
    """Return the capture in a bundle, which may come from anyone."""
    return read_bundle(Path(path))


def diagnose(capture: Capture, *, signatures: Iterable[AnyPath] = ()) -> Diagnosis:
    """Return the diagnosis of a capture.

    `signatures` names folders to load beside the built-in, the site's and the user's."""
    return attachment.diagnose(capture, load_signatures(map(Path, signatures)))
