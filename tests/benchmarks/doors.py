"""Fixed costs: a small query through each door, a new process, LIMIT and Ctrl-C. python -m tests.benchmarks.doors"""

import signal
import subprocess
import sys
import threading
import time

import xarray as xr
import zarr
from IPython.core.interactiveshell import InteractiveShell

import sciduck_nb
from tests.benchmarks.grids import climate, xarray_sql_engines
from tests.benchmarks.harness import DATA, Report, check_frames, timed

QUERIES = {
    "rows": "SELECT time, t FROM {} WHERE lat = 10 AND lon = 20",
    "aggregate": "SELECT lat, avg(t) AS t FROM {} GROUP BY lat",
    "filtered aggregate": "SELECT month(time) AS m, avg(t) AS t, max(t) AS top FROM {} WHERE lat > 0 GROUP BY 1",
}
OURS = "import sciduck_nb, xarray; xarray.open_zarr({path!r}).sql({query!r}).to_pandas()"
THEIRS = (
    "import xarray_sql, xarray; c = xarray_sql.XarrayContext(); c.from_dataset('ds', xarray.open_zarr({path!r})); "
    "c.sql({query!r}).to_pandas()"
)


def process(code):
    return timed(lambda: subprocess.run([sys.executable, "-W", "ignore", "-c", code], check=True))[0]


def interrupted(result):
    """Seconds from Ctrl-C, half a second into a query, until the connection has answered another."""
    sent = []
    threading.Timer(0.5, lambda: (sent.append(time.perf_counter()), signal.raise_signal(signal.SIGINT))).start()
    try:
        result.fetchall()
    except KeyboardInterrupt:
        assert sciduck_nb.sql("SELECT 1").fetchall() == [(1,)]
        return time.perf_counter() - sent[0]
    raise AssertionError("The query ended first.")


def huge():
    path = str(DATA / "huge.zarr")
    layout = {"shape": (5000, 1000, 1000), "chunks": (1, 100, 100), "dimension_names": ("t", "y", "x")}
    zarr.open_group(path, mode="w").create_array("v", dtype="f4", fill_value=1, **layout)
    opened = xr.open_zarr(path, consolidated=False)
    report = Report("500,000 chunks", ["by path", "ds.sql"])
    doors = {"by path": lambda query: sciduck_nb.sql(query, tables={"ds": path}), "ds.sql": opened.sql}
    first = {door: timed(lambda: submit("SELECT v FROM ds LIMIT 5").fetchall()) for door, submit in doors.items()}
    assert all(rows == [(1,)] * 5 for _, rows in first.values())
    report.add("LIMIT 5", {door: seconds for door, (seconds, _) in first.items()})
    for name, query in {"a fold": "SELECT avg(v) FROM ds", "rows": "SELECT approx_quantile(v, 0.5) FROM ds"}.items():
        report.add(f"Ctrl-C in {name}", {door: interrupted(submit(query)) for door, submit in doors.items()})


def main():
    path = str(DATA / "small.zarr")
    ds = climate(steps=24)[["t"]].isel(lat=slice(0, None, 10), lon=slice(0, None, 10)).compute()
    ds.to_zarr(path, mode="w")
    shell = InteractiveShell.instance(user_ns={"ds": ds})
    shell.run_line_magic("load_ext", "sciduck_nb")
    con = sciduck_nb.connect()
    con.register("ds", ds)
    doors = {
        "magic": lambda query: shell.run_line_magic("scisql", query.format("ds")),
        "accessor": lambda query: ds.sql(query.format("ds")),
        "connection": lambda query: con.sql(query.format("ds")),
        "table function": lambda query: con.sql(query.format(f"read_zarr('{path}')")),
    }
    engines = xarray_sql_engines(ds.chunk())
    report = Report(f"{ds.t.size:,} cells", [*doors, "xarray-sql"])
    for name, query in QUERIES.items():
        runs = [timed(lambda: engine(query.format("ds")), 15) for engine in engines]
        seconds = {"xarray-sql": min(run[0] for run in runs)}
        for door, submit in doors.items():
            seconds[door], answer = timed(lambda: submit(query).to_pandas(), 15)
            check_frames(answer, runs[0][1])
        report.add(name, seconds)

    report = Report("A new process", ["ours", "xarray-sql"])
    report.add("import", {"ours": process("import sciduck_nb"), "xarray-sql": process("import xarray_sql")})
    for name in ("rows", "aggregate"):
        job = {"path": path, "query": QUERIES[name].format("ds")}
        report.add(f"first {name}", {"ours": process(OURS.format(**job)), "xarray-sql": process(THEIRS.format(**job))})
    huge()


if __name__ == "__main__":
    main()
