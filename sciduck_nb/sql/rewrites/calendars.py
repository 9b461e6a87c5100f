"""Date functions, literals and casts for model calendars. Whatever is not rewritten here fails on the STRUCT."""

from __future__ import annotations

import datetime
import re
from typing import Any

from sciduck_nb.errors import SqlError
from sciduck_nb.formats.calendars import dates
from sciduck_nb.formats.calendars.literals import count_of_text
from sciduck_nb.sql import calendar_functions as functions
from sciduck_nb.sql import calendar_text, tree
from sciduck_nb.sql.calendar_formulas import Calendar, calendar_named
from sciduck_nb.sql.calendar_types import (
    GIVES,
    calendar_in,
    calendars_within,
    has_met_calendar,
    note_calendars,
    note_table,
    type_in,
)
from sciduck_nb.sql.context import Catalog
from sciduck_nb.sql.scope import Scope, join_nodes
from sciduck_nb.sql.tree import Node, Ref
from sciduck_nb.tables import Table, fold_case
from sciduck_nb.tables.deferred import DeferredField

_BY_PART = {"date_part", "datepart", "date_trunc", "datetrunc", "date_diff", "datediff"}
_SHIFTS = {"+": 1, "date_add": 1, "-": -1}
_MOVES_DATE = {*_SHIFTS, "last_day", "date_trunc", "datetrunc"}
_MEANINGLESS = {
    "dayofweek", "weekday", "isodow", "dayname", "week", "weekofyear", "yearweek", "isoyear", "epoch", "epoch_ms",
    "epoch_us", "epoch_ns", "julian", "age", "time_bucket", "date_sub", "datesub",
}  # fmt: skip
_TAKES_TEXT = {"||", "concat", "concat_ws", "format", "printf", "string_agg", "group_concat", "listagg"}
_MAKES_JSON = {
    "to_json", "json_quote", "json_object", "json_array", "row_to_json", "array_to_json", "json_group_array",
    "json_group_object",
}  # fmt: skip
#: These name a date. Any other function that gives one has counted days in the Gregorian calendar.
_NAMES_DATE = {"make_date", "make_timestamp", "strptime", "try_strptime", "to_timestamp", "epoch_ms"}
_FUNCTIONS = {*functions.FIELDS, *_BY_PART, *_MEANINGLESS, "strftime"}
_TEXT_TYPES = {"varchar", "text", "string"}
_DATE_TYPES = {"date", "timestamp", "datetime", "timestamp_s", "timestamp_ms", "timestamp_us", "timestamp_ns"}
#: For `date OP literal`: which neighbour stands for a day that the calendar lacks.
_NEIGHBOUR = {
    "COMPARE_LESSTHAN": "after",
    "COMPARE_GREATERTHANOREQUALTO": "after",
    "COMPARE_GREATERTHAN": "before",
    "COMPARE_LESSTHANOREQUALTO": "before",
}
_MONTHS = "12 * year(x) + month(x)"
_OPPOSITE = {"before": "after", "after": "before", None: None}


def prepare(table: Table, catalog: Catalog) -> None:
    note_calendars(catalog.definitions, {c.type for c in table.columns if not isinstance(c, DeferredField)})


def table(ref: Ref, scope: Scope) -> None:
    if not (isinstance(ref, tree.Binding) and ref.table.columns):
        note_table(ref, scope)


def expression(node: Node, scope: Scope) -> None:
    kind = node["class"]
    if kind == "PARAMETER":
        _parameter(node, scope)
    elif kind == "FUNCTION":
        _function(node, scope)
    elif kind == "CAST":
        _cast(node, scope)
    elif kind == "COMPARISON":
        side = _NEIGHBOUR.get(node["type"])
        _align([node["left"], node["right"]], scope, [_OPPOSITE[side], side])
    elif kind == "BETWEEN":
        _align([node["input"], node["lower"], node["upper"]], scope, [None, "after", "before"])
    elif node["type"] in ("COMPARE_IN", "COMPARE_NOT_IN", "OPERATOR_COALESCE"):
        _align(node["children"], scope)
    elif kind == "CASE":
        _align([*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]], scope)
    elif kind == "WINDOW":
        _window(node, scope)
    elif node.get("subquery_type") == "ANY" and has_met_calendar(scope):
        _align([node["child"], tree.scalar(node["subquery"]["node"])], scope)
        if node["child"].get("function_name") == "row" and (own := calendars_within([node["child"]], scope)):
            found = scope.prober.bind(node["subquery"]["node"], scope.ctes)
            _check_one_calendar("IN", sorted({*own, *dates.calendars_within(found.types if found else "")}), len(own))


def select(scope: Scope) -> None:
    source = scope.node["from_table"]
    if isinstance(source, dict) and source.get("show_type") == "SUMMARY" and source.get("query"):
        found = scope.prober.bind(source["query"], scope.ctes)
        if calendars := dates.calendars_within(found.types if found else ""):
            scope.node["from_table"] = calendar_text.summary(source, calendars)
    # DuckDB would join two calendars with USING and find no match.
    for join in join_nodes(source):
        natural, using = join["ref_type"] == "NATURAL", join.get("using_columns", ())
        if (natural or using) and has_met_calendar(scope):
            left, right = (scope.prober.columns(join[side], scope.ctes) or {} for side in ("left", "right"))
            for name in left if natural else map(fold_case, using):
                if name in left and name in right:
                    _check_alike(left[name], right[name])


def combination(node: Node, scope: Scope) -> None:
    """DuckDB would merge two calendars into a struct of both, in which no dates are equal."""
    if has_met_calendar(scope) and (found := scope.prober.bind({**node, "modifiers": []}, scope.ctes)):
        for name, type in zip(found.names, found.types, strict=True):
            if str(type).count("STRUCT") == 1:
                _check_one_calendar(name, dates.calendars_within(type))


def _check_one_calendar(name: str, calendars: list[str], most: int = 1) -> None:
    if len(calendars) > most:
        raise SqlError(
            f"{name} mixes the calendars {' and '.join(calendars)}. Cast it to VARCHAR, "
            f"or convert one side with model_date(value, '{calendars[0]}')."
        )


def _check_alike(first: Any, second: Any) -> None:
    calendars = [dates.calendar_of(first), dates.calendar_of(second)]
    if calendars[0] != calendars[1] and not {"NULL", '"NULL"'} & {str(first), str(second)}:
        sides = zip(calendars, (first, second), strict=True)
        one, other = (f"a {name} date" if name else f"a {type}" for name, type in sides)
        raise SqlError(
            f"Cannot compare {one} with {other}. Match them on year(), month() and day(), "
            f"or convert one side with model_date(value, '{calendars[0] or calendars[1]}')."
        )


def _replace(node: Node, template: str, gives: Calendar | None = None, **holes: Node) -> None:
    new = tree.expression(template, **holes)
    tree.overwrite(node, {**new, GIVES: gives.name} if gives else new)


def _constant(node: Node, calendar: Calendar, count: int) -> None:
    _replace(node, f"struct_pack({dates.tag(calendar.name)} := ({count})::BIGINT)", calendar)


def _parameter(node: Node, scope: Scope) -> None:
    value = node["identifier"].value
    if isinstance(value, list) and value and dates.is_cftime(value[0]):
        items = [tree.parameter(item) for item in value]
        for item in items:
            _parameter(item, scope)
        tree.overwrite(node, tree.call("list_value", *items))
    elif dates.is_cftime(value):
        count = dates.count_of(value)
        is_gregorian = value.calendar == "standard" and count >= dates.REFORM_DAY * dates.DAY
        if is_gregorian or value.calendar not in dates.CALENDARS:
            _replace(node, f"make_timestamp(({count})::BIGINT)")
        else:
            note_calendars(scope.definitions, [dates.date_type(value.calendar)])
            _constant(node, calendar_named(value.calendar), count)


def _text(node: Node) -> str | None:
    """The text of a string or date that is written out or bound, even one that is not a Gregorian date."""
    if node["class"] == "CAST" and _type_name(node) in _DATE_TYPES | _TEXT_TYPES:
        text = _text(node["child"])
        return re.split("[ T]", text.strip())[0] if text and _type_name(node) == "date" else text
    if node["class"] == "PARAMETER" and isinstance(node["identifier"].value, str | datetime.date):
        return str(node["identifier"].value)
    return node["literal"]["text"] if node.get("literal", {}).get("kind") == "STRING" else None


def _type_name(cast: Node) -> str:
    return fold_case(cast.get("type_expr", {}).get("type_name", ""))


def _is_constant(node: Node, scope: Scope) -> bool:
    varies = any(part["class"] in ("COLUMN_REF", "SUBQUERY") for part in tree.parts(node))
    return not varies and scope.definitions.is_row_wise(node)


def _evaluated(template: str, node: Node, scope: Scope) -> Any:
    return scope.prober.rows(tree.select([tree.expression(template, x=node)]))[0][0]


def _align(values: list[Node], scope: Scope, neighbours: list[str | None] | None = None) -> None:
    """Values that meet: if one is a model date, constants are read in its calendar and the rest must share it."""
    if any(value.get("literal", {}).get("kind") in ("INTEGER", "NUMERIC") for value in values):
        return
    if all(value.get("function_name") == "row" for value in values):
        for members in zip(*map(tree.arguments_of, values), strict=False):
            _align(list(members), scope)
        return
    found = (calendar_in(value, scope) for value in values if _text(value) is None)
    if (calendar := next(filter(None, found), None)) is None:
        return
    for value, neighbour in zip(values, neighbours or [None] * len(values), strict=True):
        text = _text(value)
        type = type_in(value, scope) if text is None else None
        if fold_case(str(type)) in _DATE_TYPES | _TEXT_TYPES and _is_constant(value, scope):
            _computed(value, calendar, neighbour, scope)
        elif text is not None:
            _constant(value, calendar, count_of_text(text, calendar.name, neighbour))
        elif type is not None and not _is_null(value):
            _check_alike(dates.date_type(calendar.name), type)


def _computed(node: Node, calendar: Calendar, neighbour: str | None, scope: Scope) -> None:
    """Turns a constant expression into a model date. Its arithmetic is done in the calendar."""
    name, arguments = fold_case(node.get("function_name", "")), tree.arguments_of(node)
    operands = [part for part in tree.children(node) if _is_gregorian(part, scope)]
    others = [argument for argument in arguments if argument not in operands]
    if (text := _text(node)) is not None:
        _constant(node, calendar, count_of_text(text, calendar.name, neighbour))
    elif operands and _type_name(node) in _DATE_TYPES:
        _computed(operands[0], calendar, None, scope)
        template = functions.truncated(calendar, "day") if _type_name(node) == "date" else "x"
        _replace(node, template, calendar, x=operands[0])
    elif len(operands) == 1 and name in _MOVES_DATE and not _counts_days(others, scope):
        _computed(operands[0], calendar, None, scope)
        for days in others:
            if name in _SHIFTS and str(type_in(days, scope)).endswith(("INT", "INTEGER")):
                _replace(days, "to_days(x::INTEGER)", x=tree.clone(days))
        _function(node, scope)
    elif _counts_days([node], scope):
        raise SqlError(
            f"{tree.expression_sql(node)} would be worked out in the Gregorian calendar. "
            f"Write the date out, or start from model_date('YYYY-MM-DD', '{calendar.name}')."
        )
    else:
        # DuckDB's make_date would refuse 30 February.
        fields = dict(zip("ymd", arguments, strict=False)) if name == "make_date" else {}
        written = tree.expression("y || '-' || m || '-' || d", **fields) if len(fields) == 3 else node
        if (text := _evaluated("x::VARCHAR", written, scope)) is not None:
            _constant(node, calendar, count_of_text(text, calendar.name, neighbour))
        else:
            _replace(node, calendar.date("NULL"), calendar)


def _is_gregorian(node: Node, scope: Scope) -> bool:
    return node["class"] != "CONSTANT" and fold_case(str(type_in(node, scope))) in _DATE_TYPES


def _counts_days(nodes: list[Node], scope: Scope) -> bool:
    harmless = {"", *_NAMES_DATE, *_TAKES_TEXT, "year", "month", "day", "strftime"}
    calls = [part for part in tree.parts(nodes) if fold_case(part.get("function_name", "")) not in harmless]
    return any(_is_gregorian(part, scope) for call in calls for part in (call, *tree.children(call)))


def _is_null(node: Node) -> bool:
    if node["class"] == "PARAMETER":
        return node["identifier"].value is None
    return node.get("literal", {}).get("kind", "").startswith("NULL")


def _cast(node: Node, scope: Scope) -> None:
    """A cast keeps the year, month and day, so it fails on 30 February."""
    target, date = _type_name(node), node["child"]
    items = [fold_case(item.get("type_name", "")) for item in node.get("type_expr", {}).get("children", ())]
    if target in _TEXT_TYPES | _DATE_TYPES | {"time"} and (calendar := calendar_in(date, scope)):
        clock = f"make_timestamp({functions.count(calendar)})"
        _replace(date, clock if target == "time" else functions.iso(calendar), x=tree.clone(date))
    elif target in (*_TEXT_TYPES, "json"):
        _spell_out(node, [date], scope, as_json=target == "json")
    elif target == "list" and _TEXT_TYPES.intersection(items) and (calendars := calendars_within([date], scope)):
        _replace(node, f"list_transform(x, lambda t: {calendar_text.readable(calendars, 't')})", x=tree.clone(node))


def _spell_out(node: Node, inputs: list[Node], scope: Scope, as_json: bool) -> None:
    if calendars := calendars_within(inputs, scope):
        _replace(node, calendar_text.readable(calendars, as_json=as_json), x=tree.clone(node))


def _function(node: Node, scope: Scope) -> None:
    name, arguments = fold_case(node["function_name"]), tree.arguments_of(node)
    if name in _FUNCTIONS and node.get("schema") not in (None, "", "main"):
        # The method form: time.month()
        arguments = [tree.column(*filter(None, (node.get("catalog"), node["schema"]))), *arguments]
    if name == "model_date":
        _convert(node, arguments, scope)
    elif name in _SHIFTS and len(arguments) == 2:
        _arithmetic(node, _SHIFTS[name], arguments, scope)
    elif name in ("least", "greatest", "ifnull", "nullif"):
        _align(arguments, scope)
    elif name in _MAKES_JSON or name == "array_to_string":
        _spell_out(node, arguments, scope, as_json=name in _MAKES_JSON)
    elif name in ("contains", "list_contains") and len(arguments) == 2:
        _membership(arguments[0], arguments[1], scope)
    elif name in _TAKES_TEXT:
        for argument in arguments:
            if calendar := calendar_in(argument, scope):
                _replace(argument, functions.iso(calendar), x=tree.clone(argument))
    elif name in _FUNCTIONS and (calendar := next(filter(None, (calendar_in(a, scope) for a in arguments)), None)):
        _date_function(node, name, arguments, calendar, scope)


def _date_function(node: Node, name: str, arguments: list[Node], calendar: Calendar, scope: Scope) -> None:
    if name in functions.FIELDS and len(arguments) == 1:
        _replace(node, functions.field(calendar, name), calendar if name == "last_day" else None, x=arguments[0])
        return
    if name == "strftime" and _text(arguments[0]) is None:
        arguments = arguments[::-1]
    word = _text(arguments[0])
    if name in _MEANINGLESS:
        raise SqlError(
            f"{name} has no meaning for a {calendar.name} date. "
            "Use year, month, day, dayofyear, date_part, date_trunc, date_diff or strftime."
        )
    if word is None or len(arguments) != (3 if name.endswith("diff") else 2):
        raise SqlError(f"For a {calendar.name} date, {name} takes its part or format as one constant string.")
    if name.endswith("diff"):
        _align(arguments[1:], scope)
        _replace(node, functions.boundaries_between(calendar, word), x=arguments[1], y=arguments[2])
    elif name.endswith("trunc"):
        _replace(node, functions.truncated(calendar, word), calendar, x=arguments[1])
    else:
        _replace(node, (functions.formatted if name == "strftime" else functions.part)(calendar, word), x=arguments[1])


def _is_interval(node: Node) -> bool:
    if node["class"] == "PARAMETER":
        return isinstance(node["identifier"].value, datetime.timedelta)
    return node.get("function_name", "").startswith("to_") or _type_name(node) == "interval"


def _arithmetic(node: Node, sign: int, arguments: list[Node], scope: Scope) -> None:
    left, right = (calendar_in(argument, scope) for argument in arguments)
    if (calendar := left or right) is None:
        return
    date, other = arguments if left else arguments[::-1]
    if _is_interval(other) or str(type_in(other, scope)) in ("INTERVAL", "duration[us]"):
        if left or sign > 0:
            months = _evaluated(_MONTHS, other, scope) if _is_constant(other, scope) else None
            _replace(node, functions.shifted(calendar, sign, months), calendar, x=date, y=other)
    elif sign < 0 and tree.integer_of(other) is None:
        _align(arguments, scope)
        _replace(node, functions.difference(calendar), x=arguments[0], y=arguments[1])
    else:
        raise SqlError(f"Only an INTERVAL can be added to or taken from a {calendar.name} date: INTERVAL 1 DAY.")


def _window(node: Node, scope: Scope) -> None:
    """A RANGE of days or hours is the same on the counts taken as timestamps."""
    ends = [end for end in (node.get("start_expr"), node.get("end_expr")) if end]
    if ends and len(node["orders"]) == 1 and all(_is_interval(end) and _is_constant(end, scope) for end in ends):
        key = node["orders"][0]["expression"]
        if calendar := calendar_in(key, scope):
            if any(_evaluated(_MONTHS, end, scope) for end in ends):
                raise SqlError(f"Give a RANGE of {calendar.name} dates in days, not in months or years.")
            _replace(key, f"make_timestamp({functions.count(calendar)})", x=tree.clone(key))


def _membership(items: Node, value: Node, scope: Scope) -> None:
    listed = items["identifier"].value if items["class"] == "PARAMETER" else None
    if isinstance(listed, list) and listed and _text(tree.parameter(listed[0])) and calendar_in(value, scope):
        tree.overwrite(items, tree.call("list_value", *map(tree.parameter, listed)))
    if items.get("function_name") == "list_value":
        _align([value, *tree.arguments_of(items)], scope)


def _convert(node: Node, arguments: list[Node], scope: Scope) -> None:
    name = dates.canonical(_text(arguments[1]) or "") if len(arguments) == 2 else ""
    if name not in dates.CALENDARS:
        raise SqlError(f"Call model_date(value, calendar), with one of these as text: {', '.join(dates.CALENDARS)}.")
    calendar, value = calendar_named(name), arguments[0]
    note_calendars(scope.definitions, [dates.date_type(name)])
    if (text := _text(value)) is not None:
        _constant(node, calendar, count_of_text(text, name))
        return
    source = calendar_in(value, scope)
    written = tree.expression(functions.iso(source) if source else "x::VARCHAR", x=value)
    _replace(node, calendar.date(calendar.parsed("x")), calendar, x=written)
