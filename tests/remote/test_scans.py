"""Scans over a slow or failing network."""

import signal
import subprocess
import sys
import threading
import time
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import sciduck_nb
from sciduck_nb.scan.executor import REMOTE_READ_AHEAD_BYTES, Monitor
from sciduck_nb.tables import Piece, Work
from tests.remote.web import WebServer

VALUES = np.random.default_rng(0).normal(size=(200, 10, 12))


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    root = tmp_path_factory.mktemp("stores")
    coordinates = {"time": pd.date_range("2000-01-01", periods=200), "lat": np.arange(10.0), "lon": np.arange(12.0)}
    dataset = xr.Dataset({"v": (("time", "lat", "lon"), VALUES)}, coordinates)
    for version in (2, 3):
        dataset.to_zarr(root / f"v{version}.zarr", zarr_format=version, encoding={"v": {"chunks": (1, 10, 12)}})
    return root


@pytest.fixture
def web(stores):
    with WebServer(stores) as running:
        yield running


def total(con, web):
    return con.sql(f"SELECT sum(v) FROM '{web.url}/v2.zarr'").fetchall()[0][0]


@pytest.mark.parametrize("version", [2, 3])
def test_one_time_step_takes_at_most_ten_requests(con, web, version):
    got = con.sql(f"FROM '{web.url}/v{version}.zarr' WHERE time = '2000-01-08'").to_xarray()
    np.testing.assert_array_equal(got.v[0], VALUES[7])
    assert len(web.requests) <= 10, [request.path for request in web.requests]


@pytest.mark.parametrize("select", ["sum(v)", "v"])
def test_waits_overlap(con, web, select):
    web.expect_together("/v/", 16)
    con.sql("CREATE SECRET (TYPE http, TIMEOUT 3600)")
    got = con.sql(f"SELECT {select} AS v FROM '{web.url}/v2.zarr'").to_arrow()["v"]
    np.testing.assert_allclose(got, VALUES.ravel() if select == "v" else [VALUES.sum()])


def test_only_404_is_an_unwritten_chunk(con, web):
    web.fail("/v/7.0.0", 404, times=1)
    assert total(con, web) == pytest.approx(VALUES.sum() - VALUES[7].sum())
    web.fail("/v/", "reset", times=5)
    assert total(con, web) == pytest.approx(VALUES.sum())
    for fault in (401, 403, 503, "short"):
        web.heal()
        web.fail("/v/7.0.0", fault)
        with pytest.raises(sciduck_nb.Error, match=r"v2\.zarr/v/7\.0\.0"):
            total(con, web)


@pytest.mark.parametrize("hanging", [".zmetadata", "/time/0", "/v/"])
def test_a_read_that_hangs_can_be_interrupted_and_starves_nothing(con, web, hanging):
    def interrupt():
        while not any(hanging in request.path for request in web.requests):
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    web.fail(hanging, "hang")
    con.sql("CREATE SECRET (TYPE http, TIMEOUT 3600)")
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        con.sql(f"SELECT time, v FROM '{web.url}/v2.zarr'").fetchall()
    web.heal()
    assert total(con, web) == pytest.approx(VALUES.sum())


def test_the_process_ends_though_a_task_never_does():
    script = """if True:
        import signal, threading, dask.array, xarray, sciduck_nb
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def hang(block):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            threading.Event().wait()
        values = dask.array.ones(1).map_blocks(hang, meta=dask.array.ones(1)._meta)
        try:
            xarray.Dataset({"v": ("x", values)}).sql("FROM ds").fetchall()
        except KeyboardInterrupt:
            print(sciduck_nb.sql("SELECT 7").fetchall())
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[(7,)]\n"


def test_read_ahead_is_ordered_and_bounded_by_bytes():
    made = []

    def task(number, again, shared):
        time.sleep(number % 3 / 1000)
        return Piece([pa.record_batch({"n": [number]})], rest=partial(task, number, False) if again else None)

    def tasks():
        for number in range(40):
            made.append(number)
            yield partial(task, number, True)

    got = []
    for batch in Monitor().scan(Work(tasks(), remote=True, task_bytes=REMOTE_READ_AHEAD_BYTES // 5)):
        got += batch["n"].to_pylist()
        assert made[-1] <= got[-1] + 5
    assert got == sorted(2 * list(range(40)))
