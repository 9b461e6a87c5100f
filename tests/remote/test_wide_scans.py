"""A block's variables are fetched together."""

import numpy as np
import pytest
import xarray as xr

from tests.remote.web import WebServer


@pytest.mark.parametrize("select", ["v0 + v1 + v2", "sum(v0) + sum(v1) + sum(v2)"])
def test_variables_of_one_block_wait_together(con, tmp_path, select):
    ds = xr.Dataset({f"v{number}": ("x", np.arange(4.0) * 10**number) for number in range(3)})
    ds.chunk(1).to_zarr(tmp_path / "wide.zarr", zarr_format=2)
    with WebServer(tmp_path) as web:
        con.sql("CREATE SECRET (TYPE http, TIMEOUT 3600)")
        result = con.sql(f"SELECT {select} FROM '{web.url}/wide.zarr' WHERE x = 2")
        web.expect_together("/2", 3)
        assert result.fetchall() == [(222,)]
    assert result.stats.chunks_read == 3
