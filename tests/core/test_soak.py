"""Thousands of mixed queries from several threads, some interrupted, leave nothing behind."""

import contextlib
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import sciduck_nb
from tests.conftest import FIXTURES
from tests.core import generated

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
STORES = [
    path for pattern in ("zarr/*.zarr", "netcdf/*.nc", "anndata/*.h5ad", "hail/*.ht") for path in FIXTURES.glob(pattern)
]


def one_query(con, tables, seed):
    rng = np.random.default_rng(seed)
    kind = rng.integers(8)
    if kind == 0:
        with contextlib.suppress(sciduck_nb.SourceError):  # Some hold several tables.
            con.sql("FROM store LIMIT 3", tables={"store": STORES[rng.integers(len(STORES))]}).fetchall()
    elif kind == 1:
        with pytest.raises(sciduck_nb.Error):
            con.sql("SELECT CASE WHEN u > -99 THEN error('no') END FROM ds", tables=tables).fetchall()
    elif kind == 2:
        con.sql("FROM ds, range(50)", tables=tables).to_reader().read_next_batch()
    elif kind == 3:
        assert con.sql("SELECT ?::BIGINT", [seed]).fetchall() == [(seed,)]
    else:
        make = generated.row_query if kind % 2 else generated.folded_query
        con.sql(make(rng), tables=tables).to_arrow()


def footprint():
    gc.collect()
    time.sleep(0.5)
    process = psutil.Process()
    mounted = sum(type(item).__name__ == "TableStream" for item in gc.get_objects())
    return np.array([process.memory_info().rss / 2**20, process.num_threads(), process.num_fds(), mounted])


def test_soak(con):
    rng = np.random.default_rng(3)
    tables = {"ds": generated.grid(rng)[1], **generated.small_tables(rng)}
    interrupted, done = [], threading.Event()

    def run(seed):
        try:
            one_query(con, tables, seed)
        except KeyboardInterrupt:
            interrupted.append(seed)
        except sciduck_nb.Error as error:
            assert "interrupted" in str(error).lower()  # An open stream shares the interrupt.

    def interrupt():
        while not done.wait(0.1):
            if (monitor := con._runner._current) is not None:
                con._runner.cancel(monitor)

    with ThreadPoolExecutor(5) as pool:
        pool.submit(interrupt)
        try:
            list(pool.map(run, range(1000)))
            before = footprint()
            list(pool.map(run, range(1000, 5000)))
        finally:
            done.set()
        time.sleep(0.4)
        con.sql("SELECT 1")
        growth = footprint() - before
    assert interrupted
    assert (growth[:3] <= [150, 4, 2]).all(), f"MB, threads, files: {growth[:3]}"
    assert con.sql("SHOW TABLES").fetchall() == []
    assert growth[3] <= 1
