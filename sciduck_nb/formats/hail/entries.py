"""A MatrixTable's entries, each with the fields of its row and its column."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sciduck_nb.formats.hail import FORMAT, calls
from sciduck_nb.formats.hail import columns as build
from sciduck_nb.formats.hail import kernel as k
from sciduck_nb.formats.hail.decode import Decoded
from sciduck_nb.formats.hail.metadata import METADATA, Damage, reading
from sciduck_nb.formats.hail.partition import Cursor, Part, Slice, gather
from sciduck_nb.formats.hail.program import OUTLINE, Step, Wanted
from sciduck_nb.formats.hail.rowset import RowSet
from sciduck_nb.formats.hail.table import HailTable, Partitioned, fieldless
from sciduck_nb.formats.hail.types import CALL
from sciduck_nb.tables import Column, Piece, Shared, Where, Work, distinct_names, fold_case

#: Cells of the matrix, filtered or not, in one task and in one batch.
TASK_CELLS = 1 << 20
BATCH_CELLS = 1 << 18
#: Row fields are repeated for each entry, so a batch takes fewer rows when they are large.
REPEATED_BYTES = 16 << 20
ROW, COL, ENTRY = range(3)


def _type_on(side: int, type: pa.DataType) -> pa.DataType:
    """Entries refer to the text of their row and column, uncopied. DuckDB cannot take nested values that way."""
    return pa.dictionary(pa.int32(), type) if side != ENTRY and type == pa.string() else type


def _spread(values: pa.Array, indices: Any) -> pa.Array:
    if values.type == pa.string():
        return pa.DictionaryArray.from_arrays(indices, values, safe=False)
    return pc.take(values, indices, boundscheck=False)


class Entries(Partitioned):
    def __init__(self, rows: HailTable, cols: HailTable, entries: RowSet) -> None:
        self.rows, self.cols, self.entries = rows, cols, entries
        outer = entries.encoding.type
        with reading(entries.folder.child(METADATA)):
            if [(c.kind, c.children and c.children[0].kind) for c in outer.children] != [("Array", "Struct")]:
                raise Damage("the entries are not an array of structs")
            if len(entries.parts) != len(rows.counts):
                raise Damage("rows and entries have different partitions")
        self.type = outer.children[0].children[0]
        fields = [(side, f) for side, type in enumerate((rows.type, cols.type, self.type)) for f in type.arrow]
        names = distinct_names([field.name for _, field in fields])
        #: Each column's side, and its name there.
        self.origins = {name: (side, field.name) for name, (side, field) in zip(names, fields, strict=True)}
        columns = [
            Column(name=name, type=_type_on(side, f.type)) for name, (side, f) in zip(names, fields, strict=True)
        ]
        super().__init__(rows.store, rows.rowset, rows.counts, columns, cols.row_count)
        self.is_counted = self.type.required
        self._chosen_cols: np.ndarray | None = None
        #: For each column that is a function of a call, its value for each kind of call.
        self._by_kind: dict[str, pa.Array] = {}

    def _on(self, side: int, names: Sequence[str]) -> dict[str, str]:
        return {name: self.origins[name][1] for name in names if self.origins[name][0] == side}

    def narrow(self, where: Where) -> Self:
        if self.line is not None and self.origins.get(self.line.path[0]) != (ROW, self.line.path[0]):
            self.line = None
        narrowed = super().narrow(where)
        if tested := self._on(COL, [name for name in self.origins if where.tests(name)]):
            kept = where.keep(self.cols.read(list(tested.values())).rename_columns(list(tested)))
            narrowed._chosen_cols = None if kept.all() else kept
        return narrowed

    def tabulated(
        self, name: str, function: str, column: str, evaluate: Callable[[pa.Array], pa.Array | None]
    ) -> Self | None:
        """DuckDB spends longer on a call's list of alleles than decoding does."""
        is_call = self.origins[column][0] == ENTRY and self.by_name[fold_case(column)].type == CALL
        if not is_call or function not in FORMAT.scalar_functions or (values := calls.by_kind(evaluate)) is None:
            return None
        added, table = Column(name=name, type=pa.dictionary(pa.int8(), values.type), hidden=True), copy.copy(self)
        table.columns, table.by_name = [*self.columns, added], self.by_name | {name: added}
        table.origins, table._by_kind = self.origins | {name: self.origins[column]}, self._by_kind | {name: values}
        return table

    def part(self, partition: int, wanted: Wanted) -> Part:
        """One file of entries, given the paths wanted of an entry."""
        field = fold_case(self.entries.encoding.type.names[0])
        paths = frozenset((field, *path) for path in wanted | {OUTLINE})
        return Part(self.entries.file(partition), self.entries.encoding, paths, self.per_row)

    def work(self, columns: Sequence[str]) -> Work:
        if not self.row_count or (not columns and self.type.required):
            return self.counted(columns)
        row, col, entry = (self._on(side, columns if self.origins else ()) for side in (ROW, COL, ENTRY))
        cols = self.cols.read(list(col.values())).combine_chunks().to_batches()[0] if col else None
        layout = _Layout({name: self.origins.get(name) for name in columns}, cols, self._chosen_cols, self._by_kind)
        of_rows, of_entries = self.wanted(row), self.wanted(entry)
        return self.planned(
            _ReadEntries(
                slice,
                Part(self.rowset.file(p), self.rowset.encoding, of_rows) if row else None,
                self.part(p, of_entries),
                layout,
            )
            for p, slice in self.slices(self.entries, TASK_CELLS // self.per_row)
        )


@dataclass
class Cells:
    """The unfiltered entries of some rows."""

    #: Where each row's entries start and end.
    ends: np.ndarray
    entry: Step
    #: Each entry's column, unless none is filtered.
    _cols: np.ndarray | None
    _width: int

    @staticmethod
    def of(part: Part, decoded: Decoded) -> Cells:
        step, width = part.program.root.children[0], part.columns or 0
        assert step is not None and step.children[0] is not None
        ends = build.offsets(decoded, step, decoded.rows)
        if not step.type.children[0].required:
            return Cells(ends, step.children[0], decoded.output(step.pc, k.EXTRA, np.int32, ends[-1]), width)
        if (np.diff(ends) != width).any():
            raise Damage("a row does not have an entry for each column")
        return Cells(ends, step.children[0], None, width)

    def values(self, decoded: Decoded, field: str, by_kind: pa.Array | None = None) -> pa.Array:
        step, count = self.entry.children[self.entry.type.names.index(field)], int(self.ends[-1])
        assert step is not None
        return build.array(decoded, step, count) if by_kind is None else build.by_kind(decoded, step, count, by_kind)

    @property
    def rows(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.ends) - 1, dtype=np.int32), np.diff(self.ends))

    @property
    def cols(self) -> np.ndarray:
        return np.tile(np.arange(self._width, dtype=np.int32), len(self.ends) - 1) if self._cols is None else self._cols


@dataclass(frozen=True)
class _Layout:
    #: None for the column that stands in when there are no fields.
    origins: dict[str, tuple[int, str] | None]
    cols: pa.RecordBatch | None
    chosen_cols: np.ndarray | None
    by_kind: dict[str, pa.Array]


@dataclass(frozen=True)
class _ReadEntries:
    slice: Slice
    rows: Part | None
    entries: Part
    layout: _Layout

    def __call__(self, shared: Shared) -> Piece:
        runs, piece = self.slice.runs(shared, self.entries), Piece()
        if len(runs):
            rows = Cursor(self.rows, runs) if self.rows else None
            piece = _MoreEntries(rows, Cursor(self.entries, runs), self.layout)(shared)
        piece.chunks = int(self.slice.start == 0)
        return piece


@dataclass
class _MoreEntries:
    rows: Cursor | None
    entries: Cursor
    layout: _Layout
    #: Rows that are decoded and wait for their entries.
    waiting: pa.RecordBatch | None = None

    def __call__(self, shared: Shared) -> Piece:
        return gather(self._step, self.entries, self, shared)

    def _step(self) -> tuple[pa.RecordBatch, int]:
        layout, part, size = self.layout, self.entries.part, 0
        assert part.columns
        if self.rows is not None and not self.waiting:
            self.waiting, size = self.rows.batch()
        repeated = sum(batch.nbytes / len(batch) for batch in (self.waiting, layout.cols) if batch)
        most = max(1, int(min(BATCH_CELLS, REPEATED_BYTES / (repeated + 1)) / part.columns))
        decoded = self.entries.next(min(most, len(self.waiting)) if self.waiting else most)
        with reading(part.file):
            cells = Cells.of(part, decoded)
            kept = None if layout.chosen_cols is None else np.flatnonzero(layout.chosen_cols[cells.cols])
            rows = _taken(cells.rows, kept) if self.waiting else None
            cols = _taken(cells.cols, kept) if layout.cols else None

            def column(name: str, side: int, field: str) -> pa.Array:
                if side == ENTRY:
                    return _taken(cells.values(decoded, field, layout.by_kind.get(name)), kept)
                batch, indices = (self.waiting, rows) if side == ROW else (layout.cols, cols)
                assert batch is not None
                return _spread(batch[field][: decoded.rows if side == ROW else None], indices)

            fields = {name: column(name, *origin) for name, origin in layout.origins.items() if origin}
        self.waiting = self.waiting and self.waiting.slice(decoded.rows)
        count = int(cells.ends[-1]) if kept is None else len(kept)
        return pa.record_batch(fields) if fields else fieldless(count, list(layout.origins)), size + decoded.size


def _taken(values: Any, kept: np.ndarray | None) -> Any:
    return values if kept is None else values.take(kept)
