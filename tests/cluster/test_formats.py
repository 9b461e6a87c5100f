"""Every format is scanned by the workers, which reopen their own files with the credentials they were sent."""

import anndata
import dask
import dask.array as da
import numpy as np
import pytest

from sciduck_nb.formats.hail import partition
from tests.remote.formats import QUERIES, check_query, local_answer, write_formats
from tests.remote.web import WebServer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    with WebServer(write_formats(tmp_path_factory.mktemp("formats")), listing=True) as running:
        running.allows = lambda request: request.headers["Authorization"] == "Bearer t0ken"
        yield running


@pytest.mark.parametrize("name", QUERIES)
def test_on_disk_and_behind_a_secret(client, con, web, name):
    with dask.config.set(scheduler="threads"):
        expected = local_answer(con, name, web.root)
    con.sql("CREATE SECRET (TYPE http, BEARER_TOKEN 't0ken')")
    for root in (web.root, web.url):
        assert check_query(con, name, root, expected).stats.cluster_tasks > 0


def test_a_persisted_expression_matrix(client, con):
    values = np.random.default_rng(0).random((40, 6))
    cells = anndata.AnnData(da.from_array(values, chunks=(10, 6)).persist())
    assert con.sql("SELECT sum(X) FROM a.X", tables={"a": cells}).fetchall() == [(pytest.approx(values.sum()),)]


def test_a_partition_that_comes_in_pieces_keeps_its_place(client, con, web):
    def shrink(rows, size):
        before = partition.Cursor.batch.__defaults__[0], partition.PIECE_BYTES
        partition.Cursor.batch.__defaults__, partition.PIECE_BYTES = (rows,), size
        return before

    query = f"SELECT idx, rsid FROM '{web.root}/variants.ht'"
    whole = con.sql(query)
    expected, before = whole.fetchall(), client.run(shrink, 20, 1).popitem()[1]
    try:
        pieces = con.sql(query)
        assert pieces.fetchall() == expected and pieces.stats.cluster_tasks > 2 * whole.stats.cluster_tasks
    finally:
        client.run(shrink, *before)
