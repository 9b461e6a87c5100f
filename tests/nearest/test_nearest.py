"""Points to cells, against xarray's own selection and against brute force."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sciduck_nb
from tests.conftest import FIXTURES, shared


@pytest.fixture
def globe():
    rng = np.random.default_rng(0)
    coords = {
        "time": pd.date_range("2000", periods=12),
        "lat": np.arange(85.0, -90, -10),
        "lon": np.arange(0.0, 360, 10),
    }
    dims, shape = ("time", "lat", "lon"), (12, 18, 36)
    variables = {
        "t": (dims, rng.random(shape)),
        "n": (dims, rng.integers(0, 9, shape)),
        "z": (dims[1:], rng.random(shape[1:])),
    }
    return xr.Dataset(variables, coords)


def scattered(count, seed=1):
    rng = np.random.default_rng(seed)
    time = pd.Timestamp("2000") + pd.to_timedelta(rng.integers(0, 11 * 86400, count), "s")
    return pd.DataFrame({"time": time, "lat": rng.uniform(-90, 90, count), "lon": rng.uniform(-180, 180, count)})


def selected(globe, points):
    wrapped = points.assign(lon=(points.lon + 5) % 360 - 5)
    return globe.sel({name: xr.DataArray(wrapped[name].values, dims="point") for name in points}, method="nearest")


def haversine(lat, lon, other_lat, other_lon):
    lat, lon, other_lat, other_lon = (np.radians(np.asarray(a, float)) for a in (lat, lon, other_lat, other_lon))
    half = np.sin((lat - other_lat) / 2) ** 2 + np.cos(lat) * np.cos(other_lat) * np.sin((lon - other_lon) / 2) ** 2
    return 2 * 6371.0088 * np.arcsin(np.sqrt(half))


def run(con, query, grid, points):
    return con.sql(query, tables={"g": grid, "p": pd.DataFrame(points)})


@pytest.mark.parametrize("form", ["memory", "chunked", "unlike chunks", "-180..180", "netcdf"])
def test_positions_and_times(con, globe, form, tmp_path):
    grid, points = globe, scattered(500)
    if form == "chunked":
        grid = globe.chunk(time=5, lat=7, lon=10)
    elif form == "unlike chunks":
        grid = globe.assign(t=globe.t.chunk(time=1), n=globe.n.transpose().chunk(lon=4))
    elif form == "-180..180":
        grid = globe.assign_coords(lon=(globe.lon + 180) % 360 - 180).sortby("lon")
    elif form == "netcdf":
        globe.to_netcdf(grid := tmp_path / "g.nc", encoding={"t": {"zlib": True, "chunksizes": (5, 7, 10)}})
    found, expected = run(con, "FROM nearest(g, p) ORDER BY point", grid, points).to_pandas(), selected(globe, points)
    for name in ("t", "n", "z"):
        np.testing.assert_array_equal(found[name], expected[name])
    np.testing.assert_array_equal(found.grid_time, expected.time)
    np.testing.assert_array_equal(found.lon, points.lon)
    np.testing.assert_allclose(found.distance_km, haversine(points.lat, points.lon, expected.lat, expected.lon), 1e-6)


def test_free_dimensions_expand_prune_and_fold(con, globe):
    grid, points = (
        globe.chunk(time=4, lat=6, lon=6),
        {"name": ["a", "b"], "Latitude": [84, -84], "Longitude": [-1, 301]},
    )
    query = "SELECT name, avg(t) FROM nearest(g, p) WHERE day(time) <= 4 GROUP BY name ORDER BY name"
    result = run(con, query, grid, points)
    expected = [globe.t.sel(lat=lat, lon=lon)[:4].mean().item() for lat, lon in ((85, 0), (-85, 300))]
    assert [row[1] for row in result.fetchall()] == pytest.approx(expected)
    assert result.stats.chunks_read == 2
    series = run(con, "SELECT point, time, t FROM nearest(g, p)", grid, points).to_xarray()
    np.testing.assert_array_equal(series.t.sel(point=1), globe.t.sel(lat=-85, lon=300))
    assert len(run(con, "SELECT name, z FROM nearest(g, p)", grid, points).fetchall()) == 2


def test_only_the_chunks_hit_are_computed(con, globe):
    computed = []

    def note(block):
        computed.append(block.shape)
        return block

    grid = globe[["t"]].chunk(time=1, lat=6, lon=6)
    grid["t"].data = grid.t.data.map_blocks(note, meta=np.empty((0, 0, 0)))
    run(con, "FROM nearest(g, p)", grid, pd.concat([scattered(3)] * 50)).fetchall()
    assert len(computed) == 3


@pytest.mark.parametrize("chunks", [None, 2])
def test_points_outside_keep_their_rows(con, globe, chunks):
    region = globe.sel(lat=slice(55, 35), lon=[340, 350, 0, 10]).isel(time=0)
    region = region.assign(label=region.n.astype(str).astype(object))
    points = {"lat": [45, 45, 45, 45, 10, None], "lon": [-24, 14, 90, 200, 0, 0]}
    query = "SELECT grid_lon, t IS NULL, n IS NULL, label IS NULL FROM nearest(g, p{}) ORDER BY point"
    grid = region.chunk(chunks) if chunks else region
    inside = [(340, False, False, False), (10, False, False, False)]
    assert run(con, query.format(""), grid, points).fetchall() == inside + [(None, True, True, True)] * 4
    far = run(con, query.format(", max_km := 3000"), grid, points).fetchall()
    assert [row[0] for row in far] == [340, 10, None, None, 0, None]
    assert run(con, "SELECT count(t), count(n), count(*) FROM nearest(g, p)", grid, points).fetchall() == [(2, 2, 6)]


def test_tolerances_and_chosen_columns(con, globe):
    points = {
        "a": [45.0, 47.0, 45.0],
        "b": [0, 0, 0],
        "seen": ["2000-01-02 01:00", "2000-01-02", "2000-01-02 09:00"],
        "t": 1,
    }
    call = "nearest(g, p, lat := 'a', lon := b, time := seen, tolerance := {lat: 1, time: INTERVAL 2 HOUR})"
    found = run(con, f"SELECT t, grid_t FROM {call} ORDER BY point", globe, points).fetchall()
    assert found == [(1, globe.t.sel(lat=45, lon=0, time="2000-01-02").item()), (1, None), (1, None)]
    assert len(run(con, "FROM nearest(g, p, time := NULL)", globe, scattered(2)).fetchall()) == 24


def test_subqueries_ctes_paths_and_model_calendars(con):
    path = FIXTURES / "netcdf/model_360_day.nc"
    query = f"""WITH p AS (SELECT 31 AS lat, -44 AS lon, model_date('2000-02-30 05:00', '360_day') AS time)
        SELECT grid_time::VARCHAR, air FROM nearest('{path}', {{}})"""
    expected = xr.load_dataset(path).air.sel(lat=30, lon=315)[59].item()
    for points in ("p", "(FROM p)"):
        assert con.sql(query.format(points)).fetchall() == [("2000-02-30 00:00:00", expected)]
    with pytest.raises(sciduck_nb.Error, match="model_date"):
        con.sql(f"FROM nearest('{path}', (SELECT 1 AS lat, 1 AS lon, DATE '2000-01-01' AS time))")


@pytest.mark.parametrize("mesh", [False, True])
def test_curvilinear_across_the_date_line(con, mesh):
    ocean = xr.load_dataset(FIXTURES / "netcdf/ocean.nc")
    lat, lon, sst = (ocean[name].values.ravel() for name in ("nav_lat", "nav_lon", "sst"))
    flat = xr.Dataset({"sst": ("cell", sst)}, {"lat": ("cell", lat), "lon": ("cell", lon)})
    rng = np.random.default_rng(2)
    points = pd.DataFrame({"lat": [*rng.uniform(46, 60, 200), -40], "lon": [*rng.uniform(172, 194, 200), 0]})
    points["x"] = 1.5
    grid = flat if mesh else FIXTURES / "netcdf/ocean.nc"
    found = run(con, "SELECT sst FROM nearest(g, p) ORDER BY point", grid, points).to_pandas().sst
    closest = haversine(points.lat.values[:, None], points.lon.values[:, None], lat, lon).argmin(axis=1)
    np.testing.assert_array_equal(found, [*sst[closest[:-1]], np.nan])


def test_a_real_ocean_grid(con):
    path = shared("real/netcdf/nemo_1m_20150101-20150201_grid-T.nc")
    nemo, points = xr.load_dataset(path), scattered(40)[["lat", "lon"]].query("lat > -60")
    found = run(con, "SELECT distance_km FROM nearest(g, p) ORDER BY point", path, points).to_pandas()
    expected = [haversine(lat, lon, nemo.nav_lat, nemo.nav_lon).min() for lat, lon in points.values]
    np.testing.assert_allclose(found.distance_km, expected, 1e-6)


def test_no_points(con, globe):
    assert run(con, "FROM nearest(g, (FROM p LIMIT 0))", globe.chunk(4), scattered(2)).fetchall() == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("nearest(p, g)", "table of points second"),
        ("nearest(p, p)", "grid first"),
        ("nearest(g, (SELECT 1 AS a))", "Pair them"),
        ("nearest(g, p, lot := 'lat')", "no coordinate lot"),
        ("nearest(g, p, lat := 'lot')", "no column lot"),
        ("nearest(g, p, time := 'lat')", "cannot match time"),
        ("nearest(g, p, tolerance := {time: 3})", "INTERVAL"),
        ("nearest(g, p, tolerance := {depth: 3})", "not depth"),
        ("nearest(g)", "arguments"),
    ],
)
def test_mistakes(con, globe, call, message):
    with pytest.raises(sciduck_nb.Error, match=message):
        run(con, f"FROM {call}", globe, scattered(2))


def test_positions_as_variables_repeated_at_every_time(con):
    ocean = xr.load_dataset(FIXTURES / "netcdf/ocean.nc").reset_coords().rename(nav_lat="XLAT", nav_lon="XLONG")
    wrf = xr.concat([ocean, ocean.assign(sst=ocean.sst + 1)], "Time", data_vars="all")
    wrf = wrf.assign_coords(XTIME=("Time", pd.date_range("2000", periods=2)))
    cell = ocean.isel(y=5, x=7)
    points = {"lat": [cell.XLAT.item()], "lon": [cell.XLONG.item()], "time": [pd.Timestamp("2000-01-02")]}
    assert run(con, "SELECT sst FROM nearest(g, p)", wrf, points).fetchall() == [((cell.sst + 1).item(),)]
    wrf.XLAT[1] += 1
    with pytest.raises(sciduck_nb.Error, match="changes along Time"):
        run(con, "FROM nearest(g, p)", wrf, points)


def test_times_as_text_with_and_without_zones(con, globe):
    points = {"time": ["2000-01-02T11:00:00Z", "2000-01-02T11:00:00-05:00", "2000-01-05", None], "lat": 0.0, "lon": 0.0}
    days = run(con, "SELECT day(grid_time), t FROM nearest(g, p) ORDER BY point", globe, points).fetchall()
    assert [day for day, _ in days] == [2, 3, 5, None]
    with pytest.raises(sciduck_nb.Error, match="cannot match time"):
        run(con, "FROM nearest(g, p)", globe, {"time": ["soon"]})
    with pytest.raises(sciduck_nb.Error, match="max_km must be"):
        run(con, "FROM nearest(g, p, max_km := 'far')", globe, points)


def test_the_grid_may_be_a_table_function(con, globe, tmp_path):
    globe.to_netcdf(tmp_path / "g.nc")
    query = "SELECT z FROM nearest(read_netcdf(?, table_name := 'lat_lon'{}), (SELECT 5 AS lat, 10 AS lon))"
    assert con.sql(query.format(""), [str(tmp_path / "g.nc")]).fetchall() == [(globe.z.sel(lat=5, lon=10),)]
    with pytest.raises(sciduck_nb.Error, match="whole grid"):
        con.sql(query.format(", bounds := [['lat', '40', '60']]"), [str(tmp_path / "g.nc")])
