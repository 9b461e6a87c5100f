"""Rows and aggregates of a 95M-cell Zarr store, against xarray-sql and against xarray + flox + dask.

python -m tests.benchmarks.grids [rows] [aggregates] [expressions]
"""

import sys

import dask.array as da
import duckdb
import numpy as np
import pandas as pd
import xarray as xr
import xarray_sql
from zarr.codecs import BloscCodec

import sciduck_nb
from tests.benchmarks.harness import DATA, Report, check_frames, timed
from tests.conftest import OFFLINE

REGIONS = pd.DataFrame(
    [("tropics", -23, 23, 0, 359), ("europe", 35, 70, 0, 40), ("pacific", -5, 5, 190, 240), ("arctic", 66, 90, 0, 359)],
    columns=["region", "south", "north", "west", "east"],
)
ROWS = {
    "over a threshold": "SELECT time, lat, lon, t FROM ds WHERE t > 307",
    "a box in one month": "SELECT time, lat, lon, t FROM ds WHERE month(time) = 7 AND abs(lat - 45) <= 15 AND lon < 40",
    "point series": "SELECT time, t FROM ds WHERE lat = 10 AND lon = 200",
    "one time step": "SELECT lat, lon, t FROM ds WHERE time = '2020-06-01'",
    "projection of ten days": "SELECT time, lat, lon, u * 3.6 AS kmh FROM ds WHERE time < '2020-01-11'",
    "top 10": "SELECT time, lat, lon, t FROM ds WHERE t IS NOT NULL ORDER BY t DESC, time, lat, lon LIMIT 10",
}
AGGREGATES = {
    "global mean": "SELECT avg(t) AS t FROM ds",
    "map of mean and deviation": "SELECT lat, lon, avg(t) AS t, stddev_pop(t) AS s FROM ds GROUP BY lat, lon",
    "monthly zonal maximum": "SELECT month(time) AS month, lat, max(t) AS t FROM ds GROUP BY 1, 2",
    "monthly climatology": "SELECT month(time) AS month, lat, lon, avg(t) AS t FROM ds GROUP BY 1, 2, 3",
    "area-weighted series": """
        SELECT time, sum(t * cos(radians(lat))) / sum(cos(radians(lat))) FILTER (WHERE t IS NOT NULL) AS t
        FROM ds GROUP BY time""",
    "regional means by join": """
        SELECT region, avg(t) AS t FROM ds JOIN regions ON lat BETWEEN south AND north AND lon BETWEEN west AND east
        GROUP BY region""",
}
EXPRESSIONS = {
    "anomaly": """
        WITH normal AS (SELECT month(time) AS m, lat, lon, avg(t) AS mean FROM ds GROUP BY 1, 2, 3)
        SELECT time, avg(t - mean) AS anomaly
        FROM ds JOIN normal ON month(time) = m AND ds.lat = normal.lat AND ds.lon = normal.lon GROUP BY time""",
    "mean wind speed": "SELECT avg(sqrt(u * u + v * v)) AS speed FROM ds",
}


def _regional(ds):
    boxes = REGIONS.itertuples(index=False)
    means = [ds.t.sel(lat=slice(north, south), lon=slice(west, east)).mean() for _, south, north, west, east in boxes]
    return xr.concat(means, pd.Index(REGIONS.region, name="region"))


BY_HAND = {
    "global mean": lambda ds: ds.t.mean(dtype="f8").expand_dims("row"),
    "map of mean and deviation": lambda ds: xr.Dataset({"t": ds.t.mean("time"), "s": ds.t.std("time")}),
    "monthly zonal maximum": lambda ds: ds.t.groupby("time.month").max(["time", "lon"]),
    "monthly climatology": lambda ds: ds.t.groupby("time.month").mean(),
    "area-weighted series": lambda ds: ds.t.weighted(np.cos(np.radians(ds.lat))).mean(["lat", "lon"]).rename("t"),
    "regional means by join": _regional,
}


def climate(steps=1464, chunks=(12, 181, 360)):
    """Generated temperature, which is NaN over land, and wind."""
    lat, lon = np.linspace(90, -90, 181), np.arange(360.0)
    land = np.sin(np.radians(3 * lon)) * np.cos(np.radians(4 * lat))[:, None] > 0.3
    noise = da.random.default_rng(0)

    def field(mean, spread):
        values = mean + spread * noise.standard_normal((steps, 181, 360), chunks=chunks, dtype="f4")
        return ("time", "lat", "lon"), (da.round(values * 64) / 64).astype("f4")

    t = np.where(land, np.nan, 270 + 30 * np.cos(np.radians(lat))[:, None])
    time = pd.date_range("2020-01-01", periods=steps, freq="6h")
    return xr.Dataset({"t": field(t, 3), "u": field(2, 5), "v": field(0, 5)}, {"time": time, "lat": lat, "lon": lon})


def store(name="climate.zarr", variables=("t", "u", "v"), **shape):
    path = DATA / name
    if not path.exists():
        encoding = {name: {"compressors": BloscCodec(cname="lz4", shuffle="shuffle")} for name in variables}
        climate(**shape)[list(variables)].to_zarr(path, encoding=encoding, consolidated=False)
    return str(path)


def xarray_sql_engines(dataset):
    """Each runs a query to a DataFrame."""
    fusion, duck = xarray_sql.XarrayContext(), duckdb.connect(config=OFFLINE)
    fusion.from_dataset("ds", dataset)
    fusion.from_pandas(REGIONS, "regions")
    xarray_sql.register(duck, "ds", dataset)
    duck.register("regions", REGIONS)
    return [
        lambda query: fusion.sql(query.replace("month(time)", "date_part('month', time)")).to_pandas(),
        lambda query: duck.sql(query).df(),
    ]


def compare(title, queries, path, dataset):
    """Time each query by path and through the accessor, and check both against the peers."""
    con, engines = sciduck_nb.connect(**OFFLINE), xarray_sql_engines(dataset)
    report = Report(title, ["by path", "ds.sql", "xarray-sql", "xarray + flox"])
    for name, query in queries.items():
        seconds = {}
        tables = {"ds": path, "regions": REGIONS}
        seconds["by path"], answer = timed(lambda: con.sql(query, tables=tables).to_pandas())
        seconds["ds.sql"], same = timed(lambda: dataset.sql(query, tables={"regions": REGIONS}).to_pandas())
        check_frames(answer, same)
        runs = [timed(lambda: engine(query)) for engine in engines]
        seconds["xarray-sql"], expected = min(runs, key=lambda run: run[0])
        check_frames(answer, expected)
        if name in BY_HAND:
            seconds["xarray + flox"], array = timed(lambda: BY_HAND[name](dataset).compute())
            check_frames(answer, array.to_dataframe().reset_index()[answer.columns], rtol=1e-3)
        report.add(name, seconds)
    return report


def main(suites):
    path = store()
    dataset = xr.open_zarr(path, consolidated=False)
    if "rows" in suites:
        report = compare("Rows", ROWS, path, dataset)
        report.ratio("by path", "xarray-sql", 3)
        report.ratio("ds.sql", "xarray-sql", 2)
    if "aggregates" in suites:
        report = compare("Aggregates", AGGREGATES, path, dataset)
        report.ratio("by path", "xarray-sql", 10)
        report.ratio("by path", "xarray + flox", 2)
        report.ratio("ds.sql", "xarray-sql", 7)
    if "expressions" in suites:
        compare("Expressions", EXPRESSIONS, path, dataset).ratio("by path", "xarray-sql", 2)


if __name__ == "__main__":
    main(sys.argv[1:] or ["rows", "aggregates", "expressions"])
