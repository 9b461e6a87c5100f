"""xarray objects and data frames whose columns could lose something on the way in."""

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

from sciduck_nb import Error


def column(values, query="SELECT v FROM ds ORDER BY x"):
    return [value for (value,) in xr.Dataset({"v": ("x", values)}).sql(query).fetchall()]


def test_a_reader_can_be_queried_twice(con):
    con.register("r", pa.table({"a": [1, 2]}).to_reader())
    assert [con.sql("SELECT sum(a) FROM r").fetchall() for _ in range(2)] == [[(3,)], [(3,)]]


def test_pandas_types_that_duckdb_lacks(con):
    frame = pd.DataFrame(
        {
            "big": np.array([1, 2], ">i4"),
            "bin": pd.cut([1, 9], [0, 2]),
            "month": pd.PeriodIndex(["2020-01", None], freq="M"),
            "sparse": pd.arrays.SparseArray([0, 1.5], fill_value=0),
        }
    )
    dtypes = list(frame.dtypes)
    assert con.sql("FROM f", tables={"f": frame}).fetchall() == [(1, "(0, 2]", "2020-01", 0), (2, None, None, 1.5)]
    assert list(frame.dtypes) == dtypes


def test_categories_that_are_numbers_stay_numbers():
    assert column(pd.Categorical([10, 2, None])) == [10, 2, None]
    assert column(pd.Categorical([10, 2, None]), "SELECT avg(v) FROM ds") == [6]


def test_text_that_is_not_utf8_shows_as_escapes():
    assert column(np.array(["a", "\udcff", b"\xff", None], object)) == ["a", "\\udcff", "\\xff", None]


def test_a_dask_array_is_not_cut_to_the_dtype_it_declares():
    numbers = da.arange(4, chunks=2)
    assert column(numbers.map_blocks(lambda block: block * 2.0, dtype=int)) == [0, 2, 4, 6]
    with pytest.raises(Error, match="float64 values.*int64"):
        column(numbers.map_blocks(lambda block: block / 2, dtype=int))
    with pytest.raises(Error, match="v in ds holds Python objects of type int"):
        column(numbers.astype(object))


@pytest.mark.parametrize("query", ["SELECT v FROM {}", "SELECT count(*) FROM {} WHERE v > INTERVAL 1 MICROSECOND"])
def test_durations_are_exact_or_refused(con, store, query):
    exact, finer = (np.array([step, "NaT"], "m8[ns]") for step in (2000, 1500))
    assert column(exact) == [pd.Timedelta(2000), None]
    store.add("native/v", finer, "x")
    store.add("counted/v", [1500], "x", {"units": "nanoseconds", "dtype": "timedelta64[ns]"})
    tables = {"variable": xr.Dataset({"v": ("x", finer)}), "axis": xr.Dataset({"a": ("v", [1, 2])}, {"v": finer})}
    stored = [f"read_zarr('{store.path}', group_path := '{name}')" for name in ("native", "counted")]
    for source in (*tables, *stored):
        with pytest.raises(Error, match="parts of a microsecond"):
            con.sql(query.format(source), tables=tables).fetchall()
    assert store.column("native/v", ", decode_times := false")[1] == [1500, None]
    assert store.column("counted/v", ", decode_times := false")[1] == [1500]


def test_a_tree_finds_a_variable_whose_name_is_not_ascii():
    tree = xr.DataTree.from_dict({"a": xr.Dataset({"Δ": ("x", [1, 2])}), "b": xr.Dataset({"v": ("x", [5])})})
    assert tree.sql("SELECT sum(Δ) FROM ds").fetchall() == [(3,)]
