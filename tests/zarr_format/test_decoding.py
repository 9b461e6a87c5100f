"""Missing values, packing and times."""

import math
from datetime import datetime, timedelta

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from sciduck_nb import Error

NAN = math.nan


@pytest.mark.parametrize(
    ("dtype", "values", "attrs", "type", "expected"),
    [
        ("i2", [0, -9], {"_FillValue": -9}, "SMALLINT", [0, None]),
        ("i2", [0, 1], {"_FillValue": 0}, "SMALLINT", [None, 1]),
        ("i8", [2**63 - 1, 2**63 - 2], {"_FillValue": 2**63 - 1}, "BIGINT", [None, 2**63 - 2]),
        ("i2", [1, 2, 3, 4], {"_FillValue": 1, "missing_value": [2, 3]}, "SMALLINT", [None, None, None, 4]),
        ("u1", [0, 255], {"_FillValue": -1, "missing_value": "NaN"}, "UTINYINT", [0, 255]),
        ("f4", [1e20, NAN, 1], {"missing_value": 1e20}, "FLOAT", [None, None, 1]),
        ("f4", [-9999, 1], {"_FillValue": "AAAAAICHw8A="}, "FLOAT", [None, 1]),
        ("i2", [4, -1], {"scale_factor": 0.5, "add_offset": 10, "_FillValue": -1}, "DOUBLE", [12, None]),
        ("f4", [4], {"scale_factor": [0.5]}, "DOUBLE", [2]),
        ("i1", [-2, -1], {"_Unsigned": "true", "_FillValue": -1}, "UTINYINT", [254, None]),
        ("i1", [0, 1], {"dtype": "bool"}, "BOOLEAN", [False, True]),
        ("i2", [5], {"valid_range": [0, 1], "units": "hours"}, "SMALLINT", [5]),
        ("?", [True], {"_FillValue": 1}, "BOOLEAN", [True]),
    ],
)
def test_numbers(store, dtype, values, attrs, type, expected):
    store.add("a", np.array(values, dtype), attrs=attrs)
    assert store.column("a") == (type, expected)


@pytest.mark.parametrize("dtype", ["S2", "U2"])
def test_text_can_be_missing(store, dtype):
    store.add("a", np.array(["ok", " ", "NA"], dtype), attrs={"_FillValue": " ", "missing_value": "NA"})
    assert store.column("a") == ("VARCHAR", ["ok", None, None])


def test_the_zarr_fill_value(any_store):
    any_store.add("zero", [0, 1], fill_value=0)
    any_store.add("nine", [-9, 1], fill_value=-9)
    any_store.add("overridden", [-9.0, 1], attrs={"_FillValue": 1}, fill_value=-9)
    assert any_store.column("zero")[1] == any_store.column("zero", ", mask_fill_value := true")[1] == [0, 1]
    assert any_store.column("nine")[1] == [None if any_store.version == 2 else -9, 1]
    assert any_store.column("nine", ", mask_fill_value := true")[1] == [None, 1]
    assert any_store.column("nine", ", mask_fill_value := false")[1] == [-9, 1]
    assert any_store.column("overridden")[1] == [-9, None]


def test_nan_can_be_kept(store):
    store.add("a", [NAN, -9, 1], attrs={"_FillValue": -9})
    query = "SELECT count(a), isnan(avg(a)) FROM read_zarr($s, array_path := 'a', nan_as_null := {})"
    assert store.rows(query.format("true")) == [(1, False)]
    assert store.rows(query.format("false")) == [(2, True)]


@pytest.mark.parametrize(
    ("units", "calendar", "value", "expected"),
    [
        ("days since 2000-01-01", None, 59.5, datetime(2000, 2, 29, 12)),
        ("Weeks Since 2000-1-1 0:0:0", "Gregorian", 1, datetime(2000, 1, 8)),
        ("hr since 2000-01-01T06:00:00Z", None, -7, datetime(1999, 12, 31, 23)),
        ("min since 2000-01-01 00:00:00 +05:30", None, 0, datetime(1999, 12, 31, 18, 30)),
        ("s since 1992-10-8 15:15:42.5 -6:00", None, 0, datetime(1992, 10, 8, 21, 15, 42, 500000)),
        ("hours since 1900-01-01 00:00:0.0 0:00", None, 1, datetime(1900, 1, 1, 1)),
        ("ms since 1970-01-01 UTC", None, 1, datetime(1970, 1, 1, 0, 0, 0, 1000)),
        ("ns since 1970-01-01", None, 1_600_000_000_000_001_000, datetime(2020, 9, 13, 12, 26, 40, 1)),
        ("hours since 1-1-1 00:00:0.0", "standard", 17067072, datetime(1948, 1, 1)),
        ("days since 1-1-1", "proleptic_gregorian", 365, datetime(2, 1, 1)),
        ("days since 1600-01-01", None, -20000, cftime.DatetimeGregorian(1545, 3, 20)),
        ("days since 2000-01-01", None, 9.97e36, None),
        ("days since 2000-01-01", None, NAN, None),
        ("months since 2000-01-01", None, 3, 3),
        ("m since 2000-01-01", None, 3, 3),
        ("days since 2000-02-30", None, 3, 3),
        ("days since 2000-01-01", "none", 3, 3),
        ("days since 2000-01-01", "360_day", 59, cftime.Datetime360Day(2000, 2, 30)),
        ("d since 2000-01-01", "365_day", 59, cftime.DatetimeNoLeap(2000, 3, 1)),
    ],
)
def test_times(store, units, calendar, value, expected):
    store.add("a", [value], attrs={"units": units, "calendar": calendar})
    assert store.column("a")[1] == [expected]


def test_times_are_masked_and_unpacked_first(store):
    store.add("a", np.int16([3, -1]), attrs={"units": "days since 2000-01-01", "scale_factor": 0.5, "_FillValue": -1})
    assert store.column("a") == ("TIMESTAMP", [datetime(2000, 1, 2, 12), None])
    assert store.column("a", ", decode_times := false") == ("DOUBLE", [1.5, None])
    assert store.column("a", ", decode_times := NULL")[0] == "TIMESTAMP"


def test_a_coordinate_before_the_gregorian_reform_is_not_shifted(store):
    reference, days = "0850-01-01", [0, 400_000]
    store.add("time", days, "time", {"units": f"days since {reference}"})
    store.add("a", [1, 2], "time")
    expected = cftime.num2date(days, f"days since {reference}", "standard")
    assert store.rows("SELECT time FROM $s ORDER BY a") == [(date,) for date in expected]


def test_what_xarray_writes(any_store):
    times = pd.date_range("2000-01-01", periods=2, freq="1501ns")
    days = pd.date_range("2000-01-01", periods=3).values
    dataset = xr.Dataset(
        {
            "lead": ("time", np.array([90, "NaT"], "m8[m]").astype("m8[ns]")),
            "seen": ("time", np.array(["2001-02-03", "NaT"], "M8[ns]")),
            "day_bnds": (("day", "nv"), np.stack([days[:2], days[1:]], 1)),
        },
        {"time": times, "day": ("day", days[:2], {"bounds": "day_bnds"})},
    )
    encoding = {"day": {"units": "hours since 1999-01-01"}}
    dataset.to_zarr(any_store.path, mode="w", zarr_format=any_store.version, encoding=encoding)
    result = any_store.sql("SELECT epoch_ns(time) % 10000, lead, seen FROM $s ORDER BY time")
    assert result.fetchall() == [(0, timedelta(minutes=90), datetime(2001, 2, 3)), (1501, None, None)]
    assert any_store.column("day_bnds")[1][-1] == datetime(2000, 1, 3)


def test_an_unusable_scale_factor_is_an_error(store):
    store.add("a", [1], attrs={"scale_factor": "tenths"})
    with pytest.raises(Error, match="scale_factor is 'tenths'"):
        store.column("a")


@pytest.mark.parametrize(
    ("dtype", "attrs"),
    [
        ("i2", {"scale_factor": 0.1, "add_offset": 273.15}),
        ("i2", {"scale_factor": 0.1, "add_offset": 273.15, "_FillValue": -9, "missing_value": 7}),
        ("f4", {"missing_value": 7}),
    ],
)
def test_large_chunks_decode_as_xarray_does(store, dtype, attrs):
    values = np.random.default_rng(0).integers(-99, 99, (150, 250)).astype(dtype)
    store.add("a", values, "y x", attrs, chunks=(100, 200))
    expected = xr.open_zarr(store.path, consolidated=False).a.values
    assert store.rows("SELECT count(a) FROM $s") == [(np.isfinite(expected).sum(),)]
    np.testing.assert_array_equal(store.sql("FROM $s").to_xarray().a, expected)


@pytest.mark.parametrize("way", ["lazy", "dask", "loaded"])
def test_text_in_a_store_opened_by_xarray(tmp_path, way):
    texts = {"note": ("site", np.array(["é", ""], object)), "title": np.array("survey", object)}
    xr.Dataset(texts, {"site": np.array(["p", "q"], object)}).to_zarr(tmp_path / "a.zarr")
    ds = xr.open_zarr(tmp_path / "a.zarr", chunks={} if way == "dask" else None)
    ds = ds.load() if way == "loaded" else ds
    rows = ds.sql("SELECT site, note, title FROM ds ORDER BY site").fetchall()
    assert rows == [("p", "é", "survey"), ("q", "", "survey")]
    assert ds.sql("SELECT site, note FROM ds WHERE site = 'p'").to_xarray().note.item() == "é"
