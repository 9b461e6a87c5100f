"""A source, or a view of one, becomes a subquery, which has no schema: `a.obs.n` has to read `obs.n`."""

from __future__ import annotations

from sciduck_nb.sql import tree
from sciduck_nb.sql.scope import leaf_slots
from sciduck_nb.sql.sources import Sources
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables import fold_case


def path_of(ref: Node) -> list[str]:
    if "qualified_name" in ref:
        return ref["qualified_name"]["path"]
    return [part for part in (ref.get("catalog_name"), ref.get("schema_name"), ref["table_name"]) if part]


def drop_schemas(node: Node, sources: Sources) -> None:
    refs = [holder[slot] for holder, slot in leaf_slots(node, "from_table")]
    aliases = [fold_case(tree.alias_of(ref)) for ref in refs]
    columns = [part["column_names"] for part in tree.walk(node) if len(part.get("column_names", ())) > 2]
    for ref in refs:
        path = path_of(ref) if ref["type"] == "BASE_TABLE" and not ref["alias"] else []
        if not path or not (len(path) > 1 or any(fold_case(path[0]) in map(fold_case, c[1:-1]) for c in columns)):
            continue
        source = sources.without_main(path)
        if sources.opener(source):
            spellings = [source, ["main", *source]]
        elif columns and (view := sources.view(path)):
            spellings = [[view.database, view.schema, view.name], [view.schema, view.name], [view.database, view.name]]
        else:
            continue
        ref["alias"] = path[-1] if aliases.count(fold_case(path[-1])) == 1 else ".".join(path)
        for names in columns:
            for spelling in spellings:
                if list(map(fold_case, names[:-1][: len(spelling)])) == list(map(fold_case, spelling)):
                    names[: len(spelling)] = [ref["alias"]]
