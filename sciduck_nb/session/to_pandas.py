"""Numeric results as a DataFrame by way of Arrow, which DuckDB fills on all its threads."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

#: For these, the result is the same as DuckDB's own conversion.
PLAIN_TYPES = {
    "FLOAT", "DOUBLE", "TIMESTAMP", "TINYINT", "SMALLINT", "INTEGER", "BIGINT",
    "UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT",
}  # fmt: skip


def to_frame(rows: pa.Table) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(rows.column_names, map(_values, rows.columns), strict=True)), copy=False)


def _values(column: pa.ChunkedArray) -> Any:
    if column.null_count and pa.types.is_integer(column.type):
        return pd.arrays.IntegerArray(_values(column.fill_null(0)), column.is_null().to_numpy())
    return np.require(column.to_numpy(), requirements="W")
