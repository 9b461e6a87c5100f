"""Gzip NetCDF-4 against xarray-sql and xarray + flox, many files against open_mfdataset, and points against sel.

python -m tests.benchmarks.netcdf [--scale N] [rows] [aggregates] [files] [points]

Each suite has a process of its own, and takes its peak memory before any peer has run.
"""

import argparse
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import xarray as xr

import sciduck_nb
from tests.benchmarks import grids
from tests.benchmarks.harness import DATA, Report, peak_megabytes, timed
from tests.conftest import OFFLINE

#: At scale 1. The steps are six-hourly, of 181 x 360 cells, which makes 48M cells.
STEPS, FILES, POINTS = 732, 2000, 1_000_000
GZIP = {"zlib": True, "complevel": 1, "shuffle": True}


def one_file(scale):
    steps = round(STEPS * scale)
    path = DATA / f"climate_{steps}.nc"
    if not path.exists():
        DATA.mkdir(parents=True, exist_ok=True)
        encoding = {name: {**GZIP, "chunksizes": (12, 181, 360)} for name in "tu"}
        grids.climate(steps)[["t", "u"]].to_netcdf(path.with_suffix(".part"), encoding=encoding)
        path.with_suffix(".part").rename(path)
    return str(path)


def many_files(scale):
    count = round(FILES * scale)
    folder = DATA / f"days_{count}"
    if not folder.exists():
        partial = folder.with_suffix(".part")
        partial.mkdir(parents=True, exist_ok=True)
        first = grids.climate(4).t[:, ::6, ::6].compute()
        for day in range(count):
            later = (first + day % 7).assign_coords(time=first.time + np.timedelta64(day, "D"))
            later.to_netcdf(partial / f"{day:05}.nc", encoding={"t": GZIP})
        partial.rename(folder)
    return f"{folder}/*.nc"


def once(run):
    start = time.perf_counter()
    answer = run()
    return time.perf_counter() - start, answer


def print_peak(suite):
    print(f"\nPeak memory of {suite}: {peak_megabytes()} MB", flush=True)


def queries(con, title, cases, path):
    for query in cases.values():
        con.sql(query, tables={"ds": path, "regions": grids.REGIONS}).to_pandas()
    print_peak(title.lower())
    report = grids.compare(title, cases, path, xr.open_dataset(path, chunks={}))
    report.ratio("ds.sql", "xarray-sql")
    return report


def rows(con, scale):
    queries(con, "Rows", grids.ROWS, one_file(scale)).ratio("by path", "xarray-sql", 3)


def aggregates(con, scale):
    report = queries(con, "Aggregates", grids.AGGREGATES, one_file(scale))
    report.ratio("by path", "xarray-sql", 10)
    report.ratio("by path", "xarray + flox", 2)


def files(con, scale):
    pattern, opened = many_files(scale), []
    march = "SELECT avg(t) FROM f WHERE time >= '2020-03-01' AND time < '2020-04-01'"

    def first_month():
        opened.append(xr.open_mfdataset(pattern))
        return opened[0].t.sel(time="2020-03").mean(dtype="f8")

    cases = {
        "open, and one month's mean": (once, march, first_month),
        "one month's mean again": (timed, march, lambda: opened[0].t.sel(time="2020-03").mean(dtype="f8")),
        "mean of everything": (once, "SELECT avg(t) FROM f", lambda: opened[0].t.mean(dtype="f8")),
    }
    ours = [measure(lambda: con.sql(q, tables={"f": pattern}).fetchall()[0][0]) for measure, q, _ in cases.values()]
    print_peak("files")
    report = Report(f"{round(FILES * scale):,} files", ["by path", "xarray"])
    for (name, (measure, _, by_hand)), (seconds, answer) in zip(cases.items(), ours, strict=True):
        peer, expected = measure(lambda: float(by_hand()))
        np.testing.assert_allclose(answer, expected, 1e-5)
        report.add(name, {"by path": seconds, "xarray": peer})


def points(con, scale):
    path, rng = one_file(scale), np.random.default_rng(0)

    def scattered(count):
        seconds = rng.integers(0, (round(STEPS * scale) - 1) * 21600, count).astype("m8[s]")
        lat, lon = rng.uniform(-90, 90, count), rng.uniform(0, 359, count)
        return pd.DataFrame({"time": np.datetime64("2020-01-01", "ns") + seconds, "lat": lat, "lon": lon})

    def by_hand(table):
        # Left open, the file would answer from the HDF5 library's cache of inflated chunks.
        with xr.open_dataset(path, chunks={}) as dataset:
            return dataset.t.sel({name: xr.DataArray(table[name]) for name in table}, method="nearest").values

    query, tables = "SELECT point, t FROM nearest(g, p)", [scattered(10), scattered(round(POINTS * scale))]
    ours = [timed(lambda: con.sql(query, tables={"g": path, "p": table}).to_pandas()) for table in tables]
    print_peak("points")
    report = Report("Points", ["nearest", "xarray sel"])
    for table, (seconds, answer) in zip(tables, ours, strict=True):
        peer, expected = timed(lambda: by_hand(table))
        np.testing.assert_array_equal(answer.sort_values("point").t, expected)
        report.add(f"{len(table):,} points", {"nearest": seconds, "xarray sel": peer})


SUITES = {suite.__name__: suite for suite in (rows, aggregates, files, points)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("suites", nargs="*")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--stage", choices=["prepare", "measure"])
    options = parser.parse_args()
    for name in options.suites or SUITES:
        if options.stage == "measure":
            SUITES[name](sciduck_nb.connect(**OFFLINE), options.scale)
        elif options.stage == "prepare":
            (many_files if name == "files" else one_file)(options.scale)
        else:
            command = [sys.executable, "-W", "ignore", "-m", __spec__.name, "--scale", str(options.scale), name]
            for stage in ("prepare", "measure"):
                subprocess.run([*command, "--stage", stage], check=True)
