"""Statements that name a source where DuckDB takes only its own tables."""

from sciduck_nb.errors import SqlError
from sciduck_nb.session.commands import Request
from sciduck_nb.sql.sources import Sources

_WRITES = [
    ("insert", "into"), ("update",), ("delete", "from"), ("truncate",), ("merge", "into"), ("alter", "table"),
    ("drop", "table"),
]  # fmt: skip


def handle(request: Request) -> str | None:
    tokens = request.tokens
    if len(tokens) > 1 and request.starts_with("show") and _is_source(request, tokens[1].value):
        return f"DESCRIBE {request.text[tokens[1].start :]}"
    for words in _WRITES:
        if len(tokens) > len(words) and request.starts_with(*words):
            name = tokens[len(words)].value
            if request.catalog.engine.kind_of([name]) == "none" and _is_source(request, name):
                raise SqlError(f"{name} is a source, and sources are read-only. Copy it with CREATE TABLE ... AS.")
    return None


def _is_source(request: Request, name: str) -> bool:
    # SHOW TABLES, DROP TABLE IF EXISTS and the like hold a keyword here, which a variable may share.
    is_keyword = name.lower() in ("tables", "all", "databases", "schemas", "variables", "if")
    return not is_keyword and Sources(request.catalog, request.names).opener([name]) is not None
