"""`to_zarr` and `COPY ... TO 'x.zarr'`."""

import numpy as np
import pytest
import xarray as xr

from sciduck_nb import Error
from sciduck_nb.session import gridding, to_zarr


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_dataset_survives_the_round_trip(con, weather, tmp_path, zarr_format):
    weather = weather.drop_vars("area").assign_coords(zone=("lat", np.array(list("aabbcc"), object)), height=2.0)
    con.sql("FROM w", tables={"w": weather}).to_zarr(tmp_path / "w.zarr", zarr_format=zarr_format, chunks={"time": 5})
    written = xr.open_zarr(tmp_path / "w.zarr")
    xr.testing.assert_equal(written, weather)
    assert (written.air.attrs["units"], written.air.dtype, written.air.encoding["chunks"]) == ("K", "f4", (5, 6, 8))


def test_a_large_result_goes_through_files(con, tmp_path, monkeypatch):
    monkeypatch.setattr(gridding, "MOST_BYTES_IN_MEMORY", 1000)
    query = "SELECT i // 1000 AS y, i % 1000 AS x, i FROM range(1200000) t(i) WHERE i <> 5 ORDER BY i DESC"
    con.sql(query).to_zarr(tmp_path / "big.zarr", dims=["y", "x"])
    expected = np.arange(1200000.0)
    expected[5] = np.nan
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "big.zarr").i, expected.reshape(-1, 1000))
    assert [path.name for path in tmp_path.iterdir()] == ["big.zarr"]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_types_and_nulls_are_kept(con, tmp_path, zarr_format):
    query = """FROM (VALUES
        ('a', 9007199254740993, 0::UTINYINT, true, TIMESTAMP '2020-01-01 00:00:00.25', INTERVAL 90 MINUTE, 'é', 1.5),
        ('b', NULL, 255, false, NULL, NULL, '', NULL),
        ('c', 0, NULL, true, TIMESTAMP '1999-01-01', INTERVAL 2 DAY, 'z', 0))
        t(k, big, byte, flag, seen, lag, text, d)"""
    con.sql(query).to_zarr(tmp_path / "t.zarr", dims="k", zarr_format=zarr_format)
    read = con.sql(f"SELECT k, big, byte, flag, seen, lag, text, d FROM '{tmp_path}/t.zarr' ORDER BY k")
    assert read.fetchall() == con.sql(query).fetchall()
    written = xr.open_zarr(tmp_path / "t.zarr").load()
    assert written.drop_vars("text").isnull().sum().to_array().sum() == 5
    assert written.seen[0] == np.datetime64("2020-01-01T00:00:00.25")
    assert written.lag[0] == np.timedelta64(90, "m")


def test_model_calendars_are_kept(con, tmp_path):
    times = xr.date_range("2000-02-28", periods=4, calendar="360_day", use_cftime=True)
    dataset = xr.Dataset({"a": ("time", [1, 2, 3, 4])}, {"time": times})
    con.sql("FROM d", tables={"d": dataset}).to_zarr(tmp_path / "d.zarr")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "d.zarr"), dataset)


def test_copy(con, weather, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    con.register("w", weather)
    query = "SELECT month(time) AS month, lat, avg(air) AS air FROM w WHERE lat > $south GROUP BY ALL"
    assert con.sql(f"COPY ({query}) TO 'm.zarr'", {"south": 15}).fetchall() == [(48,)]
    expected = weather.air[:, :4].mean("lon").groupby("time.month").mean()
    xr.testing.assert_allclose(xr.open_zarr("m.zarr").air, expected)
    con.sql("CREATE TABLE t AS SELECT 1 AS x, 2 AS y, 3 AS v")
    con.sql("COPY t (x, v) TO 'm.zarr' WITH (DIMS (x), OVERWRITE, CHUNKS {'x': 1}, ZARR_FORMAT 2)")
    assert con.sql("FROM 'm.zarr'").fetchall() == [(1, 3)]
    con.sql("COPY t TO $path (FORMAT zarr, DIMS ['y', 'x'])", {"path": "plain"})
    assert xr.open_zarr("plain").v.dims == ("y", "x")
    con.sql("COPY (SELECT count(*) AS n FROM t) TO 'n.zarr'; COPY t TO 'csv.zarr' (FORMAT csv)")
    assert (xr.open_zarr("n.zarr").n == 1) and (tmp_path / "csv.zarr").read_text() == "x,y,v\n1,2,3\n"
    con.sql("COPY (FROM t WHERE false) TO 'empty.zarr' (DIMS x)")
    assert xr.open_zarr("empty.zarr").sizes == {"x": 0}


def test_nothing_is_replaced_or_left_behind(con, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    con.sql("COPY (SELECT 1 AS x, 2 AS v) TO 'old.zarr' (DIMS x)")
    (tmp_path / "notes.zarr").mkdir()
    (tmp_path / "notes.zarr/mine.txt").write_text("")
    before = sorted(tmp_path.rglob("*"))
    for statement, message in {
        "(SELECT 1 AS v) TO 'old.zarr'": "already exists.*overwrite",
        "(SELECT 1 AS v) TO 'old.zarr' (OVERWRITE false)": "already exists",
        "(SELECT 1 AS v) TO 'notes.zarr' (OVERWRITE)": "not a Zarr store",
        "(SELECT 1 AS x, * FROM range(2)) TO 'old.zarr' (OVERWRITE, DIMS x)": "x=1 appears more than once",
        "(SELECT error('no') || 'x' AS v) TO 'old.zarr' (OVERWRITE)": "no",
        "(SELECT [1] AS v) TO 'new.zarr'": "cannot hold v",
        "(SELECT 1 AS \"../v\") TO 'new.zarr'": "another name",
        "(SELECT 'infinity'::TIMESTAMP AS v) TO 'new.zarr'": "infinite time",
        "(SELECT unnest(['', '<NULL>', NULL]) AS v) TO 'new.zarr' (DIMS v)": "no text to stand for NULL",
        "(FROM range(2)) TO 'new.zarr'": "Pass dims",
        "(SELECT 1 AS v) TO 'new.zarr' (OVERWRIT)": "Did you mean overwrite",
        "(SELECT 1 AS v) TO 'absent/new.zarr'": "Cannot write",
    }.items():
        with pytest.raises(Error, match=message):
            con.sql(f"COPY {statement}")
    assert sorted(tmp_path.rglob("*")) == before
    con.sql("COPY (SELECT x, v + 1 AS v FROM 'old.zarr') TO 'old.zarr' (OVERWRITE)")
    assert con.sql("FROM 'old.zarr'").fetchall() == [(1, 3)]


@pytest.mark.parametrize("name", ["data.nc", "data.zarr.zip", "data.H5AD"])
def test_csv_never_replaces_a_scientific_file(con, tmp_path, name):
    (tmp_path / name).write_text("precious")
    with pytest.raises(Error, match="COPY cannot write"):
        con.sql(f"COPY (SELECT 1 AS x) TO '{tmp_path / name}'")
    assert (tmp_path / name).read_text() == "precious"


def test_xarray_opens_an_empty_result_of_model_dates(tmp_path):
    ds = xr.Dataset({"v": ("time", [1.0])}, {"time": xr.date_range("2000", periods=1, calendar="noleap")})
    ds.sql("FROM ds WHERE v < 0").to_zarr(tmp_path / "a.zarr")
    assert xr.open_zarr(tmp_path / "a.zarr").sizes == {"time": 0}


def test_missing_model_dates_are_refused(tmp_path):
    ds = xr.Dataset({"v": ("time", [1.0, 2.0])}, {"time": xr.date_range("2000", periods=2, calendar="noleap")})
    with pytest.raises(Error, match="missing model dates"):
        ds.sql("SELECT time, lag(time) OVER (ORDER BY time) AS last FROM ds").to_zarr(tmp_path / "a.zarr", dims="time")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("text", ["", "<NULL>"])
def test_null_text_is_not_empty_text(con, tmp_path, zarr_format, text):
    query = f"FROM (VALUES (0, 0, '{text}'), (0, 1, NULL), (1, 0, 'a')) t(y, x, s)"
    con.sql(query).to_zarr(path := tmp_path / "t.zarr", dims=["y", "x"], zarr_format=zarr_format)
    assert con.sql(f"SELECT s FROM '{path}' ORDER BY y, x").fetchall() == [(text,), (None,), ("a",), (None,)]
    assert xr.open_zarr(path).s.load().fillna("?").values.tolist() == [[text, "?"], ["a", "?"]]


def test_chunks_are_written_in_batches(con, weather, tmp_path, monkeypatch):
    monkeypatch.setattr(to_zarr, "BATCH_CHUNKS", 5)
    air = weather.air[:7].reset_coords(drop=True)
    air.sql("FROM ds").to_zarr(tmp_path / "w.zarr", chunks={"time": 3, "lat": 4, "lon": 5})
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "w.zarr").air, air)
