"""What goes wrong on a cluster gives the right answer or a clear error, and leaves nothing on it."""

import os
import threading
import time

import distributed
import numpy as np
import pytest
import xarray as xr

import sciduck_nb
from tests.cluster.test_xarray import blocks
from tests.remote.web import WebServer

TOTAL = "SELECT sum(v) FROM ds"


def wait_until(condition):
    """The test's own time limit ends a wait in vain."""
    while not condition():
        time.sleep(0.01)


def write(path, value):
    dataset = xr.Dataset({"v": ("x", np.full(8, value))})
    path.parent.mkdir(exist_ok=True)
    dataset.to_netcdf(path) if path.suffix == ".nc" else dataset.to_zarr(path, zarr_format=2)


@pytest.mark.skipif(not os.path.isdir("/proc/self/cwd"), reason="needs a path that differs between processes")
@pytest.mark.parametrize("name", ["v.zarr", "v.nc"])
def test_a_path_that_workers_lack_or_hold_an_old_copy_of_is_read_here(client, con, tmp_path, monkeypatch, name):
    write(tmp_path / "client" / name, 1.0)
    write(tmp_path / "old" / name, 5.0)
    monkeypatch.chdir(tmp_path / "client")
    path, home = f"/proc/self/cwd/{name}", client.run(os.getcwd).popitem()[1]
    try:
        for folder in (tmp_path, tmp_path / "old"):
            client.run(os.chdir, folder)
            with xr.open_dataset(path, chunks={}) as opened:
                for source in (path, opened * 1):
                    result = con.sql(TOTAL, tables={"ds": source})
                    with pytest.warns(UserWarning, match=f"does not see {path}"):
                        assert result.fetchall() == [(8,)]
                    assert result.stats.cluster_tasks == 0
    finally:
        client.run(os.chdir, home)


def test_a_package_that_workers_lack_is_named_and_nothing_is_left(client, cluster):
    class Absent:
        def __call__(self, block):
            return block

        def __reduce__(self):
            return __import__, ("not_on_the_workers",)

        def __dask_tokenize__(self):
            return "absent"

    with pytest.raises(sciduck_nb.Error, match=r"(?s)not_on_the_workers.*the client's packages") as kept:
        blocks(Absent(), 8).sql(TOTAL).fetchall()
    wait_until(lambda: not cluster.scheduler.tasks)
    assert kept.value.__traceback__


def test_queries_inside_tasks_do_not_wait_for_their_own_threads(client):
    def query():
        distributed.get_client()
        return blocks(lambda block: block, 2).sql(TOTAL).fetchall()

    tasks = [client.submit(query, workers=[worker], pure=False) for worker in client.nthreads()]
    assert client.gather(tasks) == [[(2 << 20,)]] * 2


def test_closing_the_client_ends_the_query_and_later_ones_run_here(client, con, tmp_path):
    def hang(block):
        (tmp_path / "started").touch()
        while not (tmp_path / "over").exists():
            time.sleep(0.02)
        return block

    closing = threading.Thread(target=lambda: (wait_until((tmp_path / "started").exists), client.close()), daemon=True)
    closing.start()
    try:
        with pytest.raises(sciduck_nb.Error, match="cluster"):
            con.sql(TOTAL, tables={"ds": blocks(hang, 50)}).fetchall()
    finally:
        (tmp_path / "over").touch()
    closing.join()
    assert con.sql(TOTAL, tables={"ds": blocks(hang, 2)}).fetchall() == [(2 << 20,)]


def test_credentials_reach_no_log_task_name_or_error(client, cluster, con, tmp_path):
    write(tmp_path / "v.zarr", 1.0)
    con.sql("CREATE SECRET (TYPE http, BEARER_TOKEN 'hunter2')")
    with WebServer(tmp_path) as web, distributed.get_task_stream(client) as stream:
        web.fail("/v/0", 403)
        with pytest.raises(sciduck_nb.Error, match=r"(?s)HTTP 403.*worker at tcp://127") as caught:
            con.sql(TOTAL, tables={"ds": f"{web.url}/v.zarr?sig=hunter2"}).fetchall()
    records = [stream.data, client.get_events(), client.get_worker_logs(), client.get_scheduler_logs()]
    records += [list(cluster.scheduler.transition_log), client.run(lambda dask_worker: str(dask_worker.state.log))]
    assert "sciduck_scan" in repr(records) and "hunter2" not in repr([records, caught.value])
