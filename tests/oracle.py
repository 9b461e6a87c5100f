"""Plain DuckDB on native tables, as the independent answer."""

import math

import duckdb
import pyarrow as pa

from tests.conftest import OFFLINE


def native(**tables):
    """A DuckDB connection holding each Dataset or DataFrame as an ordinary table."""
    connection = duckdb.connect(config=OFFLINE)
    for name, table in tables.items():
        if hasattr(table, "data_vars"):
            widest = max(table.data_vars.values(), key=lambda variable: variable.ndim)
            auxiliary = [key for key in table.coords if key not in table.dims]
            frame = table.to_dataframe(dim_order=widest.dims).reset_index()
            frame = frame[[*widest.dims, *auxiliary, *table.data_vars]]
            times = frame.select_dtypes("datetime").columns
            table = pa.Table.from_pandas(frame.astype(dict.fromkeys(times, "M8[us]")), preserve_index=False)
        connection.register("incoming", table)
        connection.execute(f'CREATE TABLE "{name}" AS FROM incoming')
    return connection


def _sort_key(row):
    rounded = [(value is None, f"{value + 0.0:+.5e}" if isinstance(value, float) else str(value)) for value in row]
    return rounded, [value for value in row if isinstance(value, float)]


def _close(got, expected):
    if isinstance(got, float) and isinstance(expected, float):
        return math.isclose(got, expected, rel_tol=1e-7, abs_tol=1e-7) or (got != got and expected != expected)
    return got == expected


def assert_same(result, reference, query, ordered=False):
    """The same names, types and rows as `query` gives on the reference connection."""
    answer = reference.execute(query)
    assert result.columns == [column[0] for column in answer.description], query
    assert result.types == [str(column[1]) for column in answer.description], query
    expected, got = answer.fetchall(), result.fetchall()
    if not ordered:
        expected, got = sorted(expected, key=_sort_key), sorted(got, key=_sort_key)
    assert len(got) == len(expected), f"{query}\n{result.explain()}"
    for ours, theirs in zip(got, expected, strict=True):
        assert all(map(_close, ours, theirs)), f"{query}\n{ours} != {theirs}\n{result.explain()}"
