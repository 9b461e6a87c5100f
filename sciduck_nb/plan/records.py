"""Tells a table of records what the query needs, so that it can skip partitions, files and fields."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sciduck_nb.plan.boxes import Boxes
from sciduck_nb.plan.frame import Condition, Frame
from sciduck_nb.plan.joins import small_sides
from sciduck_nb.plan.nested import paths_used
from sciduck_nb.plan.tabulate import tabulate
from sciduck_nb.plan.view import source_columns
from sciduck_nb.scan.streams import POSITION
from sciduck_nb.sql import tree
from sciduck_nb.sql.tree import Binding, Node
from sciduck_nb.tables import ArrowRecords, Native, Path, Where, fold_case


class FrameWhere(Where):
    def __init__(self, frame: Frame) -> None:
        self.frame, self.context = frame, frame.context
        self.own = [c.lowered for c in frame.conditions if c.lowered and c.required and not c.others]

    @cached_property
    def joined(self) -> list[tuple[Binding, list[Condition]]]:
        return list(small_sides(self.frame))

    def tests(self, column: str) -> bool:
        return fold_case(column) in self._tested

    @cached_property
    def _tested(self) -> set[str]:
        return set(map(fold_case, source_columns([c.lowered for c in self.frame.conditions if c.required])))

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

    def boxes(self, *paths: Path, length: int | None = None) -> pa.Table | None:
        boxes = Boxes(self.frame, paths, length)
        own = [lowered for lowered in self.own if boxes.concern(lowered)]
        across = [c.lowered for c in self.frame.conditions if c.lowered and c.required and c.others]
        is_joined = any(map(boxes.concern, across)) and self._has_smaller_side()
        if not (own or is_joined) or self._may_collate(own + across):
            return None
        joined = self.joined if is_joined else []
        by_joins = [boxes.of_all([c.lowered for c in ties if c.lowered], keys) for keys, ties in joined]
        return boxes.intersection([boxes.of_all(own), *by_joins])

    def _has_smaller_side(self) -> bool:
        """Reading a source of like size for its keys would cost more than it saves."""
        others = [leaf.ref for leaf in self.frame.leaves if leaf is not self.frame.leaf]
        return any(
            not isinstance(ref, Binding)
            or isinstance(ref.table, Native)
            or 4 * ref.table.row_count <= self.frame.table.row_count
            for ref in others
        )

    def _may_collate(self, conditions: list[Node]) -> bool:
        """Whether text might be compared by something other than its bytes."""
        visible = [conditions, self.frame.node["from_table"], list(self.context.ctes)]
        if any(part.get("class") == "COLLATE" for part in tree.walk(visible)):
            return True
        sql = "SELECT current_setting('default_collation') <> ''"
        if len(self.frame.leaves) > 1 or any(part["class"] == "SUBQUERY" for part in tree.parts(conditions)):
            sql += " OR EXISTS (FROM duckdb_tables() WHERE sql ILIKE '%COLLATE%')"
        return self.context.prober.engine.rows(sql)[0][0]

    @cached_property
    def _paths(self) -> set[Path] | None:
        return paths_used(self.frame)

    def fields_used(self, column: str) -> set[Path] | None:
        used = {path[1:] for path in self._paths or () if path[0] == fold_case(column)}
        return None if not used or () in used else used


def narrow(frame: Frame) -> None:
    if not _count_from_metadata(frame):
        frame.scan.table = frame.table.narrow(FrameWhere(frame))
        tabulate(frame)


def _count_from_metadata(frame: Frame) -> bool:
    """Turn a bare `count(*)` into a count of no rows plus the known number."""
    node, table = frame.node, frame.table
    if not table.is_counted or len(frame.leaves) > 1 or frame.conditions or not frame.is_preserved:
        return False
    clauses = [node[clause] for clause in ("group_expressions", "having", "qualify")]
    counts = all(item.get("function_name") == "count_star" and not item.get("filter") for item in node["select_list"])
    if not counts or any(clauses) or tree.modifier(node, "ORDER"):
        return False
    for item in node["select_list"]:
        item["alias"] = item["alias"] or tree.expression_sql(item)
        tree.overwrite(item, tree.expression(f"count(*) + {table.row_count}"))
    frame.scan.table = ArrowRecords(
        table.label, pa.table({c.name: pa.nulls(0, c.type) for c in table.columns}), table.columns
    )
    frame.scan.verdict = "counted from metadata"
    return True
