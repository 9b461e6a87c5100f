"""Tells a table of records what the query needs, so that it can skip partitions, files and fields."""

from __future__ import annotations

import math
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sciduck_nb.plan.comparisons import against_constants, is_constant
from sciduck_nb.plan.frame import Condition, Frame
from sciduck_nb.plan.joins import small_sides
from sciduck_nb.plan.view import Opaque, plain_column, source_columns, substitute
from sciduck_nb.scan.streams import POSITION
from sciduck_nb.sql import tree
from sciduck_nb.sql.tree import Binding, Node
from sciduck_nb.tables import Path, Where, fold_case


def path_of(lowered: Node) -> Path | None:
    """The column, or field of a struct column, that an expression is, in folded case."""
    if (name := plain_column(lowered)) is not None:
        return (fold_case(name),)
    extracts = lowered.get("function_name") == "struct_extract" or lowered["type"] in (
        "STRUCT_EXTRACT",
        "ARRAY_EXTRACT",
    )
    operands = tree.children(lowered)
    if extracts and len(operands) == 2 and operands[1].get("literal", {}).get("kind") == "STRING":
        parent = path_of(operands[0])
        return parent and (*parent, fold_case(operands[1]["literal"]["text"]))
    return None


def _folded(path: Path) -> Path:
    return tuple(map(fold_case, path))


class FrameWhere(Where):
    def __init__(self, frame: Frame) -> None:
        self.frame, self.context = frame, frame.context
        self.own = [c.lowered for c in frame.conditions if c.lowered and c.required and not c.others]

    @cached_property
    def joined(self) -> list[tuple[Binding, list[Condition]]]:
        return list(small_sides(self.frame))

    def _rows(self, node: Node) -> Any:
        return self.context.attempt(self.context.prober.rows, node)

    def keep(self, candidates: pa.Table) -> np.ndarray:
        available = set(map(fold_case, candidates.column_names))

        def covered(lowered: Any) -> bool:
            used = set(map(fold_case, source_columns(lowered)))
            return bool(used) and used <= available

        tests = list(filter(covered, self.own))
        for test in tests:
            self.context.run_once(test)
        if any(covered(c.lowered) for c in self.frame.conditions if c.others):
            for keys, ties in self.joined:
                if condition := tree.all_of([c.lowered for c in ties if c.lowered and covered(c.lowered)]):
                    tests.append(tree.expression("EXISTS (FROM other WHERE test)", other=keys, test=condition))
        kept = np.ones(len(candidates), dtype=bool)
        source = self.frame.as_source(candidates.append_column(POSITION, pa.array(np.arange(len(candidates)))))
        for test in tests:
            passed = self.context.attempt(self.context.prober.arrow, tree.select([tree.column(POSITION)], source, test))
            if passed is not None:
                kept &= np.isin(np.arange(len(kept)), passed.column(0).to_numpy())
        return kept

    def _type_at(self, path: Path) -> pa.DataType:
        type = self.frame.table.by_name[path[0]].type
        for name in path[1:]:
            type = next(field.type for field in type if fold_case(field.name) == name)
        return type

    def bounds(self, path: Path) -> tuple[Any, Any]:
        type = self._type_at(_folded(path))
        lows, highs = [], []
        for subject, operator, constant in (test for lowered in self.own for test in against_constants(lowered)):
            rows = self._rows(tree.select([constant])) if path_of(subject) == _folded(path) else None
            value = rows[0][0] if rows else None
            if pa.types.is_integer(type) and isinstance(value, int | float | Decimal) and math.isfinite(value):
                low, high = math.floor(value), math.ceil(value)
            elif pa.types.is_string(type) and isinstance(value, str):
                low = high = value  # type: ignore[assignment]
            else:
                continue
            lows += [low] if operator in ("=", ">", ">=") else []
            highs += [high] if operator in ("=", "<", "<=") else []
        return max(lows, default=None), min(highs, default=None)

    def values(self, *paths: Path) -> pa.Table | None:
        wanted = [_folded(path) for path in paths]
        listed = [found for lowered in self.own if (found := self._listed(lowered))]
        for source, equal in [(None, {}), *listed, *self._equal_by_join()]:
            known = {**self._single_values(), **equal}
            items = [self._under(known, path) for path in wanted]
            if all(items):
                probe = tree.star(tree.subquery(tree.select([item for item in items if item], source), "listed"))
                probe["modifiers"] = tree.query("SELECT DISTINCT 1")["modifiers"]
                found = self.context.attempt(self.context.prober.arrow, probe)
                types = [self._type_at(path) for path in wanted]
                if found is not None and all(map(_same_family, found.schema.types, types)):
                    return found.rename_columns([".".join(path) for path in paths])
        return None

    def _single_values(self) -> dict[Path, Node]:
        tests = [test for lowered in self.own for test in against_constants(lowered)]
        return {path: value for subject, operator, value in tests if operator == "=" and (path := path_of(subject))}

    def _listed(self, lowered: Node) -> tuple[Node, dict[Path, Node]] | None:
        if lowered["type"] == "COMPARE_IN" and all(map(is_constant, lowered["children"][1:])):
            subject, *items = lowered["children"]
            rows = tree.query("SELECT unnest(items)", items=tree.call("list_value", *items))
        elif lowered.get("function_name") == "contains" and is_constant(tree.arguments_of(lowered)[0]):
            items_list, subject = tree.arguments_of(lowered)
            rows = tree.query("SELECT unnest(items)", items=items_list)
        elif lowered.get("subquery_type") == "ANY" and lowered["comparison_type"] == "COMPARE_EQUAL":
            self.context.run_once(lowered)
            subject, rows = lowered["child"], lowered["subquery"]["node"]
        else:
            return None
        path = path_of(subject)
        return (tree.subquery(rows, "items", ["item"]), {path: tree.column("item")}) if path else None

    def _equal_by_join(self) -> list[tuple[Binding, dict[Path, Node]]]:
        found = []
        for keys, ties in self.joined:
            equal = [c.lowered for c in ties if c.lowered and c.lowered["type"] == "COMPARE_EQUAL"]
            pairs = [(e[one], e[other]) for e in equal for one, other in (("left", "right"), ("right", "left"))]
            found.append((keys, {path: b for a, b in pairs if (path := path_of(a)) and not source_columns(b)}))
        return found

    @staticmethod
    def _under(known: dict[Path, Node], path: Path) -> Node | None:
        for length in range(len(path), 0, -1):
            if (value := known.get(path[:length])) is not None:
                for name in path[length:]:
                    value = tree.call("struct_extract", value, tree.text(name))
                return value
        return None

    def fields_used(self, column: str) -> set[Path] | None:
        frame, name = self.frame, fold_case(column)
        mentioned = frame.mentioned()
        joined_on = {fold_case(key) for join in frame.joins for key in join.get("using_columns", ())}
        lateral = any(leaf.view is None and leaf.types is None for leaf in frame.leaves)
        if mentioned is frame.view.outputs or lateral or any(join["ref_type"] == "NATURAL" for join in frame.joins):
            return None
        clauses = [frame.node, *(join.get("condition") for join in frame.joins)]
        expressions = [part for clause in clauses[1:] if clause for part in [clause]] + tree.children(frame.node)
        try:
            lowered = substitute(expressions, lambda names: frame.view.member(names) or tree.column("", ""))
        except Opaque:
            return None
        lowered += [*frame.view.filters, *(output for key, output in mentioned.items() if key in joined_on)]
        if not all(self.context.stands_alone(part) for part in tree.parts(lowered) if part["class"] == "SUBQUERY"):
            return None
        used: set[Path] = set()
        while lowered:
            expression = lowered.pop()
            if (path := path_of(expression)) is None:
                lowered += tree.children(expression)
            elif path[0] == name:
                used.add(path[1:])
        return None if () in used else used


def _same_family(given: pa.DataType, stored: pa.DataType) -> bool:
    families = pa.types.is_integer, lambda type: pa.types.is_string(type) or pa.types.is_large_string(type)
    return given == stored or any(family(given) and family(stored) for family in families)


def narrow(frame: Frame) -> None:
    frame.scan.table = frame.table.narrow(FrameWhere(frame))
