"""Stores behind a web server."""

import shutil

import numpy as np
import pytest

from sciduck_nb import Error
from tests.remote.web import WebServer
from tests.zarr_format.stores import OCEAN


@pytest.mark.parametrize("version", [2, 3])
def test_one_step_of_a_consolidated_store_takes_few_requests(con, tmp_path, weather, version):
    weather.to_zarr(
        tmp_path / "w.zarr", zarr_format=version, consolidated=True, encoding={"air": {"chunks": (1, 6, 8)}}
    )
    with WebServer(tmp_path, listing=False) as server:
        got = con.sql(f"SELECT lat, lon, air FROM '{server.url}/w.zarr' WHERE time = '2000-03-01'").to_xarray(
            ["lat", "lon"]
        )
        assert (got.air == weather.air[2]).all()
        assert len(server.requests) <= 10


def test_a_store_that_is_not_consolidated(con, tmp_path):
    shutil.copytree(OCEAN, tmp_path / "o.zarr")
    query = "SELECT time, count(sst), max(level) FROM read_zarr('{}', {}) GROUP BY ALL ORDER BY ALL"
    expected = con.sql(query.format(OCEAN, "array_path := 'sst'")).fetchall()
    with WebServer(tmp_path, listing=True) as server:
        assert con.sql(query.format(f"{server.url}/o.zarr", "table_name := 'time_lat_lon'")).fetchall() == expected
    with WebServer(tmp_path, listing=False) as server:
        url = f"{server.url}/o.zarr"
        assert con.sql(query.format(url, "array_path := 'sst'")).fetchall() == expected
        assert con.sql("SELECT role FROM read_zarr_metadata(?, array_path := 'zonal/wind')", [url]).fetchall() == [
            ("data",)
        ]
        with pytest.raises(Error, match="consolidate_metadata"):
            con.sql(f"FROM '{url}'")
        with pytest.raises(Error, match="no Zarr store"):
            con.sql(f"FROM '{server.url}/absent.zarr'")
        server.fail("sst/c/1", 403, times=100)
        with pytest.raises(Error, match="Cannot read chunk"):
            con.sql(query.format(url, "array_path := 'sst'")).fetchall()


def test_a_zip_is_read_by_range(con, tmp_path):
    shutil.make_archive(tmp_path / "o.zarr", "zip", OCEAN)
    query = "SELECT lat, lon, sst FROM '{}' WHERE month(time) = 2 ORDER BY ALL"
    with WebServer(tmp_path) as server:
        assert con.sql(query.format(f"{server.url}/o.zarr.zip")).fetchall() == con.sql(query.format(OCEAN)).fetchall()


def test_small_inner_chunks_are_fetched_together(store, tmp_path):
    values = np.arange(38 * 50).reshape(38, 50) * (np.arange(50) > 9)
    store.add("a", values, "y x", chunks=(2, 5), shards=(20, 30), compressors=None)
    with WebServer(tmp_path) as server:
        source = f"read_zarr('{server.url}/s.zarr', array_path := 'a')"
        np.testing.assert_array_equal(store.sql(f"FROM {source}").to_xarray().a, values)
        assert len([request for request in server.requests if "/c/" in request.path]) == 8
        assert store.rows(f"SELECT a FROM {source} WHERE y = 21 AND x = 33") == [(values[21, 33],)]
        assert [request.sent for request in server.requests if "/c/" in request.path][9:] == [80]
