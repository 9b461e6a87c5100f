"""Zarr and HDF5 over a web server that delays each request by 50 ms, against xarray-sql and h5py over fsspec.

python -m tests.benchmarks.remote [zarr] [hdf5] [latency]
"""

import subprocess
import sys
import time
from contextlib import contextmanager

import fsspec
import h5py
import numpy as np
import xarray as xr
import zarr

import sciduck_nb
from tests.benchmarks import grids
from tests.benchmarks.harness import DATA, Report, check_frames, timed
from tests.conftest import OFFLINE

DELAY = 0.05
CHUNKS = 200
ROOT = DATA / "remote"
ZARR = {
    "global mean": grids.AGGREGATES["global mean"],
    "monthly climatology": grids.AGGREGATES["monthly climatology"],
    "over a threshold": grids.ROWS["over a threshold"],
    "point series": grids.ROWS["point series"],
    "one time step": "SELECT lat, lon, t FROM ds WHERE time = '2020-02-01'",
}


def generate():
    ROOT.mkdir(parents=True, exist_ok=True)
    if not (ROOT / "climate.zarr").exists():
        zarr.consolidate_metadata(grids.store("remote/climate.zarr", ["t"], steps=2 * CHUNKS, chunks=(2, 181, 360)))
    if not (ROOT / "events.h5").exists():
        rng = np.random.default_rng(0)
        with h5py.File(ROOT / "events.h5", "w") as file:
            for name in ("energy", "angle"):
                values = np.round(rng.normal(50, 10, CHUNKS * 100_000), 1).astype("f4")
                file.create_dataset(name, data=values, chunks=(100_000,), compression="gzip", shuffle=True)


@contextmanager
def delayed_server():
    command = [sys.executable, "-m", "tests.remote.web", ROOT, str(DELAY)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()


def once(run):
    """For a peer that spends its time waiting, which varies little."""
    start = time.perf_counter()
    answer = run()
    return time.perf_counter() - start, answer


def zarr_suite(con, url):
    """First from the URL alone, and then with the store already open, which is how xarray-sql is used."""
    url, report = f"{url}/climate.zarr", Report("Zarr", ["by URL", "ds.sql", "xarray-sql", "xarray-sql with opening"])
    dataset = xr.open_zarr(url)
    opening, engines = timed(lambda: grids.xarray_sql_engines(xr.open_zarr(url)), 1)
    for engine in engines:
        engine(ZARR["one time step"])
    for name, query in ZARR.items():
        seconds = {}
        seconds["by URL"], answer = timed(lambda: con.sql(query, tables={"ds": url}).to_pandas())
        seconds["ds.sql"], same = timed(lambda: dataset.sql(query).to_pandas())
        runs = [once(lambda: engine(query)) for engine in engines]
        seconds["xarray-sql"], expected = min(runs, key=lambda run: run[0])
        seconds["xarray-sql with opening"] = seconds["xarray-sql"] + opening
        check_frames(answer, expected)
        check_frames(same, expected)
        report.add(name, seconds)
    report.ratio("by URL", "xarray-sql with opening", 2)
    report.ratio("ds.sql", "xarray-sql", 2)


def hdf5_suite(con, url):
    """The peer gets the better of fsspec's default cache and its block cache."""
    url, report = f"{url}/events.h5", Report("HDF5", ["sciduck_nb", "h5py + fsspec"])
    cases = {
        "mean of a column": (
            "SELECT avg(energy) FROM h5_read($url, '/energy')",
            lambda file: file["energy"][:].mean(dtype="f8"),
        ),
        "filter on two columns": (
            "SELECT count(*) FROM h5_read($url, '/energy', '/angle') WHERE energy > angle",
            lambda file: (file["energy"][:] > file["angle"][:]).sum(),
        ),
        "a tenth of the rows": (
            "SELECT max(energy) FROM h5_read($url, h5_index(), '/energy') WHERE index BETWEEN 5000000 AND 6999999",
            lambda file: file["energy"][5_000_000:7_000_000].max(),
        ),
    }

    def with_h5py(read, cache):
        with fsspec.filesystem("http").open(url, cache_type=cache) as stream, h5py.File(stream) as file:
            return read(file)

    for name, (query, read) in cases.items():
        ours, answer = timed(lambda: con.sql(query, {"url": url}).fetchall()[0][0])
        runs = [timed(lambda: with_h5py(read, cache), 1) for cache in ("bytes", "blockcache")]
        theirs, expected = min(runs)
        np.testing.assert_allclose(answer, expected, rtol=1e-6)
        report.add(name, {"sciduck_nb": ours, "h5py + fsspec": theirs})
    report.ratio("sciduck_nb", "h5py + fsspec", 2)


def latency_suite(con, url):
    report = Report(f"{CHUNKS} chunks", ["sciduck_nb", "one at a time"])
    for name, source, column in (
        ("Zarr", "'{}/climate.zarr'", "t"),
        ("HDF5", "h5_read('{}/events.h5', '/angle')", "angle"),
    ):
        query = f"SELECT max({column}) FROM {source}"
        seconds, answer = timed(lambda: con.sql(query.format(url)).fetchall())
        assert answer == con.sql(query.format(ROOT)).fetchall()
        report.add(name, {"sciduck_nb": seconds, "one at a time": CHUNKS * DELAY})
    report.ratio("sciduck_nb", "one at a time", 8)


def main(suites):
    generate()
    with delayed_server() as url, sciduck_nb.connect(**OFFLINE) as con:
        for suite in suites:
            {"zarr": zarr_suite, "hdf5": hdf5_suite, "latency": latency_suite}[suite](con, url)


if __name__ == "__main__":
    main(sys.argv[1:] or ["zarr", "hdf5", "latency"])
