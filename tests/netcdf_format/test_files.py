"""One file, against xarray and the netCDF library."""

import os

import cftime
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

import sciduck_nb
from tests.conftest import FIXTURES, shared
from tests.netcdf_format.helpers import assert_rows, climate
from tests.remote.web import WebServer

FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4_CLASSIC", "NETCDF4"]
TAI = "ta_Amon_TaiESM1_historical_r1i1p1f1_gn_185001-201412.nc"


def rows(con, query, path):
    return con.sql(query, tables={"f": str(path)}).fetchall()


@pytest.mark.parametrize(
    ("name", "select", "expected"),
    [
        ("oisst_reduced.nc", "count(*), count(sst), avg(sst), count(ice)", (16200, 11752, 12.99408, 2934)),
        ("oisst_reduced.nc", "min(time)::VARCHAR", ("1981-12-31 00:00:00",)),
        ("ostia_monthly.nc", "count(*), count(surface_temperature)", (419904, 308934)),
        (
            "ostia_monthly.nc",
            "avg(surface_temperature), typeof(min(forecast_reference_time))",
            (300.80844, "TIMESTAMP"),
        ),
        ("A1B_north_america.nc", "count(*), avg(air_temperature), min(height)", (435120, 286.47764, 1.5)),
        ("A1B_north_america.nc", "min(time)::VARCHAR", ("1860-06-01 00:00:00",)),
        ("nemo_1m_20150101-20150201_grid-T.nc", "count(*), count(tos), avg(tos)", (118800, 65183, 14.12744)),
        ("nemo_1m_20150101-20150201_grid-T.nc", "month(min(time_centered)), max(nav_lat) > 89", (1, True)),
        ("vlstr_type.nc", "count(*), string_agg(DISTINCT expver, ' ' ORDER BY expver)", (150, "AB ABC ABCD")),
        (TAI, "count(*), avg(ta), min(time)::VARCHAR", (23760, 257.20711, "1850-01-16 12:00:00")),
    ],
)
def test_real_files_through_every_door(con, name, select, expected):
    path = shared(f"real/netcdf/{name}")
    con.register("registered", path)
    with xr.open_dataset(path) as dataset:
        for source in (f"'{path}'", f"read_netcdf('{path}')", "registered", "ds"):
            (row,) = con.sql(f"SELECT {select} FROM {source}", tables={"ds": dataset}).fetchall()
            assert row == pytest.approx(expected, abs=1e-5), source


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("unlimited", [False, True])
def test_every_type_in_every_format(con, tmp_path, format, unlimited):
    wide = ["u1", "u2", "u4", "i8", "u8"] if format in ("NETCDF4", "NETCDF3_64BIT_DATA") else []
    types, values = ["i1", "i2", "i4", "f4", "f8", *wide], np.arange(15).reshape(5, 3)
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=format) as file:
        for dim, size in {"t": None if unlimited else 5, "x": 3, "letters": 7}.items():
            file.createDimension(dim, size)
        for type in types:
            file.createVariable(type, type, ("t", "x"))[:] = values
        names = np.array(["", "Zürich".encode(), "a'b"], "S7")
        file.createVariable("name", "S1", ("x", "letters"))[:] = names.view("S1").reshape(3, 7)
        file.createVariable("level", "f8")[...] = 2.5
    found = rows(con, f"SELECT name, level, {', '.join(types)} FROM f WHERE t > 0 ORDER BY t, x", tmp_path / "a.nc")
    assert found == [(["", "Zürich", "a'b"][n % 3], 2.5, *[n] * len(types)) for n in range(3, 15)]


def test_a_lone_record_variable_is_not_padded(con, tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("t", None), file.createDimension("x", 3)
        file.createVariable("v", "i2", ("t", "x"))[:] = np.arange(12).reshape(4, 3)
    assert rows(con, "SELECT list(v ORDER BY t, x) FROM f", tmp_path / "a.nc") == [(list(range(12)),)]


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_unwritten_cells_are_null(con, tmp_path, format):
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=format) as file:
        file.createDimension("t", None)
        file.createVariable("long", "f4", "t")[:] = [1, 2, 3]
        file.createVariable("short", "f8", "t")[:1] = [7]
        file.createVariable("never", "i4", "t")
    found = rows(con, "SELECT long, short, never FROM f ORDER BY t", tmp_path / "a.nc")
    assert found == [(1, 7, None), (2, None, None), (3, None, None)]


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_no_records(con, tmp_path, format):
    climate().isel(time=slice(0)).to_netcdf(tmp_path / "a.nc", format=format, unlimited_dims=["time"])
    assert rows(con, "SELECT count(*), avg(air), min(time) FROM f", tmp_path / "a.nc") == [(0, None, None)]


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf", "scipy"])
def test_packed_values_are_xarrays(con, tmp_path, engine):
    path = tmp_path / "it's [a] größe*.NC"
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -999}
    climate().to_netcdf(tmp_path / "a.nc", engine=engine, encoding={"air": packing}, unlimited_dims=["time"])
    expected = xr.load_dataset(tmp_path / "a.nc").air
    os.rename(tmp_path / "a.nc", path)
    assert_rows(con.sql("FROM read_netcdf(?)", [str(path)]), expected)


def test_groups_and_user_types(con, tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 2), file.createDimension("y", 3)
        file.createVariable("x", "f4", "x")[:] = [10, 20]
        file.createVariable("y", "i2", ("x", "y"))[:] = np.arange(6).reshape(2, 3)
        group = file.createGroup("a").createGroup("b")
        pair = np.dtype([("n", "i4"), ("v", "f8")], align=True)
        group.createVariable("pair", group.createCompoundType(pair, "pair_t"), "x")[:] = np.array(
            [(1, 2), (3, 4)], pair
        )
        ragged = group.createVariable("ragged", group.createVLType("i4", "ragged_t"), "x")
        ragged[0], ragged[1] = np.int32([1, 2]), np.int32([3])
        group.createVariable("text", str, "x")[:] = np.array(["é", ""], object)
        group.createVariable("big", ">f8", "x", endian="big", zlib=True)[:] = [1.5, 2.5]
    expected = [(10, 1.5, {"n": 1, "v": 2}, [1, 2], "é"), (20, 2.5, {"n": 3, "v": 4}, [3], "")]
    assert con.sql("FROM read_netcdf(?, group_path := 'a/b')", [str(tmp_path / "a.nc")]).fetchall() == expected
    assert rows(con, "SELECT x, big FROM f.a.b", tmp_path / "a.nc") == [(10, 1.5), (20, 2.5)]
    assert con.sql("SELECT sum(y_1) FROM read_netcdf(?, array_path := 'y')", [str(tmp_path / "a.nc")]).fetchall() == [
        (15,)
    ]


def test_hdf5_without_dimensions(con, tmp_path):
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file["v"] = np.eye(3)
        file["gone"] = h5py.SoftLink("/nowhere")
    assert rows(con, "SELECT sum(v) FROM f WHERE phony_dim_0 = phony_dim_1", tmp_path / "a.nc") == [(3,)]


def test_selectors(con):
    def read(arguments):
        return con.sql(f"FROM read_netcdf(?, {arguments})", [str(FIXTURES / "netcdf/model_360_day.nc")]).fetchall()

    assert len(read("table_name := 'time_lat_lon'")) == len(read("dims := ['time', 'lat', 'lon']")) == 360 * 40
    assert len(read("bounds := [['time', '2000-02-30', '2000-03-01'], ['lat', '0', '0']]")) == 16
    assert read("decode_times := false, bounds := [['time', '59', '59']]")[0][0] == 59
    with pytest.raises(sciduck_nb.Error, match="time_lat_lon"):
        read("table_name := 'nothing'")


@pytest.mark.parametrize("name", ["air_2001.nc", "model_360_day.nc"])
def test_damaged_files(con, tmp_path, name):
    data, rng = (FIXTURES / "netcdf" / name).read_bytes(), np.random.default_rng(0)
    for length in (0, 3, 30, len(data) // 2, len(data) - 8):
        (tmp_path / "cut.nc").write_bytes(data[:length])
        with pytest.raises(sciduck_nb.Error, match="cut.nc"):
            rows(con, "SELECT avg(air) FROM f", tmp_path / "cut.nc")
    failures = 0
    for place in set(rng.integers(0, 600, 40)):
        (tmp_path / f"{place}.nc").write_bytes(data[:place] + bytes([data[place] ^ 0x80]) + data[place + 1 :])
        try:
            rows(con, "SELECT avg(air), max(time) FROM f", tmp_path / f"{place}.nc")
        except sciduck_nb.Error:
            failures += 1
    assert failures > 5


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"<html>Please log in</html>", "web page"), (b"GRIB" + bytes(20), "GRIB"), (None, "no such file")],
)
def test_other_files_are_named(con, tmp_path, content, message):
    if content:
        (tmp_path / "a.nc").write_bytes(content)
    with pytest.raises(sciduck_nb.Error, match=message):
        rows(con, "FROM f", tmp_path / "a.nc")


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_a_rewritten_file_is_read_afresh(con, tmp_path, format):
    path = tmp_path / "a.nc"
    climate().to_netcdf(path, format=format)
    os.utime(path, (0, 0))  # Two writes may fall in one tick of the file system's clock.
    before = con.sql("FROM read_netcdf(?)", [str(path)])
    assert_rows(before, climate().air)
    climate("2010", seed=1).to_netcdf(path, format=format)
    assert_rows(con.sql("FROM read_netcdf(?)", [str(path)]), climate("2010", seed=1).air)
    with pytest.raises(sciduck_nb.Error, match="changed"):
        before.fetchall()


@pytest.mark.parametrize("format", ["NETCDF3_64BIT", "NETCDF4"])
def test_remote_files_are_read_in_part(con, tmp_path, format):
    values = np.random.default_rng(0).random((40, 200, 200), "f4")
    chunks = {"v": {"zlib": True, "complevel": 1, "chunksizes": (1, 200, 200)}} if format == "NETCDF4" else {}
    xr.Dataset({"v": (("t", "y", "x"), values)}).to_netcdf(tmp_path / "a.nc", format=format, encoding=chunks)
    with WebServer(tmp_path) as server:
        assert con.sql(f"SELECT max(v) FROM '{server.url}/a.nc' WHERE t = 20").fetchall() == [(values[20].max(),)]
        assert server.bytes_sent < values.nbytes / 5


@pytest.mark.parametrize(
    "reference", ["2000-01-31_06:30:00", "2000/01/31 06:30", "20000131T063000Z", "20000131 0630", "20000131"]
)
def test_reference_dates_as_models_write_them(con, tmp_path, reference):
    xr.Dataset({"t": ("x", [2.0], {"units": f"hours since {reference}"})}).to_netcdf(tmp_path / "a.nc")
    expected = "2000-01-31 02:00:00" if reference == "20000131" else "2000-01-31 08:30:00"
    assert con.sql(f"SELECT t::VARCHAR FROM '{tmp_path}/a.nc'").fetchall() == [(expected,)]


def test_a_variable_with_one_dimension_twice_is_found_by_name(con, tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("level", 2)
        file.createVariable("ozone", "f4", ("level",))[:] = [1, 2]
        file.createVariable("kernel", "f4", ("level", "level"))[:] = [[1, 2], [3, 4]]
    con.register("a", str(tmp_path / "a.nc"))
    for source in ("a", f"'{tmp_path}/a.nc'"):
        assert con.sql(f"SELECT sum(kernel) FROM {source}").fetchall() == [(10,)]


@pytest.mark.parametrize("reference", ["0001-01-01", "1850-01-01"])
@pytest.mark.parametrize("name", ["time", "onset"])
def test_dates_before_the_gregorian_reform(con, tmp_path, reference, name):
    dates, units = [cftime.DatetimeGregorian(*day) for day in ((1500, 2, 29), (1900, 1, 1))], f"days since {reference}"
    xr.Dataset({name: ("time", cftime.date2num(dates, units), {"units": units})}).to_netcdf(tmp_path / "a.nc")
    found = con.sql(f"SELECT {name} FROM read_netcdf('{tmp_path}/a.nc', array_path := '{name}') ORDER BY 1")
    assert found.fetchall() == [(date,) for date in dates]


def test_an_early_date_in_a_timestamp_column_raises(con, tmp_path):
    days = np.zeros(100_000)
    days[500] = -200_000
    xr.Dataset({"onset": ("x", days, {"units": "days since 1850-01-01"})}).to_netcdf(tmp_path / "a.nc")
    with pytest.raises(sciduck_nb.Error, match="onset in .* before 1582-10-15"):
        rows(con, "SELECT min(onset) FROM f", tmp_path / "a.nc")


def test_scalars_and_encoded_text_beside_the_only_table(con, tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 1), file.createDimension("letters", 6)
        file.createVariable("p0", "f8")[...] = 1000
        site = file.createVariable("site", "S1", ("x", "letters"))
        site._Encoding = "latin-1"
        site[:] = np.array(["Zürich"])
    assert con.sql(f"SELECT site, p0 FROM '{tmp_path}/a.nc'").fetchall() == [("Zürich", 1000)]


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_float_profiles_with_an_empty_history(con, tmp_path, format):
    """As Argo lays them out. The history's table has the fewest cells, and a blank flag is missing."""
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=format) as file:
        for dim, size in {"N_HISTORY": None, "N_PROF": 2, "N_LEVELS": 2}.items():
            file.createDimension(dim, size)
        file.createVariable("HISTORY_PRES", "f4", ("N_HISTORY", "N_PROF"))
        file.createVariable("LATITUDE", "f8", ("N_PROF",))[:] = [10, 20]
        file.createVariable("TEMP", "f4", ("N_PROF", "N_LEVELS"))[:] = [[1, 2], [3, 4]]
        file.createVariable("QC", "S1", ("N_PROF", "N_LEVELS"), fill_value=b" ")[:] = [["1", "4"], ["1", " "]]
    assert rows(con, "SELECT LATITUDE FROM f", tmp_path / "a.nc") == [(10,), (20,)]
    assert rows(con, "SELECT TEMP, QC FROM f", tmp_path / "a.nc") == [(1, "1"), (2, "4"), (3, "1"), (4, None)]


@pytest.mark.parametrize("compression", ["zlib", "zstd", "bzip2", "blosc_lz4", "szip"])
def test_every_compressor_after_a_checksum(con, tmp_path, compression):
    """The netCDF library applies Fletcher-32 first, where h5py applies it last."""
    values = np.arange(9000) % 50
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("x", len(values))
        options = {"compression": compression, "fletcher32": True, "chunksizes": (2048,)}
        file.createVariable("v", "i4", ("x",), **options)[:] = values
    assert rows(con, "SELECT list(v ORDER BY x) FROM f", tmp_path / "a.nc") == [(values.tolist(),)]
