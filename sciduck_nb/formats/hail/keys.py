"""Puts the first value of a table's key on a line, so that filters, bounds and index entries can be compared."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sciduck_nb.formats.hail.metadata import Damage
from sciduck_nb.formats.hail.types import Type
from sciduck_nb.tables import Path

_INT64 = np.iinfo(np.int64)
#: The first and last points of the line, by kind of key. Missing values and NaN are at the last.
_ENDS: dict[str, tuple[Any, Any]] = {
    "Locus": (_INT64.min, _INT64.max),
    "Int32": (_INT64.min, _INT64.max),
    "Int64": (_INT64.min, _INT64.max),
    "Float32": (-np.inf, np.inf),
    "Float64": (-np.inf, np.inf),
    "String": ("", "\U0010ffff"),
}
_POSITIONS = -(2**31), 2**31 - 1
MOST_RANGES = 4_000_000


@dataclass(frozen=True)
class Ranges:
    """Sorted, disjoint, inclusive ranges on the line."""

    lows: np.ndarray
    highs: np.ndarray

    @staticmethod
    def merging(lows: np.ndarray, highs: np.ndarray) -> Ranges:
        order = np.flatnonzero(lows <= highs)
        order = order[np.argsort(lows[order])]
        lows, highs = lows[order], np.maximum.accumulate(highs[order])
        starts = np.append(True, lows[1:] > highs[:-1])[: len(lows)]
        return Ranges(lows[starts], highs[np.roll(starts, -1)])

    def meeting(self, lows: np.ndarray, highs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each given range, the slice of ours that it meets."""
        return np.searchsorted(self.highs, lows, "left"), np.searchsorted(self.lows, highs, "right")

    def holding(self, points: np.ndarray) -> np.ndarray:
        """The places of the sorted points that lie in a range."""
        starts, stops = np.searchsorted(points, self.lows, "left"), np.searchsorted(points, self.highs, "right")
        counts = stops - starts
        return np.repeat(stops - counts.cumsum(), counts) + np.arange(counts.sum())


@dataclass(frozen=True)
class KeyLine:
    kind: str
    #: The way from a row to the value, through any structs and intervals.
    path: Path
    stored_path: Path
    contigs: tuple[str, ...] = ()

    @staticmethod
    def of(row: Type, key: str, contigs_of: Any) -> KeyLine | None:
        type, path, stored = row.field(key), (row.name_of(key),), (key,)
        while type.kind == "Struct" and type.children and type.genome is None:
            type, path, stored = type.children[0], (*path, type.names[0]), (*stored, type.stored_names[0])  # type: ignore[assignment]
        if type.genome is not None:
            contigs = contigs_of(type.genome)
            return KeyLine("Locus", path, stored, contigs) if contigs else None
        return KeyLine(type.kind, path, stored) if type.kind in _ENDS else None

    @property
    def paths(self) -> list[Path]:
        """What a query's filters are asked about."""
        return [(*self.path, "contig"), (*self.path, "position")] if self.kind == "Locus" else [self.path]

    def _line(self, values: pa.Array | pa.ChunkedArray, missing: Any) -> np.ndarray:
        if self.kind.startswith("Float"):
            points = values.cast(pa.float64()).fill_null(missing).to_numpy(zero_copy_only=False)
            return np.where(np.isnan(points), np.inf, points)
        return values.cast(pa.string() if self.kind == "String" else pa.int64()).fill_null(missing).to_numpy(False)

    def points(self, keys: pa.StructArray) -> np.ndarray:
        """Where some sorted keys lie."""
        values, last = pc.struct_field(keys, [0] * len(self.path)), _ENDS[self.kind][1]
        if self.kind != "Locus":
            points = self._line(values, last)
            return np.minimum(points, np.array(last, object)) if self.kind == "String" else points
        contigs, positions = values.flatten()
        # Keys are sorted, so most nodes lie within one contig.
        runs = [(contigs[0], 0, len(contigs))] if len(contigs) and contigs[0] == contigs[-1] else _runs(contigs)
        points = self._line(positions, last).copy()
        for contig, start, stop in runs:
            if contig.is_valid:
                if (rank := _ranks(self.contigs).get(contig.as_py())) is None:
                    raise Damage(f"the contig {contig.as_py()[:80]!r} is not in the genome")
                points[start:stop] += rank << 32
        return points

    def bounds(self, bounds: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each partition's first and last point. An end that is open or exclusive only makes these loose."""
        first, last = _ENDS[self.kind]
        ranks = _ranks(self.contigs)

        def point(value: Any, default: Any) -> Any:
            if self.stored_path[0] not in value:
                return default
            for name in self.stored_path:
                if (value := value[name]) is None:
                    return last
            if self.kind == "Locus":
                return (ranks[value["contig"]] << 32) + value["position"] if value["contig"] in ranks else default
            if self.kind == "String":
                return min(value, last)
            if self.kind.startswith("Int"):
                return int(value)
            return last if value == "NaN" else np.dtype(self.kind.lower()).type(value)

        dtype = object if self.kind == "String" else type(first)
        starts, ends = [point(b["start"], first) for b in bounds], [point(b["end"], last) for b in bounds]
        return np.array(starts, dtype), np.array(ends, dtype)

    def ranges(self, boxes: pa.Table) -> Ranges | None:
        """The ranges that hold all of `Where.boxes(*self.paths)`, or None if they would rule out nothing."""
        if self.kind == "Locus":
            return self._locus_ranges(*boxes.columns)
        # Hail orders text by UTF-16 units in places, which agrees with SQL's order only below the surrogates.
        beyond = (pc.match_substring_regex(column, r"[^\x00-\x{d7ff}]") for column in boxes.columns)
        if self.kind == "String" and any(pc.any(found).as_py() for found in beyond):
            return None
        return Ranges.merging(*map(self._line, boxes.columns, _ENDS[self.kind]))

    def _locus_ranges(self, *columns: pa.ChunkedArray) -> Ranges | None:
        # A box without limits admits a missing locus too, which lies past every contig.
        if pc.any(functools.reduce(pc.and_, map(pc.is_null, columns))).as_py():
            return None
        names, ranks = _alphabetical(self.contigs)
        places = []
        for column, end, side in zip(columns, _ENDS["String"], ("left", "right"), strict=False):
            encoded = column.fill_null(end).combine_chunks().dictionary_encode()
            found = np.searchsorted(names, encoded.dictionary.to_numpy(False), side)  # type: ignore[call-overload]
            places.append(found[encoded.indices.to_numpy()])
        counts = np.maximum(places[1] - places[0], 0)
        if counts.sum() > MOST_RANGES:
            return None
        box = np.repeat(np.arange(len(counts)), counts)
        starts = ranks[np.arange(len(box)) + (places[0] + counts - np.cumsum(counts))[box]] << 32
        lows, highs = (
            self._line(c, end).clip(*_POSITIONS)[box] for c, end in zip(columns[2:], _POSITIONS, strict=True)
        )
        return Ranges.merging(starts + lows, starts + highs)


def _runs(values: pa.Array) -> list[tuple[Any, int, int]]:
    """Each run of equal values, with its start and stop."""
    encoded = pc.run_end_encode(values)
    stops = encoded.run_ends.to_pylist()
    return list(zip(encoded.values, [0, *stops], stops, strict=False))


@functools.lru_cache(maxsize=8)
def _ranks(contigs: tuple[str, ...]) -> dict[str, int]:
    return {name: rank for rank, name in enumerate(contigs)}


@functools.lru_cache(maxsize=8)
def _alphabetical(contigs: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    names = np.array(contigs, object)
    ranks = np.argsort(names)
    return names[ranks], ranks
