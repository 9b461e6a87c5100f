"""Says in words how each source will be read."""

from __future__ import annotations

from sciduck_nb.errors import listed
from sciduck_nb.sql import tree
from sciduck_nb.sql.statement import Statement
from sciduck_nb.sql.tree import Binding
from sciduck_nb.tables import Grid, Records


class Plan(str):
    """Text that shows as itself in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def explain(statement: Statement) -> list[str]:
    scanned = [b for b in tree.bindings(statement.queries) if isinstance(b.table, Grid | Records)]
    return list(map(_describe, scanned))


def _describe(binding: Binding) -> str:
    scan = binding.scan
    used = [c.name for c in binding.columns if scan.columns_used is None or c.name in scan.columns_used]
    work = scan.work(used)
    lines = [f"{binding.label}: reads {work.chunks_planned:,} of {work.chunks_total:,} chunks; {scan.verdict}"]
    if isinstance(scan.table, Grid) and scan.selection is not None:
        sizes = scan.table.sizes
        kept = [f"{dim} {len(along):,} of {sizes[dim]:,}" for dim, along in scan.selection.positions.items()]
        lines.append(f"  positions: {listed(kept)}")
        if tests := [f"{test.column} {test.operator} {test.value}" for test in scan.selection.comparisons]:
            lines.append(f"  tested on each chunk: {listed(tests)}")
    return "\n".join(lines)
