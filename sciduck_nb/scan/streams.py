"""The tables DuckDB pulls from."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from sciduck_nb import engine
from sciduck_nb.errors import Error, ReadError
from sciduck_nb.scan.executor import Monitor
from sciduck_nb.scan.partials import Reduction, partial_work
from sciduck_nb.scan.reading import BlockReader
from sciduck_nb.scan.rows import field_named, row_work
from sciduck_nb.scan.selection import Selection, as_array, compact
from sciduck_nb.storage.threads import stopping_when
from sciduck_nb.tables import Column, Field, Grid, Piece, Records, Shared, Table, Work, fold_case

#: DuckDB asks for the first column when it only counts rows. This one costs nothing to make.
PLACEHOLDER = "sciduck_row"
POSITION = "sciduck_position_"
#: DuckDB gives one thread a table this small, so `list()` and `first()` see it in order.
SMALL_ROWS, SMALL_BYTES = 122_880, 8 << 20


def coordinates(grid: Grid, selection: Selection, dims: Sequence[str], names: Sequence[str]) -> pa.Table:
    """The named coordinates over the selected positions of some dimensions, with a position column for each."""
    block = {dim: selection.positions[dim] for dim in dims}
    with Shared() as shared:
        reader = BlockReader(block, shared, Piece(), frozenset())
        columns = {name: reader.column(field_named(grid, name)) for name in names}
        for number, dim in enumerate(dims):
            position = Field.positions(f"{POSITION}{number}", dim, grid.sizes[dim])
            columns[position.name] = reader.column(position)
    return pa.table(columns)


@dataclass
class Scan:
    """How one reference to a table is read. The planner fills it in."""

    table: Table
    selection: Selection | None = None
    reduction: Reduction | None = None
    limited: bool = False
    #: For `explain`: whether the scan is folded, or why not.
    verdict: str = "not folded"
    remark: str = ""
    #: The columns the query may use, or None for all.
    columns_used: set[str] | None = None

    @property
    def row_estimate(self) -> int:
        if self.reduction is not None:
            return math.prod(len(classes.representatives) for classes in self.reduction.classes.values())
        return self.table.row_count if self.selection is None else self.selection.count

    def work(self, columns: Sequence[str], selection: Selection | None = None) -> Work:
        if isinstance(self.table, Records):
            return self.table.work(columns)
        assert isinstance(self.table, Grid)
        selection = selection or self.selection or Selection.of(self.table)
        if self.reduction is not None:
            return partial_work(self.table, selection, self.reduction)
        return row_work(self.table, selection, columns)


class TableStream(engine.Stream):
    def __init__(self, scan: Scan, columns: Sequence[Column], monitor: Monitor, prunes: bool) -> None:
        self.scan, self.monitor, self.prunes = scan, monitor, prunes
        self.row_estimate = scan.row_estimate
        if scan.reduction is not None and isinstance(scan.table, Grid):
            self.schema = scan.reduction.schema(scan.table)
        else:
            self.schema = pa.schema([(PLACEHOLDER, pa.bool_()), *((c.name, c.type) for c in columns)])

    def accepts(self, predicate: engine.Predicate) -> bool:
        """Takes what the planner could not see: simple tests on one dimension, from outside a complex subquery."""
        # A long chain of ORs comes back nested more deeply than DuckDB will parse.
        return self.prunes and len(predicate.sql) < 5000 and self._dimension(predicate) is not None

    def _dimension(self, predicate: engine.Predicate) -> str | None:
        grid, selection = self.scan.table, self.scan.selection
        if not isinstance(grid, Grid) or grid.is_tiny or (selection and selection.top):
            return None
        fields = [grid.by_name.get(fold_case(name)) for name in predicate.columns]
        if not all(field and field.is_label and not field.cast for field in fields):
            return None
        dims = {dim for field in fields if field for dim in field.dims}
        return dims.pop() if len(dims) == 1 else None

    def batches(self, schema: pa.Schema, predicates: Sequence[engine.Predicate]) -> Iterator[pa.RecordBatch]:
        try:
            names = [name for name in schema.names if name != PLACEHOLDER]
            table, run = self.scan.table, partial(self.monitor.scan, limited=self.scan.limited)
            with stopping_when(lambda: self.monitor.cancelled):
                if isinstance(table, Records):
                    found = table.batches(names, run)
                else:
                    found = run(self.scan.work(names, self._narrowed(predicates)))
            is_small = self.row_estimate <= SMALL_ROWS and not self.scan.limited
            for batch in _as_one(found) if is_small else found:
                columns = [_blank(len(batch)) if name == PLACEHOLDER else batch.column(name) for name in schema.names]
                yield pa.RecordBatch.from_arrays(columns, schema=schema)
        except GeneratorExit:
            raise
        except BaseException as error:
            self.monitor.error = self.monitor.error or self._explained(error)
            raise

    def _explained(self, error: BaseException) -> Error:
        if isinstance(error, Error):
            return error
        explained = ReadError(f"Cannot read {self.scan.table.label}: {type(error).__name__}: {error}")
        explained.__cause__ = error
        return explained

    def _narrowed(self, predicates: Sequence[engine.Predicate]) -> Selection | None:
        grid, reduction = self.scan.table, self.scan.reduction
        if not predicates or not isinstance(grid, Grid):
            return None
        selection = self.scan.selection or Selection.of(grid)
        helper = engine.helper()
        for predicate in predicates:
            dim = self._dimension(predicate)
            assert dim is not None
            tested = selection
            if reduction is not None:
                tested = Selection({dim: compact(reduction.classes[dim].representatives)})
            handle = helper.mount(coordinates(grid, tested, [dim], sorted(predicate.columns)))
            kept = helper.arrow(f'SELECT {POSITION}0 FROM "{handle.name}" WHERE {predicate.sql}').column(0).to_numpy()
            if reduction is not None:
                classes, selected = reduction.classes[dim], as_array(selection.positions[dim])
                kept = selected[np.isin(classes.of(selected), classes.of(kept))]
            selection = selection.within(dim, compact(kept))
        return selection


def _as_one(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """One batch goes to one thread. Batches that turn out too large to join are left as they are."""
    head, size = [], 0
    for batch in batches:
        head.append(batch)
        if (size := size + batch.nbytes) > SMALL_BYTES:
            break
    if len(head) > 1 and size <= SMALL_BYTES:
        with suppress(pa.ArrowException):  # Some dictionaries cannot be merged.
            head = [pa.concat_batches(head)]
    yield from head
    yield from batches


def _blank(count: int) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), count, [None, pa.py_buffer(bytes(count // 8 + 1))])
