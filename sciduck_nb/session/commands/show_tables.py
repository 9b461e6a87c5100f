"""SHOW TABLES lists registered sources beside DuckDB's own tables."""

from sciduck_nb.quoting import quote_text
from sciduck_nb.session.commands import Request


def handle(request: Request) -> str | None:
    if len(request.tokens) != 2 or not request.starts_with("show", "tables"):
        return None
    catalog = request.catalog
    names = {*catalog.registered, *request.names.tables, *(row[0] for row in catalog.engine.rows("SHOW TABLES"))}
    return f"SELECT unnest([{', '.join(map(quote_text, sorted(names)))}]::VARCHAR[]) AS name"
