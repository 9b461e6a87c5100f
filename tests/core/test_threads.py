"""Interrupts, failures, concurrency and scale. Those that could hang or abort run in a process of their own."""

import gc
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import sciduck_nb


def run_alone(code):
    preamble = "import os, signal, threading, time, numpy as np, xarray as xr, dask.array as da, sciduck_nb\n"
    done = subprocess.run(
        [sys.executable, "-c", preamble + textwrap.dedent(code)], capture_output=True, text=True, timeout=150
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.fixture
def long():
    return xr.Dataset({"v": ("x", da.arange(6_000_000, chunks=500_000))})


def test_import_is_light():
    heavy = "anndata", "h5py", "numba", "zarr", "matplotlib"
    assert run_alone(f"import sys; print(*[name for name in {heavy} if name in sys.modules])") == []


def test_ctrl_c_does_not_wait_for_a_stuck_chunk_or_a_long_query():
    code = """
        started, release = threading.Event(), threading.Event()
        def stuck(block):
            started.set()
            release.wait()
            return block
        ds = xr.Dataset({"v": ("x", da.ones(10, chunks=5).map_blocks(stuck, meta=np.ones(0)))})
        def interrupt():
            started.wait()
            time.sleep(0.3)
            os.kill(os.getpid(), signal.SIGINT)
        for query in ("SELECT median(v) FROM ds", "SELECT sum(i) FROM range(1000000000000) r(i)"):
            result = ds.sql(query)
            threading.Thread(target=interrupt).start()
            try:
                result.fetchall()
            except KeyboardInterrupt:
                print("interrupted", sciduck_nb.sql("SELECT 1").fetchall()[0][0])
        release.set()
    """
    assert run_alone(code) == ["interrupted", "1"] * 2


def test_the_interpreter_exits_cleanly_with_scans_abandoned_and_running():
    code = """
        ds = xr.Dataset({"v": ("x", da.arange(500_000_000, chunks=500_000))})
        reader = sciduck_nb.connect().sql("FROM ds", tables={"ds": ds}).to_reader()
        print(len(reader.read_next_batch()) > 0)
        def forever():
            try:
                ds.sql("SELECT median(v % 7) FROM ds").fetchall()
            except BaseException:
                pass
        threading.Thread(target=forever, daemon=True).start()
        time.sleep(0.5)
    """
    assert run_alone(code) == ["True"]


def test_the_interpreter_exits_cleanly_as_a_connection_is_collected():
    code = "print(sciduck_nb.connect().sql('CREATE TABLE t AS FROM range(3000000)').fetchall()[0][0])"
    assert run_alone(code) == ["3000000"]


def test_a_failing_chunk_names_the_store_variable_and_chunk(con, weather, tmp_path):
    weather.chunk(time=6).to_zarr(path := tmp_path / "w.zarr", consolidated=False)
    (path / "air/c/2/0/0").write_bytes(b"damaged")
    for source in (path, xr.open_zarr(path, consolidated=False), xr.open_zarr(path, consolidated=False).pipe(abs)):
        for query in ("SELECT avg(air) FROM ds", "FROM ds"):
            with pytest.raises(sciduck_nb.ReadError, match=r"chunk \(2, 0, 0\).*air"):
                con.sql(query, tables={"ds": source}).fetchall()
    assert con.sql("SELECT count(air) FROM ds WHERE year(time) = 2000", tables={"ds": path}).fetchall() == [(576,)]


@pytest.mark.parametrize("read", ["fetchall", "to_arrow", "to_reader"])
def test_a_failed_scan_lets_go_of_its_source(con, read):
    class Failing:
        def __call__(self, block):
            raise ValueError("unreadable")

    def fail():
        ds = xr.Dataset({"v": ("x", da.ones(4, chunks=4).map_blocks(failing := Failing(), meta=np.ones(0)))})
        with pytest.raises(sciduck_nb.ReadError, match="unreadable"):
            getattr(con.sql("FROM ds", tables={"ds": ds}), read)()
        return weakref.ref(failing)

    source = fail()
    for _ in range(200):  # The scan's thread lets go a moment later.
        con.sql("SELECT 1").fetchall()
        gc.collect()
        if source() is None:
            break
    assert source() is None


def test_half_read_readers_survive_other_statements(con, long):
    readers = [con.sql(f"SELECT v + {i} AS v FROM ds", tables={"ds": long}).to_reader() for i in range(2)]
    totals = [reader.read_next_batch()["v"].to_numpy().sum() for reader in readers]
    assert con.sql("SELECT 1").fetchall() == [(1,)]
    totals = np.add(totals, [reader.read_all()["v"].to_numpy().sum() for reader in readers]).tolist()
    assert totals == [sum(range(i, 6_000_000 + i)) for i in range(2)]


def test_a_reader_collected_on_a_scan_thread_does_not_deadlock(con, long):
    cycle = [con.sql("FROM ds", tables={"ds": long}).to_reader()]
    cycle.append(cycle)
    del cycle
    collecting = long.v.data[:10].map_blocks(lambda block: (gc.collect(), block)[1])
    assert con.sql("SELECT sum(v) FROM ds", tables={"ds": xr.DataArray(collecting, name="v")}).fetchall() == [(45,)]


def test_a_task_may_compute_with_dask_itself(con):
    nested = da.ones(16, chunks=1).map_blocks(lambda block: block * da.ones(4, chunks=1).sum().compute())
    assert con.sql("SELECT sum(v) FROM ds", tables={"ds": xr.DataArray(nested, name="v")}).fetchall() == [(64,)]


def test_threads_do_not_mix_results():
    def query(number):
        ds = xr.Dataset({"v": ("x", np.full(1000, number))}).chunk(100)
        result = ds.sql("SELECT sum(v)::INT AS v FROM ds" if number % 2 else "SELECT v FROM ds")
        return np.sum(result.to_reader().read_all()["v"])

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(query, range(48))) == [1000 * number for number in range(48)]


def test_limit_on_half_a_million_chunks_reads_a_few(con):
    huge = xr.DataArray(da.ones((5000, 1000, 1000), chunks=(1, 100, 100)), name="v")
    result = con.sql("FROM ds LIMIT 5", tables={"ds": huge})
    assert len(result.fetchall()) == 5
    assert result.stats.chunks_total == 500_000
    assert result.stats.chunks_read < 100


def test_coordinates_alone_never_expand_the_grid(con):
    huge = xr.DataArray(da.ones((10**5, 10**5, 10**5), chunks=10**4), dims=("x", "y", "z"), name="v")
    result = con.sql("SELECT count(*), max(x), min(y), avg(z) FROM ds WHERE y > 4", tables={"ds": huge})
    assert result.fetchall() == [(10**10 * 99995, 99999, 5, 49999.5)]


@pytest.mark.slow
def test_a_join_of_a_billion_cells_stays_under_a_gigabyte():
    code = """
        import resource, pandas as pd
        ds = xr.Dataset({"v": (("x", "y"), da.ones((100_000, 10_000), chunks=(100, -1), dtype="i4"))})
        names = pd.DataFrame({"v": [1, 2], "name": ["one", "two"]})
        print(ds.sql("SELECT count(name) FROM names JOIN ds USING (v)", tables={"names": names}).fetchall()[0][0])
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2**20)
    """
    assert run_alone(code) == [str(10**9), "True"]
