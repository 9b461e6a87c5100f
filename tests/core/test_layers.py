"""Imports run one way."""

import ast
from pathlib import Path

import sciduck_nb

PACKAGE = Path(sciduck_nb.__file__).parent
LAYERS = [
    "errors", "quoting", "engine", "storage", "tables", "scan", "formats",
    "sql", "plan", "session", "display", "doors", "hail", "__init__",
]  # fmt: skip
#: A Result and an Error call up, when asked, to have themselves shown.
SHOWN_FROM_BELOW = {("session/result.py", "display"), ("errors.py", "display")}


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def imports():
    return [(path.relative_to(PACKAGE), name) for path in PACKAGE.rglob("*.py") for name in imported_modules(path)]


def test_no_layer_imports_one_above_it():
    ours = {(path, name.split(".")[1]) for path, name in imports() if name.startswith("sciduck_nb.")}
    upward = {
        (path.as_posix(), layer) for path, layer in ours if LAYERS.index(layer) > LAYERS.index(Path(path.parts[0]).stem)
    }
    assert upward == SHOWN_FROM_BELOW


def test_private_duckdb_modules_are_used_in_one_file():
    assert {path.name for path, name in imports() if name.startswith(("_duckdb", "duckdb._"))} == {"engine.py"}
