"""Finds which expressions are model dates, asking DuckDB as seldom as it can."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from sciduck_nb.formats.calendars import dates
from sciduck_nb.sql import tree
from sciduck_nb.sql.calendar_formulas import Calendar, calendar_named
from sciduck_nb.sql.definitions import Definitions
from sciduck_nb.sql.render import Ctes, Prober
from sciduck_nb.sql.scope import Scope
from sciduck_nb.sql.tree import Binding, Node, Ref
from sciduck_nb.tables import fold_case

#: A key of our own in a rewritten expression, which DuckDB ignores: the calendar of the date that it gives.
GIVES = "sciduck_calendar"
_NEVER_DATES = {"CONSTANT", "PARAMETER", "STAR", "COMPARISON", "CONJUNCTION", "BETWEEN"}
#: The calendars that each connection has met. Until it meets one, no expression needs a probe.
_met: WeakKeyDictionary[Definitions, set[str]] = WeakKeyDictionary()
#: Each statement's tables whose types only DuckDB knows, until a rule needs them.
_unasked: WeakKeyDictionary[Prober, list[tuple[Ref, Ctes]]] = WeakKeyDictionary()


def note_calendars(definitions: Definitions, types: Iterable[Any]) -> None:
    if found := dates.calendars_within(list(types)):
        _met.setdefault(definitions, set()).update(found)


def note_table(ref: Ref, scope: Scope) -> None:
    """A stored table, a Parquet file or a frame may hold model dates that this connection has not met."""
    _unasked.setdefault(scope.prober, []).append((ref, scope.ctes))


def has_met_calendar(scope: Scope) -> bool:
    for ref, ctes in _unasked.pop(scope.prober, ()):
        note_calendars(scope.definitions, (scope.prober.columns(ref, ctes) or {}).values())
    return scope.definitions in _met


def calendar_in(node: Node, scope: Scope) -> Calendar | None:
    if GIVES not in node:
        if node["class"] in _NEVER_DATES or node.get("is_operator"):
            return None
        if not _may_hold_dates(node, scope):
            return None
    name = dates.calendar_of(type_in(node, scope))
    return calendar_named(name) if name else None


def calendars_within(nodes: Iterable[Node], scope: Scope) -> list[str]:
    """Of the dates at any depth in these expressions. A lambda's variable or COLUMNS(...) may hold any."""
    found: set[str] = set()
    for node in nodes:
        if _may_hold_dates(node, scope):
            type = None if any(part["class"] == "STAR" for part in tree.parts(node)) else type_in(node, scope)
            found.update(_met.get(scope.definitions, ()) if type is None else dates.calendars_within(type))
    return sorted(found)


def _may_hold_dates(node: Node, scope: Scope) -> bool:
    for part in tree.parts(node):
        if GIVES in part or (part["class"] == "SUBQUERY" and has_met_calendar(scope)):
            return True
        if part["class"] in ("COLUMN_REF", "STAR"):
            if known := scope.column(part):
                if dates.calendars_within(known.type):
                    return True
            elif has_met_calendar(scope) and any(map(_has_dates, _scopes(scope))):
                return True
    return False


def _has_dates(scope: Scope) -> bool:
    """Whether a column or an alias of this SELECT can hold a model date, however deep in a struct or list."""
    for relation in scope.relations:
        # Kept on the relation, so that it is probed once.
        found = vars(relation)
        if GIVES not in found:
            ref = relation.ref
            types = [column.type for column in ref.columns] if isinstance(ref, Binding) else []
            probed = {} if types else scope.prober.columns(ref, scope.ctes)
            found[GIVES] = probed is None or bool(dates.calendars_within([*types, *probed.values()]))
        if found[GIVES]:
            return True
    return any(GIVES in item or item["class"] == "SUBQUERY" for item in scope.node["select_list"])


def _scopes(scope: Scope | None) -> Iterator[Scope]:
    while scope is not None:
        yield scope
        scope = scope.parent


def type_in(node: Node, scope: Scope) -> Any:
    """An Arrow or DuckDB type, or None if it cannot be found."""
    if GIVES in node:
        return dates.date_type(node[GIVES])
    if (column := scope.column(node)) is not None:
        return column.type
    for around in _scopes(scope):
        if types := around.prober.types([node], _unconditional(around.node["from_table"]), around.ctes):
            return types[0]
    # It may use an alias of its SELECT, or mix grouping keys with aggregates.
    used = {fold_case(part["column_names"][0]) for part in tree.parts(node) if "column_names" in part}
    aliased = [item for item in scope.node["select_list"] if fold_case(item.get("alias", "")) in used]
    items = [item for item in aliased if not any(part is node for part in tree.parts(item))]
    if not (items or scope.node["group_expressions"]):
        return None
    probe = tree.select([*items, node], _unconditional(scope.node["from_table"]))
    found = scope.prober.bind({**probe, "aggregate_handling": "FORCE_AGGREGATES"}, scope.ctes)
    return found.types[-1] if found else None


def _unconditional(ref: Ref) -> Ref:
    """A join's condition cannot be bound until it has been rewritten, and changes no column's type."""
    if not isinstance(ref, dict) or ref["type"] != "JOIN":
        return ref
    joined = {**ref, "left": _unconditional(ref["left"]), "right": _unconditional(ref["right"])}
    return {**joined, "condition": tree.expression("true"), "ref_type": "REGULAR"} if ref.get("condition") else joined
