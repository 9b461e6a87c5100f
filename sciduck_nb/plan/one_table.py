"""Rewrites a SELECT to read one table in place of the two sides of a join."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from sciduck_nb.plan.frame import Frame, Leaf
from sciduck_nb.plan.shorthand import orders_by_all, spelled_out_star
from sciduck_nb.plan.view import Opaque
from sciduck_nb.sql import tree
from sciduck_nb.sql.scope import join_nodes
from sciduck_nb.sql.tree import Binding, Node
from sciduck_nb.tables import fold_case

#: These name a field after the column that they are given.
_NAMING = {"struct_pack", "struct_insert", "struct_update", "union_value"}


def replace_join(
    frame: Frame,
    join: Node,
    table: Binding,
    outputs: Mapping[Leaf, Mapping[str, Node]],
    filters: list[Node],
    settled: Sequence[Node | None],
) -> bool:
    """`outputs` has each side's columns over `table`. Where a name could change its meaning, nothing is changed."""
    original, context = {**frame.node, "cte_map": {"map": []}}, frame.context
    unsettled = [part for part in tree.conjuncts(original["where_clause"]) if not any(part is s for s in settled)]
    node = tree.clone({**original, "where_clause": tree.all_of(unsettled)})
    place = [other is join for other in frame.joins].index(True)
    alias = f"sciduck_joined_{len(frame.leaves)}"
    items, renamed = _columns(join, outputs, alias)
    try:
        selected = [item for given in node["select_list"] for item in spelled_out_star(given, node, context)]
        aliases = {fold_case(item.get("alias", "")) for item in selected} - {""}
        if any(fold_case(tree.output_name(item)) in aliases for item in selected if not item.get("alias")):
            raise Opaque  # Given an alias too, it could take the other's place in ORDER BY.
        node["select_list"] = [tree.named(i, tree.output_name(i) or tree.expression_sql(i)) for i in selected]
        ref = list(join_nodes(node["from_table"]))[place]
        ref.clear()
        ref.update(tree.subquery(tree.select(items, table, tree.all_of(filters)), alias))
        for column in _references(node):
            first, *rest = names = column["column_names"]
            if not rest and any(fold_case(first) == side for side, _ in renamed) and not frame.is_column(column):
                raise Opaque  # A whole row.
            if own := renamed.get(tuple(map(fold_case, names[:2]))):
                column["column_names"] = [alias, own, *rest[1:]]
    except Opaque:
        return False
    before, after = (context.prober.bind(query, context.ctes) for query in (original, node))
    if not (before and after and before.names == after.names and str(before.types) == str(after.types)):
        return False
    frame.node.update(node, cte_map=frame.node["cte_map"])
    return True


def _columns(
    join: Node, outputs: Mapping[Leaf, Mapping[str, Node]], alias: str
) -> tuple[list[Node], dict[tuple[str, ...], str]]:
    """The items of the one table, and which of them each `side.column` means. A name that stood alone still does."""
    left, right = sorted(outputs, key=lambda leaf: leaf.number)
    using = set(map(fold_case, join.get("using_columns", ())))
    items: list[Node] = []
    renamed: dict[tuple[str, ...], str] = {}
    for leaf, across in ((left, right), (right, left)):
        for name, item in outputs[leaf].items():
            is_merged = leaf is left and (name in using or join["ref_type"] == "NATURAL")
            own = item["alias"] if is_merged or not across.has(name) else f"{alias}_{len(items)}"
            items.append(tree.named(item, own))
            renamed[fold_case(tree.alias_of(leaf.ref)), name] = own
    return items, renamed


def _references(node: Node) -> Iterator[Node]:
    for part in tree.parts([tree.children(node), [join.get("condition") for join in join_nodes(node["from_table"])]]):
        if part["class"] == "COLUMN_REF":
            yield part
        if part["class"] in ("STAR", "POSITIONAL_REFERENCE", "LAMBDA") and not orders_by_all(node, part):
            raise Opaque
        if part.get("function_name") in _NAMING and not all(given.get("name") for given in part["arguments"]):
            raise Opaque
