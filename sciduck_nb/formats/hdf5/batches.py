"""Cuts the rows of h5_read into batches that follow chunk boundaries."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from sciduck_nb.formats.hdf5.datasets import Dataset
from sciduck_nb.formats.hdf5.fileset import Named, batch_of
from sciduck_nb.formats.hdf5.runs import RunColumn, Runs
from sciduck_nb.storage.threads import gather
from sciduck_nb.tables import Path, Piece, Shared, Task, Work

#: Compressed chunks are read a whole band of rows at a time, unless a band is larger than this.
MOST_BAND_BYTES = 64 << 20
#: What a value of variable length is taken to weigh.
OBJECT_BYTES = 64

#: Sorted rows of (start, stop).
Spans = np.ndarray


@dataclass(frozen=True, eq=False)
class Part:
    """One file's share of the rows."""

    named: Named
    #: By column. The index has none.
    sources: dict[str, Dataset | RunColumn]
    count: int
    #: The length of each column that has one of its own.
    lengths: dict[str, int]
    #: The rows that the query may need.
    spans: Spans

    def runs(self, name: str, shared: Shared) -> Runs:
        source = self.sources[name]
        assert isinstance(source, RunColumn)
        return shared.cached((self.named, name), partial(source.load, self.count, shared))

    @property
    def datasets(self) -> list[Dataset]:
        return [source for source in self.sources.values() if isinstance(source, Dataset) and source.shape]


@dataclass(frozen=True)
class Batch:
    part: Part
    start: int
    stop: int
    #: How many chunks it is the first to touch.
    chunks: int
    bytes: int


def work_on(
    parts: list[Part],
    columns: Sequence[str],
    name_column: str | None,
    fields: dict[str, set[Path] | None],
    batch_bytes: int,
) -> Work:
    parts = [replace(part, sources={n: s for n, s in part.sources.items() if n in columns}) for part in parts]
    own = [name for name in columns if name != name_column]
    task = partial(_read, own, name_column if name_column in columns else None, fields)
    remote = any(part.named.file.remote for part in parts)

    def tasks() -> Iterator[Task]:
        group: list[Batch] = []
        for part in parts:
            for batch in _batches(part, len(columns), batch_bytes):
                group.append(batch)
                # Small files share a task, unless their waits can overlap.
                if remote or len(group) >= 32 or 2 * sum(batch.bytes for batch in group) >= batch_bytes:
                    yield partial(task, group)
                    group = []
        if group:
            yield partial(task, group)

    datasets = [(part, dataset) for part in parts for dataset in part.datasets]
    return Work(
        tasks(),
        sum(_chunks_in(dataset, part.spans) for part, dataset in datasets),
        sum(math.prod(len(e) - 1 for e in dataset.array.edges) for _, dataset in datasets if dataset.array.edges),
        sum(dataset.array.shape[0] * _row_bytes(dataset) for _, dataset in datasets),
        remote,
        max(8 << 20, 2 * batch_bytes, *(min(_band_bytes(dataset), MOST_BAND_BYTES) for _, dataset in datasets)),
    )


def _read(
    columns: list[str], name_column: str | None, fields: dict[str, set[Path] | None], group: list[Batch], shared: Shared
) -> Piece:
    piece = Piece()
    for batch in group:
        part, start, stop = batch.part, batch.start, batch.stop
        read = partial(_column, batch, fields, shared)
        arrays = dict(zip(columns, (gather if part.named.file.remote else map)(read, columns), strict=True))
        piece.batches.append(batch_of(arrays, stop - start, name_column, part.named))
        piece.chunks += batch.chunks
        piece.bytes += (stop - start) * sum(map(_row_bytes, part.datasets))
    if len(piece.batches) > 1:
        piece.batches = [pa.concat_batches(piece.batches)]
    return piece


def _column(batch: Batch, fields: dict[str, set[Path] | None], shared: Shared, name: str) -> pa.Array:
    source = batch.part.sources.get(name)
    if source is None:
        return pa.array(np.arange(batch.start, batch.stop))
    if isinstance(source, RunColumn):
        return batch.part.runs(name, shared).rows(batch.start, batch.stop)
    return source.rows(batch.start, batch.stop, shared, fields.get(name))


def _row_bytes(dataset: Dataset) -> int:
    dtype = dataset.array.dtype
    return math.prod(dataset.array.shape[1:]) * (dtype.itemsize + OBJECT_BYTES * dtype.hasobject)


def _band_bytes(dataset: Dataset) -> int:
    """The size of the rows that compressed chunks tie together."""
    edges = dataset.array.edges
    if edges is None or dataset.array.reads_part or len(edges[0]) < 2:
        return 0
    return int(edges[0][1]) * _row_bytes(dataset)


def _chunks_in(dataset: Dataset, spans: Spans, done: int = 0) -> int:
    """How many chunks hold these rows, but none of the row before `done`."""
    edges = dataset.array.edges
    if edges is None or not len(spans):
        return 0
    firsts, lasts = edges[0].searchsorted(spans[:, 0], "right"), edges[0].searchsorted(spans[:, 1] - 1, "right")
    earlier = np.append(edges[0].searchsorted(done - 1, "right"), lasts[:-1])
    return int((lasts - np.maximum(firsts - 1, earlier)).sum()) * math.prod(len(along) - 1 for along in edges[1:])


def _batches(part: Part, column_count: int, batch_bytes: int) -> Iterator[Batch]:
    datasets = part.datasets
    scalars = sum(s.element.width for s in part.sources.values() if isinstance(s, Dataset) and not s.shape)
    row_bytes = max(1, sum(map(_row_bytes, datasets)) + scalars + 8 * (column_count - len(datasets)))
    step = max(1, batch_bytes // row_bytes)
    most = max(step, MOST_BAND_BYTES // row_bytes)
    lead = max(datasets, key=_band_bytes, default=None)
    edges = lead.array.edges[0] if lead and lead.array.edges and _band_bytes(lead) else None
    starts, stops = part.spans[:, 0], part.spans[:, 1]
    done = 0
    while (number := stops.searchsorted(done, "right")) < len(stops):
        start = max(done, int(starts[number]))
        stop = start + step
        if edges is not None and stop < part.count:
            before, after = edges[edges.searchsorted(stop, "right") - 1 :][:2].tolist()
            if before > start:
                stop = before
            elif after - before <= most:
                stop = after
            else:
                # The band may not fit the cache of decoded chunks, so it is crossed in ever fewer steps.
                step = min(2 * step, most)
        # Gaps inside a batch are read too, as long as each chunk that this touches holds a wanted row.
        last = starts.searchsorted(stop) - 1
        if last > number:
            last = _before_skipped_chunk(datasets, part.spans[number : last + 1]) + number
        stop = min(stop, int(stops[last]))
        chunks = sum(_chunks_in(dataset, np.array([[start, stop]]), done) for dataset in datasets)
        yield Batch(part, start, stop, chunks, (stop - start) * row_bytes)
        done = stop


def _before_skipped_chunk(datasets: list[Dataset], spans: Spans) -> int:
    """The number of the first span that a whole chunk separates from the next, or else of the last."""
    skips = np.append(np.zeros(len(spans) - 1, bool), True)
    for dataset in datasets:
        if edges := dataset.array.edges:
            skips[:-1] |= edges[0].searchsorted(spans[1:, 0], "right") > edges[0].searchsorted(spans[:-1, 1]) + 1
    return int(skips.argmax())
