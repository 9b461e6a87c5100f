"""Where a source has both `T` and `t`, SQL would answer `t` with the values of `T`."""

from __future__ import annotations

from sciduck_nb.errors import SqlError
from sciduck_nb.quoting import quote
from sciduck_nb.sql import tree
from sciduck_nb.sql.scope import Scope
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables import fold_case


def expression(node: Node, scope: Scope) -> None:
    if (found := scope.find(node)) is None:
        return
    (relation, origin), written = found, node["column_names"][-1]
    meant = origin.column.name if origin.column else written
    if meant == written or fold_case(meant) != fold_case(written) or _sorts_by_alias(node, scope):
        return
    # The later twin is renamed with a number, or in a Zarr group with its path.
    for twin in (other.column.name for other in relation.outputs.values() if other.column):
        if twin in (f"{written}_1", f"{written}_2") or twin.endswith(f"/{written}"):
            raise SqlError(
                f"SQL ignores case, so {written} would give the values of {meant}. "
                f"Write {quote(twin)} for the source's {written}, or {quote(meant)} for the other."
            )


def _sorts_by_alias(node: Node, scope: Scope) -> bool:
    order = tree.modifier(scope.node, "ORDER")
    is_key = order is not None and any(key["expression"] is node for key in order["orders"])
    return is_key and any([item.get("alias")] == node["column_names"] for item in scope.node["select_list"])
