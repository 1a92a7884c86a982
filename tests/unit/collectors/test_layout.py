"""Each package of the collectors imports only those below it."""

import ast
from importlib.util import resolve_name

from support.tools import REPOSITORY

LAYERS = ["arch", "target", "source", "stacks", "recorder", "runtimes", "progress", "node"]


def test_no_package_imports_a_later_one():
    for depth, layer in enumerate(LAYERS):
        for path in (REPOSITORY / "collectors" / layer).rglob("*.py"):
            package = ".".join(path.parent.relative_to(REPOSITORY).parts)
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom) and node.level:
                    imported = resolve_name("." * node.level + (node.module or ""), package)
                    assert not set(imported.split(".")[1:2]) & set(LAYERS[depth + 1 :]), path
