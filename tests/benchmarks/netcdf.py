"""Gzip NetCDF-4 against xarray-sql and xarray + flox, many files against open_mfdataset, and points against sel.

python -m tests.benchmarks.netcdf [rows] [aggregates] [files] [points]
"""

import os
import sys
import time

import numpy as np
import pandas as pd
import xarray as xr

import sciduck_nb
from tests.benchmarks import grids
from tests.benchmarks.harness import DATA, Report, timed
from tests.conftest import OFFLINE

#: Six-hourly steps of 181 x 360 cells. The default makes 48M cells.
STEPS = int(os.environ.get("SCIDUCK_BENCH_STEPS", 732))
FILES = int(os.environ.get("SCIDUCK_BENCH_FILES", 2000))
GZIP = {"zlib": True, "complevel": 1, "shuffle": True}


def one_file():
    path = DATA / f"climate_{STEPS}.nc"
    if not path.exists():
        DATA.mkdir(parents=True, exist_ok=True)
        encoding = {name: {**GZIP, "chunksizes": (12, 181, 360)} for name in "tu"}
        grids.climate(STEPS)[["t", "u"]].to_netcdf(path.with_suffix(".part"), encoding=encoding)
        path.with_suffix(".part").rename(path)
    return str(path)


def many_files():
    folder = DATA / f"days_{FILES}"
    if not folder.exists():
        partial = folder.with_suffix(".part")
        partial.mkdir(parents=True, exist_ok=True)
        days = grids.climate(FILES * 4).t[:, ::6, ::6].compute()
        for day in range(FILES):
            days[day * 4 : day * 4 + 4].to_netcdf(partial / f"{day:04}.nc", encoding={"t": GZIP})
        partial.rename(folder)
    return f"{folder}/*.nc"


def once(run):
    start = time.perf_counter()
    answer = run()
    return time.perf_counter() - start, answer


def files(con):
    pattern, report = many_files(), Report(f"{FILES} files", ["by path", "xarray"])
    march = "SELECT avg(t) FROM f WHERE time >= '2020-03-01' AND time < '2020-04-01'"

    def ours(query):
        return con.sql(query, tables={"f": pattern}).fetchall()[0][0]

    def compare(name, measure, query, by_hand):
        (seconds, answer), (peer, expected) = measure(lambda: ours(query)), measure(lambda: float(by_hand()))
        np.testing.assert_allclose(answer, expected, 1e-5)
        report.add(name, {"by path": seconds, "xarray": peer})

    opened = []

    def first_month():
        opened.append(xr.open_mfdataset(pattern))
        return opened[0].t.sel(time="2020-03").mean(dtype="f8")

    compare("open, and one month's mean", once, march, first_month)
    compare("one month's mean again", timed, march, lambda: opened[0].t.sel(time="2020-03").mean(dtype="f8"))
    compare("mean of everything", once, "SELECT avg(t) FROM f", lambda: opened[0].t.mean(dtype="f8"))


def points(con):
    path, rng, report = one_file(), np.random.default_rng(0), Report("Points", ["nearest", "xarray sel"])
    dataset = xr.open_dataset(path, chunks={})
    for count in (10, 1_000_000):
        times = dataset.time.values[0] + rng.integers(0, (STEPS - 1) * 21600, count).astype("m8[s]")
        table = pd.DataFrame({"time": times, "lat": rng.uniform(-90, 90, count), "lon": rng.uniform(0, 359, count)})
        query, where = "SELECT point, t FROM nearest(g, p)", {name: xr.DataArray(table[name]) for name in table}
        ours, answer = timed(lambda: con.sql(query, tables={"g": path, "p": table}).to_pandas())
        theirs, expected = timed(lambda: dataset.t.sel(where, method="nearest").values)
        np.testing.assert_array_equal(answer.sort_values("point").t, expected)
        report.add(f"{count:,} points", {"nearest": ours, "xarray sel": theirs})


def main(suites):
    con = sciduck_nb.connect(**OFFLINE)
    if "rows" in suites:
        report = grids.compare("Rows", grids.ROWS, one_file(), xr.open_dataset(one_file(), chunks={}))
        report.ratio("by path", "xarray-sql", 3)
        report.ratio("ds.sql", "xarray-sql")
    if "aggregates" in suites:
        report = grids.compare("Aggregates", grids.AGGREGATES, one_file(), xr.open_dataset(one_file(), chunks={}))
        report.ratio("by path", "xarray-sql", 10)
        report.ratio("by path", "xarray + flox", 2)
        report.ratio("ds.sql", "xarray-sql")
    if "files" in suites:
        files(con)
    if "points" in suites:
        points(con)


if __name__ == "__main__":
    main(sys.argv[1:] or ["rows", "aggregates", "files", "points"])
