"""Damaged, absurd and forbidden files, under caps on memory and time."""

import struct
import zlib

import h5py
import netCDF4
import numpy as np
import pytest

import sciduck_nb
from tests.faults import outcomes
from tests.netcdf_format.helpers import climate

FORMATS = ["NETCDF3_CLASSIC", "NETCDF4"]


def sparse(path, sizes, variables):
    """A few kilobytes that claim any number of cells."""
    with netCDF4.Dataset(path, "w") as file:
        for dim, size in sizes.items():
            file.createDimension(dim, size)
        for name, (type, dims, attrs) in variables.items():
            chunks = [min(sizes[dim], 1 << 20) if dim == dims[-1] else 1 for dim in dims]
            file.createVariable(name, type, dims, zlib=True, chunksizes=chunks).setncatts(attrs)


def test_absurd_and_forbidden_files(tmp_path):
    time = ("f8", ("time",), {"units": "days since 2000-01-01"})
    for name in ("long_1", "long_2"):
        sparse(tmp_path / f"{name}.nc", {"time": 1 << 36}, {"time": time, "v": ("f4", ("time",), {})})
    sparse(tmp_path / "wide.nc", {"y": 1 << 40, "x": 1 << 40}, {"v": ("f4", ("y", "x"), {})})
    sparse(tmp_path / "text.nc", {"x": 2, "letters": 1 << 35}, {"v": ("S1", ("x", "letters"), {})})
    sparse(tmp_path / "bomb.nc", {"x": 1000}, {"v": ("f4", ("x",), {})})
    with h5py.File(tmp_path / "bomb.nc", "r+") as file:
        file["v"].id.write_direct_chunk((0,), zlib.compress(bytes(50 << 20), 1))
    with h5py.File(tmp_path / "deep.nc", "w") as file:
        file.create_group("g/" * 100)
    (tmp_path / "dims.nc").write_bytes(b"CDF\x01" + struct.pack(">III", 0, 10, 2**32 - 1) + bytes(64))
    climate().to_netcdf(tmp_path / "records.nc", format="NETCDF3_CLASSIC", unlimited_dims=["time"])
    with open(tmp_path / "records.nc", "r+b") as file:
        file.write(b"CDF\x01" + struct.pack(">I", 2**31))
    climate().to_netcdf(tmp_path / "locked.nc")
    (tmp_path / "locked.nc").chmod(0)
    expected = {
        "DESCRIBE '@/long_1.nc'": None,
        "FROM '@/long_1.nc' LIMIT 1": None,
        "FROM '@/long_*.nc'": "limit",
        "FROM read_netcdf('@/long_1.nc', bounds := [['time', '2000-01-01', '2000-01-02']])": "limit",
        "FROM '@/wide.nc'": "wide.nc",
        "FROM '@/text.nc'": "text.nc has strings past",
        "FROM '@/bomb.nc'": "bomb.nc",
        "FROM '@/deep.nc'": "64 levels",
        "FROM '@/dims.nc'": "damaged",
        "FROM '@/records.nc'": "damaged",
        "FROM '@/locked.nc'": "ermission",
    }
    messages = outcomes(query.replace("@", str(tmp_path)) for query in expected)
    for (query, part), message in zip(expected.items(), messages, strict=True):
        assert message is None if part is None else part in (message or ""), (query, message)


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_flipped_bits(tmp_path, format):
    dataset = climate().assign_coords(site=("lat", ["a", "bb", "", "d"]))
    dataset.to_netcdf(tmp_path / "a.nc", format=format, unlimited_dims=["time"])
    data, rng, steps = (tmp_path / "a.nc").read_bytes(), np.random.default_rng(0), []
    for number, place in enumerate(rng.choice(np.flatnonzero(np.frombuffer(data, "u1")), 150)):
        flipped = bytes([data[place] ^ 1 << rng.integers(8)])
        (tmp_path / f"{number}.nc").write_bytes(data[:place] + flipped + data[place + 1 :])
        steps.append(f"SELECT *, site FROM '{tmp_path}/{number}.nc'")
    assert any(outcomes(steps))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("change", ["deleted", "replaced"])
def test_a_file_that_goes_before_its_turn(con, tmp_path, format, change):
    for year in (2000, 2001):
        climate(f"{year}-01-01").to_netcdf(tmp_path / f"{year}.nc", format=format)
    result = con.sql(f"SELECT avg(air) FROM '{tmp_path}/*.nc'")
    (tmp_path / "2001.nc").unlink()
    if change == "replaced":
        climate("2001-01-01", steps=9, seed=1).to_netcdf(tmp_path / "2001.nc", format=format)
    with pytest.raises(sciduck_nb.Error, match="changed"):
        result.fetchall()
    assert con.sql(f"SELECT count(*) FROM '{tmp_path}/2000.nc'").fetchall() == [(120,)]
