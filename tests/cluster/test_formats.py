"""Every format is scanned by the workers, which reopen their own files with the credentials they were sent."""

import anndata
import dask
import dask.array as da
import numpy as np
import pytest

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
