"""The small tables joined to a source, reduced to the keys they join on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sciduck_nb.plan.comparisons import stored_plainly
from sciduck_nb.plan.fold import aggregate_calls
from sciduck_nb.plan.frame import OTHER, Condition, Frame, Leaf
from sciduck_nb.plan.view import source_columns
from sciduck_nb.sql import tree
from sciduck_nb.sql.definitions import Definitions
from sciduck_nb.sql.render import within
from sciduck_nb.sql.tree import Binding, Node, Ref
from sciduck_nb.tables import Grid, Native, PositionArray, fold_case
from sciduck_nb.tables.grid import LONGEST_COORDINATE

MOST_ROWS = 2_000_000
ROW = "sciduck_match"
#: Equal for keys whose rows the rest of the query cannot tell apart.
LOOK = "sciduck_look"


def small_sides(frame: Frame) -> Iterator[tuple[Binding, list[Condition]]]:
    """Each small table joined to the source: its distinct keys, numbered, and the conditions that tie the two."""
    for other in frame.leaves:
        name = f"{OTHER}{other.number}"
        usable = [
            condition
            for condition in frame.conditions
            if condition.lowered and condition.required and condition.others == {name}
            if other.number not in condition.padded
        ]
        ties = [condition for condition in usable if source_columns(condition.lowered)]
        if isinstance(frame.table, Grid):
            ties = [condition for condition in ties if _dims(frame, condition)]
        filters = [condition for condition in usable if not source_columns(condition.lowered)]
        if ties and (keys := _keys(frame, other, ties, filters)) is not None:
            yield keys, ties


def optional_sides(frame: Frame) -> Iterator[tuple[Binding, list[Condition]]]:
    """The same for each table that a LEFT JOIN adds to an aggregated source. It rules out nothing, but can fold."""
    if not frame.is_preserved or not aggregate_calls(frame):
        return
    for other in frame.leaves:
        join, name = other.holder, f"{OTHER}{other.number}"
        if other.slot != "right" or (join["join_type"], join["ref_type"]) != ("LEFT", "REGULAR") or join.get("sample"):
            continue
        own = [c for c in frame.conditions if c.lowered and c.others == {name} and other.number not in c.padded]
        ties = [condition for condition in own if frame.label_dims(condition.lowered)]
        filters = [condition for condition in own if not source_columns(condition.lowered)]
        if ties and frame.leaf.number < other.number and (keys := _keys(frame, other, ties, filters)) is not None:
            yield keys, ties


def _keys(frame: Frame, other: Leaf, ties: list[Condition], filters: list[Condition]) -> Binding | None:
    name, context = f"{OTHER}{other.number}", frame.context
    used, readable = _columns_of(name, [condition.lowered for condition in ties]), None
    if other.view and isinstance(other.view.binding.table, Grid) and isinstance(other.ref, Binding):
        # Another grid is probed by its coordinates only, or its chunks would be read twice.
        grid, selection = other.view.binding.table, other.ref.scan.selection
        readable = {key for key, field in grid.by_name.items() if field.is_label}
        most = LONGEST_COORDINATE if len(grid.dims) == 1 else MOST_ROWS
        if selection is None or selection.count > most or not used <= readable or other.ref.column_aliases:
            return None
        ref: Any = tree.clone(other.ref)
        ref.scan.selection = replace(selection, comparisons=())
        filters = [condition for condition in filters if _columns_of(name, [condition.lowered]) <= readable]
        if selection.comparisons or selection.cells or selection.top:
            readable = set()
    elif (ref := _cheap_to_read(frame, other)) is None:
        return None
    columns = [tree.column(name, column) for column in sorted(used)]
    rows = tree.select(
        columns, tree.subquery(tree.star(ref), name), tree.all_of([c.lowered for c in filters if c.lowered])
    )
    seen = _seen_columns(frame, other, ties, filters)
    if seen is None or (readable is not None and not (readable and seen <= readable)):
        distinct = f"SELECT *, row_number() OVER () AS {LOOK} FROM (SELECT DISTINCT * FROM source)"
    else:
        values = tree.call("row", tree.expression("0"), *(tree.column(name, column) for column in sorted(seen)))
        rows["select_list"] = [*columns, tree.named(tree.expression("dense_rank() OVER (ORDER BY x)", x=values), LOOK)]
        look = f"CAST(sum(hash({LOOK})) % {2**62} AS BIGINT)"
        distinct = f"SELECT * EXCLUDE ({LOOK}), {look} AS {LOOK} FROM source GROUP BY ALL"
    keys = f"SELECT row_number() OVER () AS {ROW}, * FROM ({distinct})"
    kept = context.attempt(context.prober.keep, tree.query(keys, source=tree.subquery(rows, name)))
    return kept and kept.ref(name)


def _seen_columns(frame: Frame, other: Leaf, ties: list[Condition], filters: list[Condition]) -> set[str] | None:
    """The other table's columns that an aggregate query uses apart from these conditions, if that can be told."""
    node = frame.node
    # Across an outer join, it matters which keys find a match, even among keys that look alike.
    if not isinstance(frame.table, Grid) or not aggregate_calls(frame) or not frame.is_preserved:
        return None
    groups = by_dims(frame, ties)
    if (
        len(groups) > 1
        or len(groups[0][0]) > 1
        or any(join["ref_type"] not in ("REGULAR", "CROSS") for join in frame.joins)
    ):
        return None
    if any(leaf.view is None and leaf.types is None for leaf in frame.leaves):
        return None
    settled = {id(c.original) for c in frame.conditions if c.applied or c in ties or c in filters}
    conditions = [c.original for c in frame.conditions if c.original is not None and id(c.original) not in settled]
    clauses = [value for key, value in node.items() if key not in ("cte_map", "from_table", "where_clause")]
    names: set[str] = set()
    for part in tree.walk([clauses, conditions]):
        reference = list(map(fold_case, part.get("column_names", ())))
        if reference == [fold_case(tree.alias_of(other.ref))] and not other.has(reference[0]):
            return None
        names.update(reference, (fold_case(part.get(key) or "") for key in ("schema", "catalog")))
    # A USING column is settled only if it ties these two tables and no third.
    tied = _columns_of(f"{OTHER}{other.number}", [c.lowered for c in ties if c.original is None])
    for name in (fold_case(name) for join in frame.joins for name in join.get("using_columns", ())):
        if name not in tied or sum(leaf.has(name) for leaf in frame.leaves) > 2:
            names.add(name)
    return set(filter(other.has, names))


def _columns_of(name: str, lowered: list[Any]) -> set[str]:
    references = (part["column_names"] for part in tree.parts(lowered) if "column_names" in part)
    return {fold_case(names[1]) for names in references if names[0] == name}


def _cheap_to_read(frame: Frame, other: Leaf) -> Ref | None:
    """The other table if it is small. One that takes work to compute is computed once, and stays in its place."""
    ref, context = other.ref, frame.context
    if isinstance(ref, Binding):
        return ref if ref.table.row_count <= MOST_ROWS and is_repeatable(other) else None
    whole = within(tree.star(ref), context.ctes)
    if other.types is None or other.probed.get("large") or not is_repeatable(other) or _is_large(whole):
        return None
    limited = f"FROM source LIMIT {MOST_ROWS + 1}"
    if ref["type"] == "BASE_TABLE" and not tree.bindings(whole):
        rows = context.attempt(context.prober.rows, tree.query(f"SELECT count(*) FROM ({limited})", source=ref))
        return ref if rows and rows[0][0] <= MOST_ROWS else None
    alias = other.alias
    is_named_query = ref["type"] == "SUBQUERY" and ref["alias"]
    if not (is_named_query or can_stand_in(frame, other, tree.subquery(tree.star(ref), alias))):
        return None
    kept = context.attempt(context.prober.keep, tree.query(limited, source=ref))
    if kept is None or kept.row_count > MOST_ROWS:
        other.probed["large"] = True
        return None
    other.holder[other.slot], other.view = kept.ref(alias), None
    return other.ref


def can_stand_in(frame: Frame, other: Leaf, subquery: Node) -> bool:
    """False if the query needs more of the other table than its columns, such as its `rowid`, `filename` or schema."""
    ref, other.holder[other.slot] = other.ref, subquery
    binds = frame.context.prober.bind({**frame.node, "cte_map": {"map": []}}, frame.context.ctes)
    other.holder[other.slot] = ref
    return binds is not None


def is_repeatable(leaf: Leaf) -> bool:
    """Whether reading a table ahead of the query gives the rows that the query would see, and has no other effect."""
    ref, definitions = leaf.ref, leaf.context.definitions
    if isinstance(ref, Binding):
        return not ref.sample and not ref.table.runs_once
    whole = within(tree.star(ref), leaf.context.ctes)
    if definitions.is_volatile(whole) or any(binding.table.runs_once for binding in tree.bindings(whole)):
        return False
    return ref["type"] != "BASE_TABLE" or not _is_volatile_view(definitions, ref)


def _is_volatile_view(definitions: Definitions, ref: Node) -> bool:
    path = [part for part in (ref.get("catalog_name"), ref.get("schema_name"), ref["table_name"]) if part]
    found = definitions.view(path) if definitions.engine.kind_of(path) == "view" else None
    return found is not None and any(map(definitions.is_volatile_sql, found[1]))


def _is_large(node: Node) -> bool:
    """Whether a query keeps all of a large source, or all the groups of one. Such a table rules out little."""
    narrows = any(
        part.get("type") == "LIMIT_MODIFIER" or part.get("having") or part.get("qualify") or part.get("where_clause")
        for part in tree.walk(node)
    )
    for binding in tree.bindings(node):
        selection = binding.scan.selection
        rows = selection.count if selection else binding.table.row_count
        filtered = narrows or (selection and selection.comparisons)
        if rows > MOST_ROWS and not filtered and not isinstance(binding.table, Native):
            return True
    return False


def long_position(frame: Frame, lowered: Any) -> tuple[str, Node] | None:
    """For `position = other`, along a dimension too long to list: the dimension, and the other side."""
    for ours, theirs in (("left", "right"), ("right", "left")) if lowered["type"] == "COMPARE_EQUAL" else ():
        field = stored_plainly(frame, lowered[ours])
        if field and isinstance(field.array, PositionArray) and not (field.is_label or source_columns(lowered[theirs])):
            return field.dims[0], lowered[theirs]
    return None


def _dims(frame: Frame, condition: Condition) -> list[str]:
    found = long_position(frame, condition.lowered)
    return [found[0]] if found else frame.label_dims(condition.lowered) or []


def by_dims(frame: Frame, ties: list[Condition]) -> list[tuple[tuple[str, ...], list[Condition]]]:
    groups: list[tuple[set[str], list[Condition]]] = []
    for condition in ties:
        dims, members = set(_dims(frame, condition)), [condition]
        for group in [group for group in groups if group[0] & dims]:
            groups.remove(group)
            dims, members = dims | group[0], members + group[1]
        groups.append((dims, members))
    return [(tuple(dim for dim in frame.table.dims if dim in dims), members) for dims, members in groups]
