"""With a client active, workers do the scanning and the answers stay the same."""

import os
import signal
import threading
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sciduck_nb

CLIMATOLOGY = "SELECT month(time) AS month, lat, avg(air) AS air FROM ds GROUP BY ALL"


@pytest.fixture(scope="module")
def air():
    values = np.random.default_rng(0).normal(285, 10, (96, 200, 200)).astype("float32")
    time = pd.date_range("2000-01-01", periods=96, freq="MS")
    return xr.Dataset({"air": (("time", "lat", "lon"), values)}, {"time": time, "lat": np.arange(200.0)})


@pytest.fixture(scope="module")
def stored(air, tmp_path_factory):
    path = tmp_path_factory.mktemp("cluster") / "air.zarr"
    air.to_zarr(path, encoding={"air": {"chunks": (4, 200, 200), "compressors": None}}, zarr_format=2)
    return xr.open_zarr(path)


def check_climatology(ds, expected):
    result = ds.sql(CLIMATOLOGY)
    got = result.to_xarray(["month", "lat"]).air.sortby(["month", "lat"])
    np.testing.assert_allclose(got, expected.air.astype(float).groupby("time.month").mean(["time", "lon"]), atol=1e-4)
    return result.stats


def test_only_partial_results_travel(client, air, stored):
    stats = check_climatology(stored, air)
    assert stats.cluster_tasks > 1 and stats.chunks_read == 24
    assert stats.cluster_bytes < stats.bytes_read / 20


def test_only_surviving_rows_travel_and_in_order(client, air, stored):
    result = stored.sql("SELECT air FROM ds WHERE air > 320")
    np.testing.assert_array_equal(result.to_arrow()["air"], air.air.values[air.air.values > 320])
    assert 0 < result.stats.cluster_bytes < result.stats.bytes_read / 100


def test_a_limit_starts_few_tasks(client, air, stored):
    result = stored.sql("SELECT air FROM ds LIMIT 3")
    assert [row[0] for row in result.fetchall()] == air.air.values[0, 0, :3].tolist()
    assert result.stats.chunks_read < 24


def test_persisted_chunks_are_read_where_they_lie(client, air, stored):
    persisted = stored.persist()
    assert check_climatology(persisted, air).cluster_tasks > 0
    assert check_climatology(persisted * 2, air * 2).cluster_tasks > 0
    with dask.config.set(scheduler="threads"):
        assert check_climatology(persisted * 2, air * 2).cluster_tasks == 0


def test_a_reduction_inside_the_graph_is_computed_once(client, air, stored, tmp_path):
    def logged(block):
        with open(tmp_path / "reads", "a") as log:
            log.write("." * (block.size > 0))
        return block

    watched = stored.air.copy(data=stored.air.data.map_blocks(logged, meta=stored.air.data._meta))
    check_climatology(stored - watched.mean("time"), air - air.air.mean("time"))
    assert len((tmp_path / "reads").read_text()) == 24


def test_data_that_cannot_be_sent_is_scanned_here(client):
    lock = threading.Lock()
    values = da.ones(10, chunks=5).map_blocks(lambda block: block + lock.locked(), dtype=float, name="locked")
    result = xr.Dataset({"v": ("x", values)}).sql("SELECT sum(v) FROM ds")
    assert result.fetchall() == [(10,)] and result.stats.cluster_tasks == 0


def blocks(function, count):
    """Each chunk is large enough to be a task of its own."""
    values = da.ones((count, 1 << 20), chunks=(1, -1), dtype="int8").map_blocks(function, meta=np.empty((0, 0), "int8"))
    return xr.Dataset({"v": (("x", "y"), values)})


def test_a_failure_on_a_worker_names_the_chunk(client):
    with pytest.raises(sciduck_nb.Error, match=r"chunk \(0, 0\).*ZeroDivisionError"):
        blocks(lambda block: 1 // 0, 2).sql("SELECT sum(v) FROM ds").fetchall()


def test_an_interrupt_frees_the_workers(client, tmp_path):
    def hang(block):
        (tmp_path / str(os.getpid())).touch()
        while tmp_path.joinpath("hang").exists():
            time.sleep(0.05)
        return block

    def interrupt():
        while len(list(tmp_path.iterdir())) < 3:
            time.sleep(0.02)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    (tmp_path / "hang").touch()
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            blocks(hang, 500).sql("SELECT x FROM ds WHERE v > 1").fetchall()
        assert blocks(lambda block: block, 4).sql("SELECT sum(v) FROM ds").fetchall() == [(4 << 20,)]
    finally:
        (tmp_path / "hang").unlink()


def test_work_in_flight_is_bounded(client, cluster):
    reader = blocks(lambda block: block, 5000).sql("SELECT v FROM ds").to_reader()
    reader.read_next_batch()
    assert 0 < len(cluster.scheduler.tasks) < 100
    reader.close()


def test_killing_a_worker_loses_no_rows(client, tmp_path):
    def die_once(block, block_id):
        if block_id[0] == 7 and not Path(tmp_path, "died").exists():
            Path(tmp_path, "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block * np.int8(block_id[0])

    got = blocks(die_once, 16).sql("SELECT x, sum(v) FROM ds GROUP BY x ORDER BY x").fetchall()
    assert got == [(x, x << 20) for x in range(16)] and (tmp_path / "died").exists()
    client.wait_for_workers(2)
