"""A result as a polars DataFrame."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from sciduck_nb.errors import ResultShapeError, require
from sciduck_nb.session.to_xarray import values_of
from sciduck_nb.sql.scope import Origin
from sciduck_nb.tables import distinct_names


def to_polars(rows: pa.Table) -> Any:
    polars = require("polars", "polars")
    # polars has durations, but refuses Arrow's intervals.
    columns = [
        pa.array(values_of(column.combine_chunks(), Origin())) if pa.types.is_interval(column.type) else column
        for column in rows.columns
    ]
    try:
        return polars.from_arrow(pa.table(columns, distinct_names(rows.column_names)))
    except polars.exceptions.ComputeError:
        raise ResultShapeError(
            "polars cannot hold a UNION, or an INTERVAL inside a list or struct. Unnest it, or cast it to VARCHAR."
        ) from None
