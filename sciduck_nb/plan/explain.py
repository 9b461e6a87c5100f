"""Says in words how each source will be read."""

from __future__ import annotations

from sciduck_nb.errors import listed
from sciduck_nb.sql import tree
from sciduck_nb.sql.statement import Statement
from sciduck_nb.sql.tree import Binding, Node, Ref
from sciduck_nb.tables import Grid, Records, fold_case

_ON_WHOLE_ROWS = {
    "DISTINCT_MODIFIER", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "PIVOT", "SHOW_REF", "POSITIONAL_REFERENCE",
}  # fmt: skip


class Plan(str):
    """Text that shows as itself in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def explain(statement: Statement) -> list[str]:
    return [
        _describe(binding, _names_needed(query))
        for query in statement.queries
        for binding in tree.bindings(query)
        if isinstance(binding.table, Grid | Records)
    ]


def _names_needed(query: Node) -> set[str] | None:
    """DuckDB narrows an inner `*` to the columns named somewhere. None if a column can matter without being named."""
    names: set[str] = set()
    tables: list[Ref] = [*tree.bindings(query), *(part for part in tree.walk(query) if "column_name_alias" in part)]
    rows = [[fold_case(tree.alias_of(table))] for table in tables]
    for part in tree.walk(query):
        kind = str(part.get("type"))  # That of a sample's size is a dict.
        is_whole_row = kind in _ON_WHOLE_ROWS or part.get("ref_type") == "NATURAL" or part.get("columns")
        renames = any(map(part.get, ("column_name_alias", "aliases", "rename_list")))
        if is_whole_row or renames or list(map(fold_case, part.get("column_names", ()))) in rows:
            return None
        names.update(
            map(fold_case, [*part.get("column_names", ()), *part.get("using_columns", ()), part.get("schema") or ""])
        )
    return None if any(item["class"] == "STAR" for item in query["select_list"]) else names


def _describe(binding: Binding, needed: set[str] | None) -> str:
    scan = binding.scan
    used = [c.name for c in binding.columns if scan.columns_used is None or c.name in scan.columns_used]
    work = scan.work([name for name in used if needed is None or binding.column_aliases or fold_case(name) in needed])
    lines = [f"{binding.label}: reads {work.chunks_planned:,} of {work.chunks_total:,} chunks; {scan.verdict}"]
    if isinstance(scan.table, Grid) and scan.selection is not None:
        sizes = scan.table.sizes
        kept = [f"{dim} {len(along):,} of {sizes[dim]:,}" for dim, along in scan.selection.positions.items()]
        lines.append(f"positions: {listed(kept)}")
        if tests := [f"{test.column} {test.operator} {test.value}" for test in scan.selection.comparisons]:
            lines.append(f"tested on each chunk: {listed(tests)}")
    return "\n  ".join(filter(None, [*lines, scan.remark]))
