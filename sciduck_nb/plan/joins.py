"""Narrows a grid's scan to the cells that a small table joins with."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from sciduck_nb.plan.frame import Condition, Frame
from sciduck_nb.plan.select import can_probe, coordinates_ref, position_columns
from sciduck_nb.plan.small_sides import LOOK, ROW, by_dims, long_position, optional_sides, small_sides
from sciduck_nb.scan.selection import Cells
from sciduck_nb.sql import tree
from sciduck_nb.sql.tree import Binding, Node

MOST_MATCHES = 4_000_000
#: Below this, an in-memory grid is joined faster than it is pruned.
FEWEST_CELLS = 200_000


def prune_by_joins(frame: Frame) -> None:
    selection = frame.scan.selection
    assert selection is not None
    stored = any(not field.is_label and field.array.edges is not None for field in frame.table.columns)
    if not stored and selection.count < FEWEST_CELLS:
        return
    for keys, ties in small_sides(frame):
        matches = [found for group in by_dims(frame, ties) if (found := _match(frame, keys, *group)) is not None]
        for cells in _cells(matches):
            frame.scan.selection = selection = selection.among(cells)
    for keys, ties in optional_sides(frame):
        for dims, conditions in by_dims(frame, ties):
            if len(dims) == 1:
                _match(frame, keys, dims, conditions)


def _match(frame: Frame, keys: Binding, dims: tuple[str, ...], conditions: list[Condition]) -> pd.DataFrame | None:
    """Each pair of a key's number and positions that meet the conditions."""
    selection, lowered = frame.scan.selection, [c.lowered for c in conditions if c.lowered]
    if found := long_position(frame, lowered[0]):
        return _match_positions(frame, keys, *found)
    if selection is None or not can_probe(frame, dims, lowered, selection):
        return None
    source = coordinates_ref(frame, selection, dims, lowered)
    most = max(MOST_MATCHES, len(selection.positions[dims[0]]))
    sql = f"SELECT 1 FROM source JOIN other ON condition LIMIT {most + 1}"
    probe = tree.query(sql, source=source, other=keys, condition=tree.all_of(lowered))
    probe["select_list"] = [*position_columns(dims), tree.column(ROW), tree.column(LOOK)]
    rows = frame.context.attempt(frame.context.prober.arrow, probe)
    if rows is None or len(rows) > most:
        return None
    *columns, looks = (column.to_numpy() for column in rows.columns)
    pairs = pd.DataFrame(dict(zip([*dims, ROW], columns, strict=True)), copy=False)
    if len(dims) == 1:
        # A sum of 64-bit hashes stands for the rows that each position matches.
        fingerprints = np.zeros(frame.table.sizes[dims[0]], np.uint64)
        np.add.at(fingerprints, pairs[dims[0]].to_numpy(), pd.util.hash_array(looks + 1))
        for condition in conditions:
            condition.matches = dims[0], fingerprints
    return pairs


def _match_positions(frame: Frame, keys: Binding, dim: str, theirs: Node) -> pd.DataFrame | None:
    """The keys themselves are the positions."""
    sql = f"SELECT TRY_CAST(key AS BIGINT) AS place, {ROW} FROM other WHERE place >= 0 AND place < size"
    probe = tree.query(sql, key=theirs, other=keys, size=tree.parameter(frame.table.sizes[dim]))
    rows = frame.context.attempt(frame.context.prober.arrow, probe)
    return None if rows is None else rows.rename_columns([dim, ROW]).to_pandas()


def _cells(matches: list[pd.DataFrame]) -> Iterator[Cells]:
    """Points across as many of the dimensions as stay few enough, and the rest on their own."""
    joined = None
    for pairs in sorted(matches, key=len):
        if joined is None:
            joined = pairs
            continue
        rows, own = joined[ROW].to_numpy(), pairs[ROW].to_numpy()
        counts = np.bincount(own, minlength=rows.max(initial=0) + 1)
        if counts[rows].sum() > MOST_MATCHES:
            yield _points(pairs)
        elif counts.max() > 1:
            joined = joined.merge(pairs, on=ROW)
        else:
            # One match for each key, as points have, needs no hashing.
            places = np.zeros(len(counts), np.int64)
            places[own] = np.arange(len(own))
            matched = counts[rows] > 0
            columns = {name: joined[name].to_numpy()[matched] for name in joined.columns}
            taken = places[columns[ROW]]
            columns.update({dim: pairs[dim].to_numpy()[taken] for dim in pairs.columns if dim != ROW})
            joined = pd.DataFrame(columns, copy=False)
    if joined is not None:
        yield _points(joined)


def _points(pairs: pd.DataFrame) -> Cells:
    dims = tuple(name for name in pairs.columns if name != ROW)
    return Cells(dims, tuple(pairs[dim].to_numpy() for dim in dims))
