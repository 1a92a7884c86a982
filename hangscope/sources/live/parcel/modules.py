"""The zip files of Python modules that a parcel holds."""

import io
import marshal
import sysconfig
import zipfile
from collections.abc import Iterator, Mapping
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType

_UNCHECKED_PYC = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)
_OWN_PACKAGES = ("hangscope.collectors", "hangscope.model")


def bytecode_of(
    name: str, file: str, replaced: Mapping[str, str] | None = None
) -> tuple[str, bytes]:
    """Return a module's name in a zip file, and its bytecode, with some text replaced."""
    if replaced:
        source = Path(file).read_text("utf-8")
        for old, new in replaced.items():
            source = source.replace(old, new)
        code: CodeType | None = compile(source, file, "exec")
    else:
        code = SourceFileLoader(name, file).get_code(name)
    member = name.replace(".", "/") + ("/__init__.pyc" if file.endswith("/__init__.py") else ".pyc")
    return member, _UNCHECKED_PYC + marshal.dumps(code)


def sources_beside(files: Mapping[str, str]) -> Iterator[tuple[str, bytes]]:
    """Yield our own sources and data, and the sources that these modules could yet import.

    Those are the rest of their packages, and the standard library's modules outside packages."""
    imported = set(files.values())
    folders = {"": Path(sysconfig.get_path("stdlib"))}
    folders |= {n: Path(f).parent for n, f in files.items() if f.endswith("/__init__.py")}
    for package, folder in folders.items():
        is_ours = package.startswith(_OWN_PACKAGES)
        for path in folder.glob("*" if is_ours else "*.py") if package != "hangscope" else ():
            if path.is_file() and (is_ours or str(path) not in imported):
                yield "/".join([*package.split("."), path.name]).lstrip("/"), path.read_bytes()


def zipped(stored: Mapping[str, bytes], compressed: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        # A namespace package is found only by an entry for its folder.
        for folder in {name.partition("/")[0] for name in stored if "/" in name}:
            archive.mkdir(folder)
        for name, data in stored.items():
            archive.writestr(name, data)
        for name, data in compressed.items():
            archive.writestr(name, data, zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()
