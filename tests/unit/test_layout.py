"""The rules of docs/architecture.md that a program can check."""

import ast
import re
from collections import Counter
from functools import cache
from itertools import zip_longest

import networkx as nx

from support.tools import REPOSITORY

MAX_MODULES_A_FOLDER = 16
SOURCES = {
    ".".join([*prefix, *path.relative_to(REPOSITORY).with_suffix("").parts]): path
    for folder, prefix in (("hangscope", ()), ("collectors", ("hangscope",)))
    for path in (REPOSITORY / folder).rglob("*.py")
}


@cache
def imports():
    """Each pair of our modules of which the first imports the second."""
    return list(_imports())


def _imports():
    for name, path in SOURCES.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                base = name.split(".")[: -node.level] if node.level else []
                module = ".".join(filter(None, [*base, node.module]))
                for alias in node.names:
                    candidates = (f"{module}.{alias.name}", module, f"{module}.__init__")
                    if target := next((c for c in candidates if c in SOURCES), None):
                        yield name, target


def siblings(first, second):
    """The two entries of one folder through which a path leads to each module."""
    parts = first.split("."), second.split(".")
    depth = next(at for at, (a, b) in enumerate(zip_longest(*parts)) if a != b)
    return tuple(".".join(side[: depth + 1]) for side in parts)


def test_no_import_circles_between_modules_or_folders():
    # The package's own __init__ loads the API only when it is used.
    pairs = {siblings(a, b) for a, b in imports() if a != b and a != "hangscope.__init__"}
    assert list(nx.simple_cycles(nx.DiGraph(pairs))) == []


def test_collectors_import_only_the_model():
    used = {b for a, b in imports() if a.startswith("hangscope.collectors.")}
    assert {name.split(".")[1] for name in used} == {"collectors", "model"}


def test_the_graph_names_no_runtime():
    for path in (REPOSITORY / "hangscope/analysis/graph").glob("*.py"):
        assert not re.search(r"(?i)\b(mpi|torch|python|openmp|nccl|futex)", path.read_text()), path


def test_no_folder_is_crowded():
    counts = Counter(path.parent for path in SOURCES.values() if path.name != "__init__.py")
    assert [folder for folder, count in counts.items() if count > MAX_MODULES_A_FOLDER] == []


def importers_of(package):
    """The modules outside a package that import one of the modules inside it."""
    inside = f"{package}."
    return {
        a
        for a, b in imports()
        if b.startswith(inside) and b != f"{inside}__init__" and not a.startswith(inside)
    }


def test_only_what_stores_a_capture_sees_how_it_is_folded():
    users = {name.split(".")[1] for name in importers_of("hangscope.model.folding")}
    assert users <= {"bundle", "sharing"}


def test_the_readers_of_runtimes_are_reached_through_their_registry():
    for folder in (REPOSITORY / "collectors/runtimes").glob("*/__init__.py"):
        users = importers_of(f"hangscope.collectors.runtimes.{folder.parent.name}")
        assert [name for name in users if ".collectors.runtimes." not in name] == []
