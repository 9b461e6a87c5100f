"""`to_xarray` and `to_pandas` of a box skip the rows, and give the answer that the rows would."""

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import sciduck_nb
from sciduck_nb.plan import slices
from sciduck_nb.session.to_pandas import to_frame
from sciduck_nb.session.to_xarray import to_dataset


@pytest.fixture(autouse=True)
def taken(monkeypatch):
    """Whether a call has skipped the rows."""
    log, original = [], slices.fill
    monkeypatch.setattr(slices, "FEWEST_CELLS", 1)
    monkeypatch.setattr(slices, "fill", lambda *job: (original(*job), log.append(job))[0])
    return lambda: bool(log)


@pytest.fixture(params=["chunked", "stored", "360_day"])
def source(request, weather, tmp_path):
    rng = np.random.default_rng(0)
    ds = weather.assign(flag=(weather.air.dims, rng.integers(0, 4, weather.air.shape, dtype="i2"))).assign_coords(
        height=2.0, band=("lat", np.array(list("aabbcc"), object)), depth=(("lon", "lat"), rng.random((8, 6)))
    )
    if request.param == "360_day":
        ds["time"] = xr.date_range("2000-01-01", periods=24, freq="MS", calendar="360_day", use_cftime=True)
    ds = ds.chunk(time=5, lon=3).assign_coords(band=ds.band)
    if request.param != "stored":
        return ds
    ds.to_zarr(tmp_path / "w.zarr", encoding={"flag": {"_FillValue": 3}}, consolidated=False)
    return tmp_path / "w.zarr"


@pytest.mark.parametrize(
    ("query", "dims", "skips_rows"),
    [
        ("FROM ds", None, True),
        ("SELECT time, lat, lon, sst, flag, depth, band, height FROM ds WHERE month(time) IN (1, 7)", None, True),
        ("SELECT lon AS x, time, lat, air AS a, air AS b, area FROM ds WHERE lat < 35 AND lon <> 20", None, True),
        ("SELECT time, lat, lon, sst - 273.15 AS c, nullif(flag, 1) AS f, air * lat AS w FROM ds", None, True),
        ("SELECT lat, lon, air, height FROM ds WHERE year(time) = 2001 AND month(time) = 2", None, True),
        ("SELECT time, lat, lon, air FROM (FROM ds) AS inside", ["lon", "time", "lat"], True),
        ("SELECT time, lat, lon, air FROM ds WHERE air > 285", None, False),
        ("SELECT time, lat, lon, air FROM ds WHERE lat + lon < 60", None, False),
        ("SELECT time, lat, lon, air > 285 AS warm FROM ds", None, False),
        ("SELECT time, -lat AS lat, lon, air FROM ds", ["time", "lat", "lon"], False),
        ("SELECT time, lat, lon, air FROM ds WHERE lat > 99", None, False),
    ],
)
def test_a_slice_equals_its_rows(con, source, taken, query, dims, skips_rows):
    result = con.sql(query, tables={"ds": source})
    got, expected = result.to_xarray(dims), to_dataset(result.to_arrow(), result._statement.outputs, dims)
    assert taken() == skips_rows
    xr.testing.assert_identical(got, expected)
    assert {name: v.dtype for name, v in got.variables.items()} == {n: v.dtype for n, v in expected.variables.items()}


def test_a_slice_equals_xarrays_and_owns_its_memory(con, weather, taken):
    result = con.sql("SELECT time, lat, lon, air, air AS again FROM ds", tables={"ds": weather})
    got = result.to_xarray()
    assert taken()
    xr.testing.assert_identical(got.air, weather.air)
    got.air.values[...] = 0
    assert weather.air.all() and got.again.all()


def test_repeated_labels_and_failing_expressions_raise_as_rows_do(con, taken):
    ds = xr.Dataset({"v": ("x", [1, 2, 300])}, {"x": pd.Index([5, 5, 6])}).chunk(2)
    with pytest.raises(sciduck_nb.ResultShapeError, match="x=5 appears 2 times"):
        con.sql("FROM ds", tables={"ds": ds}).to_xarray()
    with pytest.raises(sciduck_nb.SqlError, match="300"):
        con.sql("SELECT x, v::TINYINT AS v FROM ds WHERE x = 6", tables={"ds": ds}).to_xarray()


@pytest.mark.parametrize(
    "items",
    [
        "lat, lon, sst, flag",
        "air, air AS again, area, depth, band, height, lon * lat AS product",
        "month(time) AS m, nullif(lon, 20)::INT AS gap, band::ENUM('c', 'b', 'a') AS kind, lat > 20 AS n, -flag",
    ],
)
def test_a_frame_equals_its_rows_in_their_order(con, source, taken, items):
    result = con.sql(f"SELECT {items} FROM ds WHERE month(time) <> 3 AND lon > 0", tables={"ds": source})
    frame = result.to_pandas()
    assert taken()
    pd.testing.assert_frame_equal(frame, to_frame(result.to_arrow(), result._duckdb_types))
    frame.iloc[0] = frame.iloc[-1]


def test_a_frame_equals_xarrays(con, weather, taken):
    frame = con.sql("SELECT time, lat, lon, sst FROM ds", tables={"ds": weather}).to_pandas()
    assert taken()
    pd.testing.assert_frame_equal(frame, weather.sst.to_dataframe().reset_index().astype({"time": "M8[us]"}))


def test_a_slice_larger_than_memory_is_refused_at_once(con):
    huge = xr.DataArray(da.ones((10**5,) * 3, chunks=10**4), dims=("x", "y", "z"), name="v")
    with pytest.raises(sciduck_nb.LimitError, match="to_reader"):
        con.sql("FROM ds", tables={"ds": huge}).to_xarray()


@pytest.mark.parametrize("form", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix, np.asarray])
def test_a_slice_of_an_expression_matrix_includes_its_zeros(con, taken, monkeypatch, form):
    monkeypatch.setattr("sciduck_nb.tables.grid.TINY_CELLS", 0)
    values = np.random.default_rng(0).poisson(0.3, (40, 30)).astype("f4")
    tables = {"a": anndata.AnnData(form(values))}
    result = con.sql("SELECT obs, var, X FROM a.X WHERE obs_idx % 3 = 1 AND var_idx > 4", tables=tables)
    frame = result.to_pandas()
    assert taken()
    pd.testing.assert_frame_equal(frame, to_frame(result.to_arrow(), result._duckdb_types))
    np.testing.assert_array_equal(result.to_xarray().X, values[1::3, 5:])
    assert len(con.sql("SELECT obs, var, X FROM a.X WHERE X > 0", tables=tables).to_pandas()) == (values > 0).sum()
