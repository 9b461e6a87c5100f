"""`to_xarray` and `to_pandas` of a slice. The answers are those that its rows would give."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from sciduck_nb.plan.classes import Unfoldable
from sciduck_nb.plan.slices import Slice
from sciduck_nb.plan.view import plain_column
from sciduck_nb.scan.streams import POSITION
from sciduck_nb.session.to_pandas import column_values, frame_of
from sciduck_nb.session.to_xarray import attrs_of, coordinate_dims, dimensions, to_dataset, values_of
from sciduck_nb.sql.scope import Origin, Outputs
from sciduck_nb.tables import fold_case


def slice_frame(box: Slice) -> pd.DataFrame:
    if not box.frame.table.complete:
        raise Unfoldable("where a block's rows start is not known before it is read")
    along = {name: box.frame.label_dims(item) for name, item in box.items.items()}
    labels = {
        name: _labels(box, name, tuple(dims))
        for name, dims in along.items()
        if dims and 4 * math.prod(box.sizes[dim] for dim in dims) <= box.selection.count
    }
    # Text and categories are repeated by their positions.
    repeated = {
        name: (values if isinstance(values, np.ndarray) else np.arange(len(values), dtype=np.int32)).reshape(
            [size if dim in (along[name] or ()) else 1 for dim, size in box.sizes.items()]
        )
        for name, values in labels.items()
    }
    arrays = box.arrays([name for name in along if name not in labels], repeated)

    def column(name: str) -> Any:
        values = arrays[name]
        if name in labels:
            return values.data if isinstance(labels[name], np.ndarray) else labels[name].take(values.data)
        return pd.arrays.IntegerArray(values.data, values.mask) if _has_nulls(values) else values.data

    return frame_of({name: column(name) for name in along})


def _labels(box: Slice, name: str, dims: tuple[str, ...]) -> Any:
    rows = box.labels([name], dims)
    rows = rows.sort_by([(position, "ascending") for position in rows.column_names[1:]])
    values = column_values(rows.column(0), box.types[name])
    if isinstance(values, pd.Series):
        return values.to_numpy() if values.dtype == object else values.array
    return values


def slice_dataset(box: Slice, outputs: Outputs, dims: str | Sequence[str] | None) -> xr.Dataset:
    origins = {name: outputs.get(fold_case(name), Origin()) for name in box.items}
    axes = {dim: _source_dim(box, dim) for dim in dimensions(dims, origins)}
    kept = [dim for dim, size in box.sizes.items() if size > 1 or dim in axes.values()]
    if sorted(kept) != sorted(axes.values()):
        raise Unfoldable("the dimensions are not the grid's")
    along = {name: coordinate_dims(origins[name], origins, list(axes)) for name in origins if name not in axes}
    coords = {
        name: _coordinate(box, outputs, name, {dim: axes[dim] for dim in own})
        for name, own in ({dim: (dim,) for dim in axes} | along).items()
        if own is not None
    }
    variables = {}
    for name, masked in box.arrays([name for name in along if name not in coords]).items():
        values = masked.data
        if _has_nulls(masked):
            values = values_of(pa.array(values.ravel(), mask=masked.mask.ravel()), origins[name]).copy()
        values = values.reshape([box.sizes[dim] for dim in kept]).transpose([kept.index(dim) for dim in axes.values()])
        variables[name] = list(axes), values, attrs_of(origins[name])
    return xr.Dataset(variables, coords)


def _source_dim(box: Slice, name: str) -> str:
    field = box.frame.table.by_name.get(fold_case(plain_column(box.items[name]) or ""))
    if field is None or field.role != "dimension" or len(field.dims) != 1:
        raise Unfoldable("a dimension is computed")
    return field.dims[0]


def _coordinate(box: Slice, outputs: Outputs, name: str, axes: dict[str, str]) -> xr.Variable:
    rows = box.labels(list(dict.fromkeys([*axes, name])), tuple(axes.values()))
    placed = to_dataset(rows, outputs, list(axes))
    if name in axes and not (np.diff(placed[f"{POSITION}0"].values) > 0).all():
        raise Unfoldable("an axis is not in the grid's order")
    return placed.variables[name]


def _has_nulls(values: np.ma.MaskedArray) -> bool:
    return values.dtype.kind != "f" and bool(values.mask.any())
