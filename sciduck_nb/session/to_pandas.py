"""A result as a DataFrame by way of Arrow, which DuckDB fills on all its threads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

#: For these, the result is the same as DuckDB's own conversion.
PLAIN_TYPES = {
    "float", "double", "timestamp", "timestamp_ns", "tinyint", "smallint", "integer", "bigint",
    "utinyint", "usmallint", "uinteger", "ubigint", "boolean", "enum", "varchar",
}  # fmt: skip
SAMPLED_ROWS = 20_000


def to_frame(rows: pa.Table, types: Sequence[Any]) -> pd.DataFrame:
    """`types` are DuckDB's. Column names are distinct."""
    columns = zip(rows.column_names, rows.columns, types, strict=True)
    return frame_of({name: column_values(column, type) for name, column, type in columns})


def frame_of(columns: dict[str, Any]) -> pd.DataFrame:
    # A copy joins the columns into blocks. Past 100 of them, pandas warns whoever adds another.
    return pd.DataFrame(columns, copy=len(columns) > 50)


def column_values(column: pa.ChunkedArray, type: Any) -> Any:
    if type.id == "enum":
        codes = pa.chunked_array([chunk.indices for chunk in column.chunks], column.type.index_type)
        return pd.Categorical.from_codes(codes.cast(pa.int32()).fill_null(-1), dict(type.children)["values"], True)
    if type.id == "varchar":
        # Sharing one Python object among equal texts pays only where they repeat.
        sample = column[:SAMPLED_ROWS]
        return column.to_pandas(deduplicate_objects=2 * pc.count_distinct(sample).as_py() < len(sample))
    if column.null_count and type.id == "boolean":
        return pd.arrays.BooleanArray(_writable(column.fill_null(False)), _writable(column.is_null()))
    if column.null_count and pa.types.is_integer(column.type):
        return pd.arrays.IntegerArray(_writable(column.fill_null(0)), _writable(column.is_null()))
    return _writable(column)


def _writable(column: pa.ChunkedArray) -> np.ndarray:
    return np.require(column.to_numpy(), requirements="W")
