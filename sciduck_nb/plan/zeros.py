"""Finds a condition that no zero passes, so that a sparse grid's scan visits only what is stored."""

from __future__ import annotations

import copy

import numpy as np
import pyarrow as pa

from sciduck_nb.plan.frame import Frame
from sciduck_nb.plan.select import can_probe
from sciduck_nb.scan.streams import coordinates
from sciduck_nb.sql import tree
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables.sparse import SparseGrid, is_sparse


def skip_zeros(frame: Frame) -> None:
    """The condition stays in the query, to be tested on the stored entries."""
    if not isinstance(frame.table, SparseGrid):
        return
    for condition in frame.conditions:
        lowered = condition.lowered
        if lowered and condition.required and not (condition.applied or condition.others) and _rejects(frame, lowered):
            frame.table = frame.scan.table = copy.copy(frame.table)
            frame.table.wanted_in = tuple(filter(is_sparse, frame.fields(lowered)))
            return


def _rejects(frame: Frame, lowered: Node) -> bool:
    """Whether the condition fails wherever its matrices are all zero, whatever the labels there."""
    fields, selection = frame.fields(lowered), frame.scan.selection
    matrices, labels = list(filter(is_sparse, fields)), [field for field in fields if field.is_label]
    if not matrices or len(matrices) + len(labels) < len(fields) or selection is None:
        return False
    dims = tuple(dim for dim in frame.table.dims if any(dim in field.dims for field in labels))
    if len(dims) > 1 and not can_probe(frame, dims, [], selection):
        return False
    rows = (
        coordinates(frame.table, selection, dims, [f.name for f in labels]) if dims else pa.table({"sciduck_one": [1]})
    )
    for field in matrices:
        rows = rows.append_column(field.name, field.to_arrow(np.zeros(len(rows), field.array.dtype)))
    frame.context.run_once(lowered)
    probe = tree.query("SELECT 1 FROM source WHERE test LIMIT 1", source=frame.as_source(rows), test=lowered)
    return frame.context.attempt(frame.context.prober.rows, probe) == []
