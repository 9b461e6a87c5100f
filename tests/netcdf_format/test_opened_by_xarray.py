"""`ds.sql` reads a file directly only when that gives exactly xarray's values."""

import os

import numpy as np
import pytest
import xarray as xr

from sciduck_nb.formats.xarray.arrays import LazyArray, array_of
from sciduck_nb.formats.xarray.graph import DaskArray
from tests.netcdf_format.helpers import climate

PACKED = {"dtype": "i2", "scale_factor": np.float32(0.01), "add_offset": np.float32(280), "_FillValue": -999}


def is_direct(dataset):
    return not isinstance(array_of(dataset.air.variable, "air"), LazyArray | DaskArray)


def check(dataset):
    xr.testing.assert_equal(dataset.sql("FROM ds").to_xarray().air, dataset.air.compute())


@pytest.mark.parametrize("chunks", [None, {}, {"time": 4}])
@pytest.mark.parametrize(
    ("engine", "format", "encoding"),
    [
        ("netcdf4", "NETCDF4", {"zlib": True, "chunksizes": (4, 3, 2)}),
        ("netcdf4", "NETCDF3_CLASSIC", PACKED),
        ("h5netcdf", "NETCDF4", PACKED),
        ("scipy", "NETCDF3_64BIT", {"_FillValue": 1e20}),
    ],
)
@pytest.mark.filterwarnings("ignore:The specified chunks")
def test_untouched_and_sliced_variables(tmp_path, engine, format, encoding, chunks):
    climate().to_netcdf(tmp_path / "a.nc", format=format, encoding={"air": encoding})
    with xr.open_dataset(tmp_path / "a.nc", engine=engine, chunks=chunks) as dataset:
        assert is_direct(dataset)
        for changed in (
            dataset.isel(time=slice(1, 5), lon=slice(1, 4)),
            dataset.isel(lat=[2, 1]),
            dataset + 1,
            dataset,
        ):
            check(changed)


def test_a_group(tmp_path):
    climate(seed=1).to_netcdf(tmp_path / "a.nc")
    climate().to_netcdf(tmp_path / "a.nc", group="a/b", mode="a")
    with xr.open_dataset(tmp_path / "a.nc", group="a/b") as dataset:
        assert is_direct(dataset)
        check(dataset)


def test_many_files(tmp_path):
    for year in range(2000, 2003):
        encoding = {"air": {"zlib": True, "chunksizes": (2, 2, 5)}}
        climate(str(year), year - 1996, year).to_netcdf(tmp_path / f"{year}.nc", encoding=encoding)
    with xr.open_mfdataset(f"{tmp_path}/*.nc") as dataset:
        assert is_direct(dataset)
        for changed in (dataset, dataset.isel(time=slice(2, 9)), dataset * 2, dataset.roll(time=4)):
            check(changed)
    with xr.open_mfdataset(f"{tmp_path}/*.nc", preprocess=lambda part: part - 273) as dataset:
        check(dataset)


def test_a_file_replaced_while_open(tmp_path):
    climate().to_netcdf(tmp_path / "a.nc")
    climate(seed=1).to_netcdf(tmp_path / "b.nc")
    with xr.open_dataset(tmp_path / "a.nc") as dataset:
        os.replace(tmp_path / "b.nc", tmp_path / "a.nc")
        with open(tmp_path / "a.nc", "rb"):
            check(dataset)
        xr.testing.assert_equal(dataset, climate())
