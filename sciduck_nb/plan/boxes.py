"""Turns conditions into boxes: inclusive limits on a few values, such that every passing row lies in one of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sciduck_nb.plan.comparisons import is_constant
from sciduck_nb.plan.frame import Frame
from sciduck_nb.plan.nested import locate, value_type
from sciduck_nb.plan.view import source_columns
from sciduck_nb.sql import tree
from sciduck_nb.sql.tree import Node, Ref
from sciduck_nb.tables import Path, fold_case

MOST_BOXES = 2_000_000
LOW, HIGH = 0, 1
#: The ends that each comparison limits on its left side.
_LIMITS = {
    "COMPARE_EQUAL": (LOW, HIGH),
    "COMPARE_LESSTHAN": (HIGH,),
    "COMPARE_LESSTHANOREQUALTO": (HIGH,),
    "COMPARE_GREATERTHAN": (LOW,),
    "COMPARE_GREATERTHANOREQUALTO": (LOW,),
}
#: The types whose casts leave a position as it is, and the first position that they do not.
_EXACT_BELOW = {
    "SMALLINT": 2**15, "INTEGER": 2**31, "UINTEGER": 2**32, "DOUBLE": 2**53,
    "BIGINT": 2**63, "UBIGINT": 2**63, "HUGEINT": 2**63, "UHUGEINT": 2**63,
}  # fmt: skip
#: A subject, the ends that are limited, and the limit.
Test = tuple[Node, tuple[int, ...], Node]


class Boxes:
    """Each table of boxes has a low and a high column for each path. NULL is an open end, and None means no limits."""

    def __init__(self, frame: Frame, paths: Sequence[Path], length: int | None = None) -> None:
        """With a length, the values are positions below it."""
        self.frame, self.context, self.length = frame, frame.context, length
        self.paths = [tuple(map(fold_case, path)) for path in paths]
        ends = [(f"{'.'.join(path)} {end}", self._line_type(path)) for path in self.paths for end in ("low", "high")]
        self.schema = pa.schema(ends)

    def _line_type(self, path: Path) -> pa.DataType:
        type = value_type(self.frame.table.by_name[path[0]].type)
        for name in path[1:]:
            type = next(field.type for field in type if fold_case(field.name) == name)
        return pa.int64() if pa.types.is_integer(type) else pa.float64() if pa.types.is_floating(type) else type

    def concern(self, lowered: Node) -> bool:
        """Whether a condition mentions any of the values."""
        return any(self._under(part) for part in tree.parts(lowered))

    def _under(self, subject: Node) -> list[tuple[int, Path]]:
        """The paths that a subject holds, by number, each with the way to it."""
        while self.length is not None and subject["class"] == "CAST" and self.length <= _exact_below(subject):
            subject = subject["child"]
        found = locate(subject, self.frame.table)
        depth = len(found[0]) if found else 0
        return [(n, path[depth:]) for n, path in enumerate(self.paths) if found and path[:depth] == found[0]]

    def of_all(self, conditions: Sequence[Node], source: Ref | None = None) -> pa.Table | None:
        """With a source, the conditions may use its columns, and there is a box for each of its rows."""
        tests = [test for condition in conditions for test in _tests(condition)]
        others = [self._of_choice(condition) for condition in conditions] if source is None else []
        return self.intersection([self._evaluate(tests, source), *others])

    def _of_choice(self, lowered: Node) -> pa.Table | None:
        if lowered["type"] == "CONJUNCTION_OR":
            choices = []
            for child in lowered["children"]:
                if (boxes := self.of_all(tree.conjuncts(child))) is None:
                    return None
                choices.append(boxes)
            return pa.concat_tables(choices)
        if lowered["type"] == "COMPARE_IN" and all(map(is_constant, lowered["children"][1:])):
            subject, *items = lowered["children"]
            rows = tree.query("SELECT unnest(items)", items=tree.call("list_value", *items))
        elif lowered.get("function_name") == "contains" and is_constant(tree.arguments_of(lowered)[0]):
            listed, subject = tree.arguments_of(lowered)
            rows = tree.query("SELECT unnest(items)", items=listed)
        elif lowered.get("subquery_type") == "ANY" and lowered["comparison_type"] == "COMPARE_EQUAL":
            if not self.concern(subject := lowered["child"]):
                return None
            self.context.run_once(lowered)
            rows = lowered["subquery"]["node"]
        else:
            return None
        if not self.concern(subject):
            return None
        subjects = tree.arguments_of(subject) if subject.get("function_name") == "row" else [subject]
        names = [f"item{number}" for number in range(len(subjects))]
        items = [tree.column(name) for name in names]
        if len(subjects) > 1 and "subquery" not in lowered:
            extract = "struct_extract_at(item0, {})"
            items, names = [tree.expression(extract.format(n + 1)) for n in range(len(subjects))], names[:1]
        tests: list[Test] = [(one, (LOW, HIGH), item) for one, item in zip(subjects, items, strict=True)]
        # Rows compare equal even where both hold NULL.
        return self._evaluate(tests, tree.subquery(rows, "items", names), null_fails=len(subjects) == 1)

    def _evaluate(self, tests: list[Test], source: Ref | None, null_fails: bool = True) -> pa.Table | None:
        limits, present = [], []
        for subject, ends, limit in tests:
            for number, way in self._under(subject) if source is not None or is_constant(limit) else ():
                if not way or len(ends) == 2:
                    value = reduce(lambda node, name: tree.call("struct_extract", node, tree.text(name)), way, limit)
                    limits.append((number, ends, value))
                    present.append(tree.expression("value IS NOT NULL", value=limit))
        if not limits:
            return None
        values = [_literal(value) for _, _, value in limits]
        if source is not None or any(value is None for value in values):
            for _, _, value in limits:
                self.context.run_once(value)
            items = [tree.named(value, f"limit{n}") for n, (_, _, value) in enumerate(limits)]
            probe = tree.select(items, source, tree.all_of(present) if null_fails else None)
            if (found := self.context.attempt(self.context.prober.arrow, probe)) is None:
                return None
            values = found.columns
        columns: dict[int, pa.Array] = {}
        for (number, ends, _), given in zip(limits, values, strict=True):
            for end in ends:
                slot = 2 * number + end
                if (edge := _on_line(given, self.schema.types[slot], end)) is not None:
                    columns[slot] = _tighter(columns[slot], edge, end) if slot in columns else edge
        if not columns:
            return None
        count = len(next(iter(columns.values())))
        filled = [columns[n] if n in columns else pa.nulls(count, type) for n, type in enumerate(self.schema.types)]
        return pa.table(filled, schema=self.schema)

    def intersection(self, tables: Iterable[pa.Table | None]) -> pa.Table | None:
        limiting = sorted((table for table in tables if table is not None), key=len)
        return reduce(self._both, limiting) if limiting else None

    def _both(self, few: pa.Table, many: pa.Table) -> pa.Table:
        if len(few) * len(many) > MOST_BOXES:
            return many
        first, second = (index.ravel() for index in np.indices((len(few), len(many))))
        pairs = zip(few.take(first).columns, many.take(second).columns, strict=True)
        columns = [_tighter(one, other, slot % 2) for slot, (one, other) in enumerate(pairs)]
        ordered = (
            pc.less_equal(low, high).fill_null(True) for low, high in zip(columns[::2], columns[1::2], strict=True)
        )
        return pa.table(columns, schema=self.schema).filter(reduce(pc.and_, ordered))


def _exact_below(cast: Node) -> int:
    type = cast["type_expr"]
    if type.get("type_name", "").upper() == "DECIMAL":
        width, scale, *_ = [*map(tree.integer_of, type["children"]), 0] if type["children"] else (18, 3)
        return 10 ** (width - scale) if width is not None and scale is not None else -1
    return _EXACT_BELOW.get(type.get("type_name", "").upper(), -1)


def _tests(lowered: Node) -> Iterator[Test]:
    if lowered["class"] == "BETWEEN":
        pairs = [(lowered["input"], (LOW,), lowered["lower"]), (lowered["input"], (HIGH,), lowered["upper"])]
    elif lowered["type"] in _LIMITS:
        pairs = [(lowered["left"], _LIMITS[lowered["type"]], lowered["right"])]  # type: ignore[list-item]
    else:
        return
    for left, ends, right in pairs:
        if not source_columns(right):
            yield left, ends, right
        elif not source_columns(left):
            yield right, tuple(1 - end for end in ends), left


def _literal(node: Node) -> pa.Array | None:
    """The commonest limits need no query."""
    literal = node.get("literal", {})
    if literal.get("kind") == "STRING":
        return pa.array([literal["text"]], pa.string())
    if literal.get("kind") == "INTEGER" and literal["text"].isdecimal() and len(literal["text"]) < 19:
        return pa.array([int(literal["text"])], pa.int64())
    return None


def _tighter(one: pa.Array, other: pa.Array, end: int) -> pa.Array:
    return (pc.max_element_wise if end == LOW else pc.min_element_wise)(one, other)


def _on_line(values: pa.Array, line: pa.DataType, end: int) -> pa.Array | None:
    """Limits that are no tighter than DuckDB's comparison, or None if that casts the column to something else."""
    given = value_type(values.type)
    if line == pa.string():
        is_text = pa.types.is_string(given) or pa.types.is_large_string(given) or pa.types.is_string_view(given)
        return values.cast(line) if is_text else None
    if line == pa.int64() and pa.types.is_integer(given) and given != pa.uint64():
        return values.cast(line)
    if line not in (pa.int64(), pa.float64()):
        return None
    if not (pa.types.is_integer(given) or pa.types.is_floating(given) or pa.types.is_decimal(given)):
        return None
    numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    # Either side may be rounded to a float before they are compared.
    error = 2.0**-22 if given == pa.float32() or line == pa.float64() else 2.0**-50
    is_open = ~(np.abs(numbers) < (2.0**62 if line == pa.int64() else 2.0**127))
    numbers = np.where(is_open, 0, numbers)
    numbers += (np.abs(numbers) * error + 2.0**-126) * (1 if end == HIGH else -1)
    if line == pa.int64():
        numbers = (np.floor if end == HIGH else np.ceil)(numbers).astype(np.int64)
    return pa.array(numbers, line, mask=is_open)
