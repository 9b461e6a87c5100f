"""Every format gives the same rows from a server as from disk."""

import h5py
import numpy as np
import pytest

from tests.remote import servers
from tests.remote.formats import QUERIES, check_query, local_answer, write_formats
from tests.remote.web import WebServer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return write_formats(tmp_path_factory.mktemp("formats"))


@pytest.mark.parametrize("name", QUERIES)
def test_over_http(con, sources, name):
    with WebServer(sources, listing=True) as web:
        web.fail("", 503, times=2)
        check_query(con, name, web.url, local_answer(con, name, sources))


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["s3", "az", "hf", "sftp"])
def test_over_the_other_schemes(con, sources, scheme, tmp_path):
    start = {"s3": servers.moto, "az": servers.azurite, "hf": servers.hub, "sftp": servers.sshd}[scheme]
    with start(sources, *[tmp_path] * (scheme in ("hf", "sftp"))) as served:
        con.sql(f"CREATE SECRET ({'TYPE s3, ' * (scheme == 's3')}{served.secret})")
        for name in QUERIES:
            check_query(con, name, served.url, local_answer(con, name, sources))


def test_a_registered_source_keeps_its_storage_options(con, sources):
    with WebServer(sources, listing=True) as web:
        web.allows = lambda request: request.headers["X-Key"] == "k"
        con.register("sea", f"{web.url}/ocean.zarr", storage_options={"headers": {"X-Key": "k"}})
        got = con.sql("SELECT max(sst) FROM sea").fetchall()
    assert got == con.sql("SELECT max(sst) FROM sea", tables={"sea": sources / "ocean.zarr"}).fetchall()


def test_part_of_a_large_file_is_read_by_ranges(con, server):
    values = np.random.default_rng(0).random(2_000_000)
    with h5py.File(server.root / "large.h5", "w") as file:
        file.create_dataset("v", data=values, chunks=(10_000,))
    query = f"SELECT v FROM h5_read('{server.url}/large.h5', h5_index(), '/v') WHERE index BETWEEN 1000000 AND 1049999"
    np.testing.assert_array_equal(con.sql(query).to_arrow()["v"], values[1_000_000:1_050_000])
    assert server.bytes_sent < values.nbytes / 10
