"""Numeric results as a DataFrame by way of Arrow, which DuckDB fills on all its threads."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa

#: For these, the result is the same as DuckDB's own conversion.
PLAIN_TYPES = {
    "FLOAT", "DOUBLE", "TIMESTAMP", "TINYINT", "SMALLINT", "INTEGER", "BIGINT",
    "UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT",
}  # fmt: skip


def to_frame(rows: pa.Table) -> pd.DataFrame:
    frame = rows.to_pandas()
    for number, column in enumerate(rows.columns):
        if column.null_count and pa.types.is_integer(column.type):
            values = np.array(column.fill_null(0))
            frame.isetitem(number, pd.arrays.IntegerArray(values, np.array(column.is_null())))
    return frame
