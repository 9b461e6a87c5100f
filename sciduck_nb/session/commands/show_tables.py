"""SHOW TABLES lists registered sources beside DuckDB's own tables, and SHOW TABLES FROM lists a source's."""

from sciduck_nb.quoting import quote_text
from sciduck_nb.session.commands import Request
from sciduck_nb.sql.sources import Sources
from sciduck_nb.tables import Collection


def handle(request: Request) -> str | None:
    if not request.starts_with("show", "tables"):
        return None
    catalog, tokens = request.catalog, request.tokens
    if len(tokens) == 2:
        names = {*catalog.registered, *request.names.tables, *(row[0] for row in catalog.engine.rows("SHOW TABLES"))}
    elif len(tokens) == 4 and (opener := Sources(catalog, request.names).opener([tokens[3].value])):
        source = opener()
        names = set(source.tables) if isinstance(source, Collection) else {tokens[3].value}
    else:
        return None
    return f"SELECT unnest([{', '.join(map(quote_text, sorted(names)))}]::VARCHAR[]) AS name"
