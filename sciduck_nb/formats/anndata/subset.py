"""The cells or genes that a query's rows name, as a view of the AnnData."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from sciduck_nb.errors import ResultShapeError, listed
from sciduck_nb.scan.selection import Selection
from sciduck_nb.scan.streams import coordinates
from sciduck_nb.tables import Grid, fold_case


def subset(adata: Any, result: Any) -> Any:
    """A view of the cells in a result's `obs_idx` or `obs` column, and the genes in its `var_idx` or `var` column.

    They come in the order in which they first appear. An axis that the result does not name stays whole.
    """
    rows = result.to_pandas() if hasattr(result, "to_pandas") else result
    columns = {fold_case(str(name)): rows[name] for name in rows.columns}
    for axis in ("obs", "var"):
        _check_numbering(axis, getattr(adata, f"{axis}_names"), result)
    cells, genes = _positions("obs", adata.obs_names, columns), _positions("var", adata.var_names, columns)
    if cells is None and genes is None:
        raise ResultShapeError(
            f"The result names no cells or genes: its columns are {listed(rows.columns)}. "
            "Select obs or obs_idx, var or var_idx."
        )
    return adata[slice(None) if cells is None else cells, slice(None) if genes is None else genes]


def _check_numbering(axis: str, names: pd.Index, result: Any) -> None:
    """Positions from a table with other rows, such as raw's genes, would pick the wrong ones."""
    origin = result._statement.outputs.get(f"{axis}_idx") if hasattr(result, "_statement") else None
    grid = origin.table if origin else None
    if isinstance(grid, Grid) and (field := grid.by_name.get(axis)) and len(field.dims) == 1:
        labels = coordinates(grid, Selection.everything(grid.sizes), field.dims, [field.name]).column(0)
        if labels.to_pylist() != list(names):
            raise ResultShapeError(f"{axis}_idx numbers other rows than this AnnData's {axis}. Select only {axis}.")


def _positions(axis: str, names: pd.Index, columns: dict[str, pd.Series]) -> np.ndarray | None:
    labels, positions = columns.get(axis), columns.get(f"{axis}_idx")
    advice = "Pass the AnnData that was queried."
    if positions is not None:
        present = positions.notna()
        if not pd.api.types.is_numeric_dtype(positions) or (positions[present] % 1).any():
            raise ResultShapeError(f"{axis}_idx must hold positions, which are whole numbers. Call labels {axis}.")
        found = positions[present].to_numpy(np.int64)
        if len(outside := found[(found < 0) | (found >= len(names))]):
            raise ResultShapeError(f"{axis}_idx holds {outside[0]}, but {axis} has {len(names)} rows. {advice}")
        if labels is not None and (labels[present].to_numpy(object) != names.to_numpy(object)[found]).any():
            raise ResultShapeError(f"The result's {axis} labels are not those at its {axis}_idx. {advice}")
        return pd.unique(found)
    if labels is None:
        return None
    wanted = pd.Index(labels.dropna().unique())
    if len(absent := wanted[~wanted.isin(names)]):
        raise ResultShapeError(f"{axis} has no label {listed(map(repr, absent), 5)}. {advice}")
    found = names.get_indexer_for(wanted)
    if len(found) > len(wanted):
        repeated = wanted[wanted.isin(names[names.duplicated()])]
        raise ResultShapeError(f"{repeated[0]!r} labels several rows of {axis}. Select {axis}_idx as well.")
    return found
