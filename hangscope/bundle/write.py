"""Writing a bundle."""

import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import IO

import msgspec
from msgspec.structs import replace

from hangscope.bundle.files import write_new
from hangscope.bundle.format import (
    CAPTURE,
    FOLDED_NODES,
    FORMAT,
    MANIFEST,
    NODES,
    PLAIN_FORMAT,
    Manifest,
)
from hangscope.errors import HangscopeError
from hangscope.model.capture import Capture, Node
from hangscope.model.folding.outlines import FoldedNodes
from hangscope.model.verbose import Attempt
from hangscope.version import VERSION

Renderings = Mapping[str, Callable[[], str]]


def bundle_path(job_id: str, output: Path | None) -> Path:
    """Return `output` if it names a file, and else a new bundle's name in that folder."""
    if output and not output.is_dir():
        return output
    label = re.sub(r"[^\w.+-]+", "_", job_id, flags=re.ASCII).strip("_")[:60]
    return (output or Path()) / f"hangscope-{label}-{datetime.now():%Y%m%dT%H%M%S}.zip"


def write_somewhere(capture: Capture, renderings: Renderings, path: Path) -> Path | None:
    """Write a bundle to `path`, or else to the home or a temporary folder.

    Return None if all fail."""
    folders = (os.path.expanduser("~"), os.getenv("TMPDIR"), "/tmp")
    for place in (path, *(Path(folder, path.name) for folder in folders if folder)):
        with Attempt(f"write {place}", HangscopeError):
            return write_bundle(capture, renderings, place)
    return None


def write_bundle(
    capture: Capture, renderings: Renderings, path: Path, public: bool = False
) -> Path:
    """Write a bundle and return its path. A rendering that fails is only named in the manifest."""
    is_folded = isinstance(capture.nodes, FoldedNodes)

    def write(file: IO[bytes]) -> None:
        manifest = Manifest(FORMAT if is_folded else PLAIN_FORMAT, f"hangscope {VERSION}", public)
        # The usual level takes three times as long, to save a fifth.
        level = 1 if is_folded else None
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=level) as bundle:
            bundle.writestr(CAPTURE, msgspec.json.encode(replace(capture, nodes=[])))
            with bundle.open(FOLDED_NODES if is_folded else NODES, "w", force_zip64=True) as nodes:
                for line in _lines_of(capture.nodes):
                    nodes.write(line + b"\n")
            for name, render in renderings.items():
                try:
                    text = render()
                except Exception as error:
                    manifest.failures.append(f"{name}: {type(error).__name__}")
                else:
                    bundle.writestr(name, text)
            manifest.members = bundle.namelist()
            bundle.writestr(MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))
            for member in bundle.infolist():
                member.external_attr = 0o100600 << 16

    return write_new(path, write)


def _lines_of(nodes: Sequence[Node]) -> Iterator[bytes]:
    if isinstance(nodes, FoldedNodes):
        return (outline.line() for outline in nodes.outlines)
    return map(msgspec.json.encode, nodes)
