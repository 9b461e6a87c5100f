"""The fixed costs: starting a process, and one small query through each door. python -m tests.benchmarks.doors"""

import subprocess
import sys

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


if __name__ == "__main__":
    main()
