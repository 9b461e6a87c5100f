"""`to_xarray` of a box skips the rows, and gives the Dataset that the rows would."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sciduck_nb
from sciduck_nb.session import slices
from sciduck_nb.session.to_xarray import to_dataset


@pytest.fixture(autouse=True)
def taken(monkeypatch):
    """Whether each call skipped the rows."""
    log, original = [], slices.slice_of
    monkeypatch.setattr(slices, "FEWEST_CELLS", 1)
    monkeypatch.setattr(slices, "slice_of", lambda *job: (log.append(found := original(*job)), found)[1])
    return lambda: bool(log) and log[-1] is not None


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
