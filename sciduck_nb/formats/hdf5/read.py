"""h5_read: datasets side by side, a row for each position along their first axis."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sciduck_nb.errors import SourceError, SqlError, listed
from sciduck_nb.formats import Call
from sciduck_nb.formats.hdf5.alike import Models
from sciduck_nb.formats.hdf5.batches import Part, Spans, work_on
from sciduck_nb.formats.hdf5.datasets import Dataset
from sciduck_nb.formats.hdf5.files import Handles
from sciduck_nb.formats.hdf5.fileset import FileSet, Named, PerFile, fetched_ahead
from sciduck_nb.formats.hdf5.markers import Wanted, check_distinct, read_column
from sciduck_nb.formats.hdf5.runs import RunColumn
from sciduck_nb.formats.hdf5.settings import setting
from sciduck_nb.formats.hdf5.values import Compound, Number
from sciduck_nb.tables import Column, Field, Grid, MemoryArray, Path, Shared, Table, Where, Work
from sciduck_nb.tables.grid import Lookup

#: Conditions on the index are tried on every position when no more than this many lie within its bounds.
MOST_PROBED_POSITIONS = 1 << 21


def h5_read(call: Call) -> Table:
    def table(files: Any, *columns: Any, swmr: Any = None, filename: Any = False) -> Table:
        wanted = list(map(read_column, columns))
        if not any(column.path is not None and column.boundaries is None for column in wanted):
            raise SqlError("h5_read needs at least one plain dataset, which gives the row count: h5_read(file, '/x').")
        check_distinct("h5_read", [column.name for column in wanted])
        rows = Rows(FileSet(call, files, swmr, filename), wanted, setting(call.access, "h5db_batch_size"))
        return rows.as_grid() or rows

    return call.apply(table)


def _describe(named: Named, wanted: Sequence[Wanted], models: Models | None = None) -> Part:
    datasets = models.describe(named.file) if models else None
    if datasets is None:
        paths = [path for column in wanted for path in (column.path, column.boundaries) if path is not None]
        with Handles() as handles:
            datasets = {path: Dataset.describe(handles, handles.dataset(named.file, path)) for path in paths}
    sources: dict[str, Dataset | RunColumn] = {}
    for column in wanted:
        if column.path is not None:
            sources[column.name] = values = datasets[column.path]
            if column.boundaries is not None:
                sources[column.name] = RunColumn(datasets[column.boundaries], values, column.ends)
    lengths = {name: s.shape[0] for name, s in sources.items() if isinstance(s, Dataset) and s.shape}
    runs = [source for source in sources.values() if isinstance(source, RunColumn)]
    if runs and not lengths:
        raise SourceError(f"The runs of {runs[0].values.label} need a dataset that is not scalar to count the rows.")
    count = min(lengths.values(), default=1)
    return Part(named, sources, count, lengths, np.array([[0, count]])[:count])


def _form(source: Dataset | RunColumn) -> str:
    """What must agree between files."""
    if isinstance(source, RunColumn):
        return source.values.element.sql
    if not source.shape:
        return f"scalar {source.element.sql}"
    return source.row.sql + (f" of shape {source.shape[1:]}" if source.shape[1:] else "")


class Rows(PerFile):
    def __init__(self, fileset: FileSet, wanted: list[Wanted], batch_bytes: int) -> None:
        self.wanted, self.batch_bytes = wanted, batch_bytes
        self.first = first = fileset.first_readable(lambda named: _describe(named, wanted))
        #: Files are described once, and only when no filter has ruled them out.
        self.described = {first.named: first}
        self.narrowed: list[Part] | None = None
        self.fields: dict[str, set[Path] | None] = {}
        self.warned: set[Named] = set()
        columns = []
        for column in wanted:
            source = first.sources.get(column.name)
            kind = source and (source.values.element if isinstance(source, RunColumn) else source.row)
            columns.append(kind.column(column.name) if kind else Column(name=column.name, type=pa.int64()))
        opened = [source.file for source in first.sources.values() if isinstance(source, Dataset)]
        super().__init__(fileset, columns, first.count, opened)
        if len(self.files) == 1:
            self._warn_of_cuts([first])

    def as_grid(self) -> Grid | None:
        """Equally long vectors of numbers in one file are a grid, whose aggregates fold."""
        part, fields = self.first, []
        if len(self.files) > 1:
            return None
        for column in self.columns:
            source = part.sources.get(column.name)
            field = partial(Field, name=column.name, type=column.type, hidden=column.hidden)
            if column.name == self.name_column:
                array, codec = MemoryArray(np.array(0)), Lookup(pa.array([part.named.name]))
                fields.append(field(dims=(), array=array, codec=codec, role="coordinate"))
            elif source is None:
                fields.append(Field.positions(column.name, "row", part.count))
            elif isinstance(source, Dataset) and source.shape == (part.count,) and _is_plain(source):
                fields.append(field(dims=("row",), array=source.array, nan_is_null=False))
            else:
                return None
        return Grid(self.label, {"row": part.count}, fields, self.stamp)

    def parts(self) -> list[Part]:
        """Every file is checked before any row is given."""
        if self.narrowed is not None:
            return self.narrowed
        unknown = [named for named in dict.fromkeys(self.files) if named not in self.described]
        models = self._models() if unknown else None
        for named in fetched_ahead(unknown):
            part = _describe(named, self.wanted, models)
            self._check_agrees(part)
            self.described[named] = part
        parts = [self.described[named] for named in self.files]
        self._warn_of_cuts(parts)
        return parts

    def _models(self) -> Models:
        datasets = {}
        for column in self.wanted:
            source = self.first.sources.get(column.name)
            if isinstance(source, RunColumn):
                datasets.update({str(column.path): source.values, str(column.boundaries): source.boundaries})
            elif source is not None:
                datasets[str(column.path)] = source
        return Models(self.first.named.file, datasets)

    def _check_agrees(self, part: Part) -> None:
        for column in self.wanted:
            if column.path is not None:
                own, expected = _form(part.sources[column.name]), _form(self.first.sources[column.name])
                if own != expected:
                    raise SourceError(
                        f"{column.path} in {part.named.file} is {own}, which does not match {expected} in "
                        f"{self.first.named.file}. Read the files apart, and combine them with UNION ALL."
                    )

    def _warn_of_cuts(self, parts: list[Part]) -> None:
        cut = [part for part in parts if len(set(part.lengths.values())) > 1 and part.named not in self.warned]
        if cut:
            self.warned.update(part.named for part in cut)
            paths = {column.name: column.path for column in self.wanted}
            lengths = listed(f"{paths[name]} has {length}" for name, length in cut[0].lengths.items())
            others = f" The same goes for {len(cut) - 1} more files." if len(cut) > 1 else ""
            message = (
                f"h5_read cuts the datasets of {cut[0].named.file} to the shortest, {cut[0].count} rows: {lengths}."
            )
            warnings.warn(message + others, stacklevel=1)

    def narrow(self, where: Where) -> Rows:
        narrowed = super().narrow(where)
        parts = narrowed.parts()
        structs = [name for name, source in self.first.sources.items() if _is_struct(source)]
        narrowed.fields = {name: where.fields_used(name) for name in structs}
        for column in self.wanted:
            if not where.tests(column.name):
                continue
            if column.path is None:
                parts = _narrow_by_index(parts, column.name, where)
            elif column.boundaries is not None:
                parts = _narrow_by_runs(parts, column.name, where)
        narrowed.narrowed = parts
        narrowed.row_count = sum(int(np.diff(part.spans).sum()) for part in parts)
        return narrowed

    def work(self, columns: Sequence[str]) -> Work:
        return work_on(self.parts(), columns, self.name_column, self.fields, self.batch_bytes)


def _is_struct(source: Dataset | RunColumn) -> bool:
    return isinstance(source, Dataset) and isinstance(source.row, Compound)


def _is_plain(dataset: Dataset) -> bool:
    return isinstance(dataset.element, Number) and dataset.array.dtype != np.float16


def _narrow_by_index(parts: list[Part], name: str, where: Where) -> list[Part]:
    longest = max((part.count for part in parts), default=0)
    spans = np.array([[0, longest]])
    if (boxes := where.boxes((name,), length=longest)) is not None:
        starts = boxes[0].fill_null(0).to_numpy().clip(0, longest)
        stops = boxes[1].fill_null(longest).to_numpy().clip(-1, longest - 1) + 1
        starts, stops = np.sort(starts[starts < stops]), np.sort(stops[starts < stops])
        edges = np.union1d(starts, stops)
        spans = _spans(edges, (starts.searchsorted(edges, "right") > stops.searchsorted(edges, "right"))[:-1])
    if len(spans) == 1 and 1 < spans[0, 1] - spans[0, 0] <= MOST_PROBED_POSITIONS:
        edges = np.arange(spans[0, 0], spans[0, 1] + 1)
        spans = _spans(edges, where.keep(pa.table({name: edges[:-1]})))
    return [replace(part, spans=_overlap(part.spans, spans)) for part in parts]


def _narrow_by_runs(parts: list[Part], name: str, where: Where) -> list[Part]:
    try:
        with Shared() as shared:
            loaded = [part.runs(name, shared) for part in parts]
    except SourceError:
        return parts  # It is an error only if the scan turns out to need the column.
    if not parts:
        return parts
    kept = where.keep(pa.table({name: pa.chunked_array([runs.values for runs in loaded])}))
    pieces = np.split(kept, np.cumsum([len(runs.values) for runs in loaded])[:-1])
    return [
        replace(part, spans=_overlap(part.spans, _spans(runs.edges, keep)))
        for part, runs, keep in zip(parts, loaded, pieces, strict=True)
    ]


def _spans(edges: np.ndarray, kept: np.ndarray) -> Spans:
    """The rows of the kept stretches between edges, with neighbours joined."""
    return edges[np.flatnonzero(np.diff(np.concatenate([[False], kept, [False]])))].reshape(-1, 2)


def _overlap(first: Spans, second: Spans) -> Spans:
    if len(first) == len(second) == 1:
        start, stop = max(first[0, 0], second[0, 0]), min(first[0, 1], second[0, 1])
        return np.array([[start, stop]])[: int(start < stop)]
    edges = np.union1d(first, second)
    inside = [spans.reshape(-1).searchsorted(edges[:-1], "right") % 2 == 1 for spans in (first, second)]
    return _spans(edges, inside[0] & inside[1])
