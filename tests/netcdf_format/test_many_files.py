"""Many files as one table, against xarray."""

import numpy as np
import pytest
import xarray as xr

import sciduck_nb
from tests.conftest import FIXTURES
from tests.netcdf_format.helpers import assert_rows, climate
from tests.remote.web import WebServer


@pytest.fixture
def read(con, tmp_path):
    """Writes the datasets, and queries them as `f`."""

    def read(datasets, query="FROM f", arguments="", **options):
        for number, dataset in enumerate(datasets):
            dataset.to_netcdf(tmp_path / f"{number}.nc", **options)
        return con.sql(query.replace("FROM f", f"FROM read_netcdf('{tmp_path}/*.nc'{arguments})"))

    return read


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_each_file_has_its_own_encoding(con, tmp_path, calendar):
    parts = [climate(f"{year}-02-25", year - 1995, year, calendar) for year in (2002, 2000, 2001)]
    packing = {"dtype": "i2", "_FillValue": -99}
    parts[0].to_netcdf(tmp_path / "a.nc", encoding={"air": {**packing, "scale_factor": 0.1}}, format="NETCDF3_CLASSIC")
    parts[1].to_netcdf(tmp_path / "b.nc", encoding={"air": {"zlib": True, "chunksizes": (2, 3, 2)}})
    parts[2].to_netcdf(tmp_path / "c.nc", encoding={"air": {**packing, "add_offset": 200.0, "chunksizes": (4, 2, 5)}})
    expected = xr.concat([xr.load_dataset(tmp_path / f"{name}.nc") for name in "bca"], "time").air
    result = con.sql(f"FROM '{tmp_path}/*.nc'")
    assert_rows(result, expected)
    assert list(result.to_xarray().time.values) == list(expected.time.values)


def test_a_time_filter_skips_files(read, tmp_path):
    encoding = {"air": {"zlib": True}}
    parts = [climate(str(year), seed=year) for year in range(2000, 2005)]
    result = read(parts, "SELECT filename, max(air) FROM f WHERE year(time) = 2003 GROUP BY 1", encoding=encoding)
    assert result.fetchall() == [(str(tmp_path / "3.nc"), parts[3].air.max())]
    assert (result.stats.chunks_read, result.stats.chunks_total) == (1, 5)


def test_lists_registration_and_urls(con):
    paths = [str(FIXTURES / f"netcdf/air_{year}.nc") for year in (2003, 2001)]
    expected = xr.concat([xr.load_dataset(path) for path in paths], "time").air
    assert_rows(con.sql("FROM read_netcdf(?)", [[*paths, paths[0]]]), expected)
    con.register("years", str(FIXTURES / "netcdf/air_200[13].nc"))
    assert_rows(con.sql("FROM years"), expected)
    assert con.sql("SELECT count(DISTINCT filename) FROM years").fetchall() == [(2,)]
    with WebServer(FIXTURES / "netcdf", listing=True) as server:
        assert_rows(con.sql(f"FROM '{server.url}/air_200[13].nc'"), expected)


def test_a_new_file_is_noticed(read):
    assert read([climate()], "SELECT count(DISTINCT time), max(filename[-4:]) FROM f").fetchall() == [(6, "0.nc")]
    assert read([climate(), climate("2001")], "SELECT count(DISTINCT time) FROM f").fetchall() == [(12,)]


def test_a_file_for_each_variable_and_period(read):
    air, rain = climate(steps=10), climate("2000-01-04", steps=9, seed=1).rename(air="rain")
    parts = [
        air.isel(time=slice(5)),
        air.isel(time=slice(5, None)),
        rain,
        xr.Dataset({"area": air.air[0, :, :] * 0 + 2}),
    ]
    parts[3] = parts[3].drop_vars("time")
    merged = xr.merge([air, rain], join="outer")
    assert_rows(read(parts, "SELECT time, lat, lon, air FROM f"), merged.air)
    assert_rows(read([], "SELECT time, lat, lon, rain FROM f"), merged.rain)
    assert read([], "SELECT max(area) FROM f").fetchall() == [(2,)]


def test_a_file_for_each_variable(read):
    both = read([climate(), climate(seed=1).rename(air="rain")])
    assert_rows(both, climate().air)
    assert_rows(both, climate(seed=1).air.rename("rain"))


def test_a_scalar_time_in_each_file(read):
    whole = climate()
    assert_rows(read([whole.isel(time=step) for step in (3, 1, 0, 2, 5, 4)]), whole.air)


def test_an_unlimited_dimension_without_a_coordinate(read):
    parts = [climate(seed=seed).drop_vars("time") for seed in range(3)]
    assert_rows(read(parts, unlimited_dims=["time"]), xr.concat(parts, "time").air)


def test_the_true_time_is_auxiliary(read):
    parts = [climate(year, 1).rename(time="step") for year in ("2001", "2000")]
    parts = [part.assign_coords(centred=("step", part.step.values), step=[0.0]) for part in parts]
    result = read(parts, "SELECT year(centred), count(*) FROM f GROUP BY 1 ORDER BY 1")
    assert result.fetchall() == [(2000, 20), (2001, 20)]


def test_members_stack_along_a_new_dimension(read):
    parts = [climate(seed=seed) for seed in range(3)]
    with pytest.raises(sciduck_nb.Error, match="concat_dim := 'member'"):
        read(parts)
    assert_rows(read([], arguments=", concat_dim := 'member'"), xr.concat(parts, "member").air)


def test_a_scalar_that_differs_follows_its_file(read):
    parts = [climate(str(2000 + n)).assign_coords(height=2.0, version=n) for n in range(2)]
    result = read(parts, "SELECT DISTINCT year(time), height, version FROM f ORDER BY 1")
    assert result.fetchall() == [(2000, 2, 0), (2001, 2, 1)]


def test_groups_follow_their_files(con, tmp_path):
    parts = [climate("2001"), climate("2000", 3, seed=1)]
    for number, part in enumerate(parts):
        xr.DataTree.from_dict({"/": part.coords.to_dataset(), "/sky": part}).to_netcdf(tmp_path / f"{number}.nc")
    assert_rows(con.sql(f"FROM read_netcdf('{tmp_path}/*.nc', group_path := 'sky')"), xr.concat(parts, "time").air)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (climate("2000-01-06"), r"0\.nc and .*1\.nc overlap"),
        (climate("2001").assign_coords(lat=[1.0, 2, 3, 4]), r"lat in .*1\.nc differs"),
        (climate("2001").isel(lon=[0, 1]), r"lon in .*1\.nc differs"),
        (climate("2001", calendar="noleap"), "noleap calendar in .*1.nc"),
        (climate("2001").assign(air=lambda ds: ds.air.assign_attrs(units="degC")), "in K in .* in degC"),
        (climate("2001").transpose("lat", ...), "has the dimensions"),
    ],
)
def test_files_that_do_not_fit_are_refused(read, second, message):
    with pytest.raises(sciduck_nb.Error, match=message):
        read([climate(), second], "SELECT avg(air) FROM f").fetchall()


def test_overlaps_are_kept_when_asked(read):
    result = read([climate(), climate("2000-01-06")], "SELECT count(*) FROM f", ", concat_dim := 'time'")
    assert result.fetchall() == [(12 * 20,)]


def test_a_mask_must_be_the_same_in_every_file(read):
    parts = [climate(str(2000 + n)).assign(same=("lat", np.ones(4)), moved=("lat", np.ones(4) * n)) for n in range(2)]
    assert read(parts, "SELECT sum(same) FROM f").fetchall() == [(4,)]
    with pytest.raises(sciduck_nb.Error, match=r"moved in .*1\.nc differs"):
        read([], "SELECT sum(moved) FROM f").fetchall()


def test_no_match(read):
    with pytest.raises(sciduck_nb.Error, match="No file matches"):
        read([])


@pytest.mark.slow
def test_on_a_cluster(con):
    distributed = pytest.importorskip("distributed")
    pattern = FIXTURES / "netcdf/air_*.nc"
    queries = [
        f"SELECT max(air) FROM '{pattern}'",
        f"SELECT max(air) FROM nearest('{pattern}', (SELECT 30 lat, 90 lon))",
    ]
    expected = [con.sql(query).fetchall() for query in queries]
    with distributed.Client(n_workers=1, host="127.0.0.1", dashboard_address=None):
        assert [con.sql(query).fetchall() for query in queries] == expected


def test_files_run_across_the_calendar_reform(read):
    parts = []
    for year in (1700, 1500):
        edges = xr.date_range(str(year), periods=3, calendar="standard", use_cftime=True).values
        part = xr.Dataset({"v": ("time", [1, 2]), "time_bnds": (("time", "nv"), [edges[:2], edges[1:]])})
        parts.append(part.assign_coords(time=("time", edges[:2], {"bounds": "time_bnds"})))
        parts[-1].time.encoding["units"] = f"days since {year}-01-01"
    expected = xr.concat(parts[::-1], "time")
    assert [time for time, _ in read(parts, "FROM f ORDER BY time").fetchall()] == list(expected.time.values)
    bounds = read(parts, "SELECT time_bnds FROM f ORDER BY time, nv", ", array_path := 'time_bnds'")
    assert [edge for (edge,) in bounds.fetchall()] == list(expected.time_bnds.values.flat)


def test_a_variable_added_in_later_files_keeps_filename(read, tmp_path):
    parts = [climate("2000"), climate("2001").assign(wind=lambda ds: ds.air * 2)]
    counts = read(parts, "SELECT filename, count(wind) FROM f GROUP BY 1 ORDER BY 1").fetchall()
    assert counts == [(str(tmp_path / "0.nc"), 0), (str(tmp_path / "1.nc"), parts[1].wind.count())]


def test_a_grid_may_differ_in_its_last_bits(read):
    later = climate("2001")
    later = later.assign_coords(lat=np.nextafter(later.lat.values, 0))
    assert read([climate(), later], "SELECT count(*), count(DISTINCT lat) FROM f").fetchall() == [(240, 4)]
