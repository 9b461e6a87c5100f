"""Recognises a numeric column compared with a constant, which a scan can test without building rows."""

from __future__ import annotations

import bisect
import math
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from sciduck_nb.plan.frame import Frame
from sciduck_nb.plan.view import plain_column
from sciduck_nb.scan.selection import Comparison, Positions, distinct
from sciduck_nb.sql import tree
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables import Field, PositionArray, fold_case
from sciduck_nb.tables.arrow import is_number, numpy_dtype

_OPERATORS = {
    "COMPARE_EQUAL": ("=", "="),
    "COMPARE_NOTEQUAL": ("<>", "<>"),
    "COMPARE_LESSTHAN": ("<", ">"),
    "COMPARE_LESSTHANOREQUALTO": ("<=", ">="),
    "COMPARE_GREATERTHAN": (">", "<"),
    "COMPARE_GREATERTHANOREQUALTO": (">=", "<="),
}
SQL_TYPES = {
    "f4": "FLOAT", "f8": "DOUBLE", "i1": "TINYINT", "i2": "SMALLINT", "i4": "INTEGER", "i8": "BIGINT",
    "u1": "UTINYINT", "u2": "USMALLINT", "u4": "UINTEGER", "u8": "UBIGINT", "b1": "BOOLEAN",
}  # fmt: skip


def is_constant(lowered: Node) -> bool:
    return not any(part["class"] == "COLUMN_REF" for part in tree.parts(lowered))


def against_constants(lowered: Node) -> list[tuple[Node, str, Node]]:
    """A condition as (expression, operator, constant) tests that all must hold, or none if it has another form."""
    if lowered["class"] == "BETWEEN":
        tests = [(lowered["input"], ">=", lowered["lower"]), (lowered["input"], "<=", lowered["upper"])]
    elif lowered["type"] in _OPERATORS:
        forward, backward = _OPERATORS[lowered["type"]]
        left, right = lowered["left"], lowered["right"]
        tests = [(left, forward, right) if is_constant(right) else (right, backward, left)]
    else:
        return []
    return tests if all(is_constant(constant) for _, _, constant in tests) else []


def stored_plainly(frame: Frame, lowered: Node) -> Field | None:
    """The field, if the expression is a column whose array holds exactly the numbers that SQL sees."""
    name = plain_column(lowered)
    field = frame.table.by_name[fold_case(name)] if name is not None else None
    if field is None or field.codec or field.cast or not (is_number(field.type) or field.type == pa.bool_()):
        return None
    return field if field.array.dtype == numpy_dtype(field.type) else None


def comparisons_in(frame: Frame, lowered: Node) -> list[Comparison]:
    """Comparisons that together equal the condition, or none."""
    operand = lowered["children"][0] if lowered["type"] in ("OPERATOR_NOT", "OPERATOR_IS_NOT_NULL") else lowered
    if field := stored_plainly(frame, operand):
        kind = field.array.dtype.kind
        if lowered["type"] == "OPERATOR_IS_NOT_NULL":
            return [Comparison(field.name, ">=", -math.inf)] if kind == "f" else []
        return [Comparison(field.name, "<>" if operand is lowered else "=", False)] if kind == "b" else []
    tests = against_constants(lowered)
    field = stored_plainly(frame, tests[0][0]) if tests else None
    if field is None or field.array.dtype.kind == "b":
        return []
    values = _common_values(frame, field, [constant for _, _, constant in tests])
    return [Comparison(field.name, test[1], value) for test, value in zip(tests, values, strict=False)]


def _common_values(frame: Frame, field: Field, constants: list[Node]) -> list[Any]:
    """The constants as NumPy compares them the way DuckDB would, or nothing if that is not certain."""
    dtype = field.array.dtype
    if None not in (simple := [_short_literal(constant, dtype) for constant in constants]):
        return simple
    frame.context.run_once(tree.call("list_value", *constants))
    together = tree.call("list_value", tree.expression(f"NULL::{SQL_TYPES[dtype.str[1:]]}"), *constants)
    rows = frame.context.attempt(frame.context.prober.rows, tree.query("SELECT x[2:], typeof(x[1])", x=together))
    values, type = rows[0] if rows else ([math.nan], "")
    if not all(isinstance(value, int | float | Decimal) and math.isfinite(value) for value in values):
        return []
    if type == "DOUBLE" or (type == "FLOAT" and dtype == np.float32):
        return [np.float64(value) if type == "DOUBLE" else np.float32(value) for value in values]
    if dtype.kind in "iu" and type != "FLOAT":
        if all(value == int(value) for value in values):
            return [int(value) for value in values]
        if dtype.itemsize <= 4 and all(len(Decimal(value).as_tuple().digits) <= 15 for value in values):
            return [np.float64(value) for value in values]
    return []


def _short_literal(constant: Node, dtype: np.dtype) -> Any:
    """A number with so few digits that it converts exactly as DuckDB would, which saves asking."""
    literal = constant.get("literal", {})
    digits = literal.get("text", "").lstrip("-").replace(".", "", 1)
    if literal.get("kind") not in ("INTEGER", "NUMERIC") or not digits.isdigit() or len(digits) > 7:
        return None
    if dtype.kind == "f":
        return dtype.type(literal["text"])
    return int(literal["text"]) if literal["kind"] == "INTEGER" else None


def positions_passing(comparison: Comparison, size: int) -> Positions | None:
    """For a column that is the position itself, however long."""
    everything = range(size)
    low, high = bisect.bisect_left(everything, comparison.value), bisect.bisect_right(everything, comparison.value)
    spans = {"=": (low, high), "<": (0, low), "<=": (0, high), ">": (high, size), ">=": (low, size)}
    return range(*spans[comparison.operator]) if comparison.operator in spans else None


def positions_listed(frame: Frame, lowered: Node) -> tuple[str, Positions] | None:
    """For `position IN (...)` with whole numbers or a subquery: the dimension and the positions."""
    is_subquery = lowered.get("subquery_type") == "ANY" and lowered["comparison_type"] == "COMPARE_EQUAL"
    if not is_subquery and lowered["type"] != "COMPARE_IN":
        return None
    field = stored_plainly(frame, lowered["child"] if is_subquery else lowered["children"][0])
    if field is None or not isinstance(field.array, PositionArray):
        return None
    if is_subquery:
        frame.context.run_once(lowered)
        rows = frame.context.attempt(frame.context.prober.arrow, lowered["subquery"]["node"])
        if rows is None or not pa.types.is_integer(rows.column(0).type):
            return None
        numbers = rows.column(0).drop_null().to_numpy()
    elif None in (written := [tree.integer_of(item) for item in lowered["children"][1:]]):
        return None
    else:
        numbers = np.array(written)
    return field.dims[0], distinct(numbers[(numbers >= 0) & (numbers < field.array.shape[0])].astype(np.int64))
