"""Run as a program, this imports what a collector may need, and prints what that has loaded.

Its arguments are `arrival`, `probe` or `capture`, and then libraries to load by name. It imports
little itself, since whatever it imports is taken to be needed.
"""

import marshal
import sys
from importlib import import_module

# What the interpreter and its library import only when they come to need it.
_LAZY = {
    "arrival": "encodings.utf_8 linecache importlib.machinery ctypes struct "
    + ("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"),
    "probe": "zlib runpy pkgutil ctypes.util hangscope.collectors.__main__",
    "capture": "unicodedata encodings.idna importlib.readers",
}
_ONLY_ON_THE_LOGIN_NODE = "cores"


def import_whole(package: str) -> None:
    """Import every module of a package, and what their functions import when they run."""
    import ast
    import pkgutil

    for found in pkgutil.iter_modules(import_module(package).__path__):
        name = f"{package}.{found.name}"
        if found.ispkg:
            if found.name != _ONLY_ON_THE_LOGIN_NODE:
                import_whole(name)
        elif file := _try_import(name):
            with open(file, encoding="utf-8") as source:
                indented = [line.strip() for line in source if line.startswith(" ")]
            for line in indented:
                if line.startswith(("import ", "from ")):
                    try:
                        statement = ast.parse(line).body[0]
                    except SyntaxError:
                        continue  # prose
                    if isinstance(statement, ast.Import):
                        _try_import(statement.names[0].name)
                    elif isinstance(statement, ast.ImportFrom) and not statement.level:
                        _try_import(statement.module or "")


def _try_import(name: str) -> str | None:
    """Return a module's file, or None for one that this interpreter or this CPU does not have."""
    try:
        return getattr(import_module(name), "__file__", None)
    except ImportError:
        return None


def main() -> None:
    _, purpose, *libraries = sys.argv
    for stage, names in _LAZY.items():
        for name in names.split():
            import_module(name)
        if stage == purpose:
            break
    if purpose == "capture":
        import_whole("hangscope.model")
        import_whole("hangscope.collectors")
    for library in libraries:
        import_module("ctypes").CDLL(library)
    specs = [getattr(module, "__spec__", None) for module in list(sys.modules.values())]
    files = {spec.name: spec.origin for spec in specs if spec and spec.has_location}
    with open("/proc/self/maps", "rb") as maps:
        sys.stdout.buffer.write(marshal.dumps((files, maps.read())))


if __name__ == "__main__":
    main()
