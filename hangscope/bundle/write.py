"""Writing a bundle."""

import os
import re
import zipfile
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import IO

import msgspec
from msgspec.structs import replace

from hangscope.bundle.files import write_new
from hangscope.bundle.format import CAPTURE, FORMAT, MANIFEST, NODES, Manifest
from hangscope.errors import HangscopeError
from hangscope.model.capture import Capture
from hangscope.model.verbose import Attempt
from hangscope.version import VERSION

Renderings = Mapping[str, Callable[[], str]]


def bundle_path(job_id: str, output: Path | None) -> Path:
    """`output` may be a folder."""
    if output and not output.is_dir():
        return output
    label = re.sub(r"[^\w.+-]+", "_", job_id, flags=re.ASCII).strip("_")[:60]
    return (output or Path()) / f"hangscope-{label}-{datetime.now():%Y%m%dT%H%M%S}.zip"


def write_somewhere(capture: Capture, renderings: Renderings, path: Path) -> Path | None:
    """Where `path` cannot be written, in the home or the temporary folder. None if nowhere."""
    folders = (os.path.expanduser("~"), os.getenv("TMPDIR"), "/tmp")
    for place in (path, *(Path(folder, path.name) for folder in folders if folder)):
        with Attempt(f"write {place}", HangscopeError):
            return write_bundle(capture, renderings, place)
    return None


def write_bundle(
    capture: Capture, renderings: Renderings, path: Path, public: bool = False
) -> Path:
    """A rendering that fails is left out, and named in the manifest."""

    def write(file: IO[bytes]) -> None:
        manifest = Manifest(FORMAT, f"hangscope {VERSION}", public)
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as bundle:
            bundle.writestr(CAPTURE, msgspec.json.encode(replace(capture, nodes=[])))
            with bundle.open(NODES, "w", force_zip64=True) as nodes:
                for node in capture.nodes:
                    nodes.write(msgspec.json.encode(node) + b"\n")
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
