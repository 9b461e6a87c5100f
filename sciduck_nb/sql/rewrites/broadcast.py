"""Refuses a total that broadcasting would multiply, so that adding one column never changes another."""

from __future__ import annotations

from sciduck_nb.errors import SqlError, listed
from sciduck_nb.sql import tree
from sciduck_nb.sql.scope import Origin, Relation, Scope, join_nodes
from sciduck_nb.sql.tree import Binding, Node
from sciduck_nb.tables import Field, Grid, fold_case

_TOTALS = {"sum", "count", "fsum", "sumkahan", "kahan_sum", "count_if", "countif"}
_REPEATS = "sciduck_repeats"


def select(scope: Scope) -> None:
    node = scope.node
    for part in tree.parts([node["select_list"], [node["having"]], node["modifiers"]]):
        if part["class"] == "FUNCTION" and part["function_name"] in _TOTALS and not part.get("distinct"):
            _check(part, scope)
    _note_repeats(scope)


def _fields(holder: object, scope: Scope) -> list[tuple[Relation, Grid, Field]]:
    found = filter(None, map(scope.find, tree.parts(holder)))
    return [
        (relation, origin.table, origin.column)
        for relation, origin in found
        if isinstance(origin.table, Grid) and isinstance(origin.column, Field) and origin.relation == "same"
    ]


def _check(total: Node, scope: Scope) -> None:
    used = _fields(total["arguments"], scope)
    columns = [part for part in tree.parts(total["arguments"]) if part["class"] == "COLUMN_REF"]
    variables = [field for _, _, field in used if field.role == "variable"]
    if not variables or len(used) != len(columns) or len({id(relation) for relation, _, _ in used}) > 1:
        return
    relation, grid, _ = used[0]
    origins = [found[1] for found in map(scope.find, columns) if found]
    extra = set.intersection(*(_repeats(relation, origin, scope) for origin in origins))
    extra -= _pinned(total, relation, scope) if extra else set()
    if extra:
        names = listed(dict.fromkeys(field.name for field in variables))
        smaller = "_".join(dim for dim in grid.dims if any(dim in field.dims for field in variables)) or "scalar"
        source = relation.ref.label.partition(".")[0] if isinstance(relation.ref, Binding) else grid.label
        raise SqlError(
            f"{total['function_name']} would count {names} once for each {listed(sorted(extra))}, along which it is "
            f"broadcast. Group by or fix {listed(sorted(extra))}, use weighted_avg(value, weight) for a weighted mean, "
            f"or query the smaller table {source}.{smaller}."
        )


def _repeats(relation: Relation, origin: Origin, scope: Scope) -> set[str]:
    """The dimensions along which a relation's rows repeat one of its columns."""
    ref, grid, field = relation.ref, origin.table, origin.column
    if not isinstance(grid, Grid) or not isinstance(field, Field):
        return set()
    if isinstance(ref, Binding):
        return {dim for dim in grid.dims if grid.sizes[dim] > 1} - set(field.dims)
    node = ref["subquery"]["node"] if ref["type"] == "SUBQUERY" else {}
    for entry in scope.ctes if ref["type"] == "BASE_TABLE" else ():
        if fold_case(entry["key"]) == fold_case(ref["table_name"]):
            node = entry["value"]["query_node"]
    return {dim for name, *dims in node.get(_REPEATS, ()) if relation.outputs.get(name) is origin for dim in dims}


def _note_repeats(scope: Scope) -> None:
    """Leave on the SELECT what an outer total needs to know, unless it may drop the repeated rows."""
    node = scope.node
    owners = {id(origin): relation for relation in scope.relations for origin in relation.outputs.values()}
    broadcasts = any(
        isinstance(o.column, Field) and isinstance(o.table, Grid) and o.column.role == "variable"
        and len(o.column.dims) < len(o.table.dims)
        for relation in scope.relations
        for o in relation.outputs.values()
    )  # fmt: skip
    if not broadcasts or node["qualify"] or tree.modifier(node, "DISTINCT") or tree.modifier(node, "LIMIT"):
        return
    node[_REPEATS] = [
        [name, *(_repeats(owners[id(origin)], origin, scope) - _pinned({}, owners[id(origin)], scope))]
        for name, origin in ({} if scope.is_aggregating() else scope.outputs()).items()
        if id(origin) in owners
    ]


def _pinned(total: Node, relation: Relation, scope: Scope) -> set[str]:
    """The dimensions that have one value in each group."""
    sets = scope.node["group_sets"]
    plain = [key for number, key in enumerate(scope.group_keys()) if all(number in keys for keys in sets)]
    conditions = tree.conjuncts(scope.node["where_clause"]) + tree.conjuncts(total.get("filter"))
    for join in join_nodes(scope.node["from_table"]):
        conditions += tree.conjuncts(join.get("condition"))
        plain += [tree.column(name) for name in join.get("using_columns", ()) if fold_case(name) in relation.outputs]
    for condition in conditions:
        if condition["type"] == "COMPARE_EQUAL":
            sides = condition["left"], condition["right"]
            plain += [
                one
                for one, other in (sides, sides[::-1])
                if not any(near is relation for near, _, _ in _fields(other, scope))
            ]
        elif condition["type"] == "COMPARE_IN" and len(condition["children"]) == 2:
            plain.append(condition["children"][0])
    fields = _fields([key for key in plain if key["class"] == "COLUMN_REF"], scope)
    return {field.dims[0] for near, _, field in fields if near is relation and field.role == "dimension"}
