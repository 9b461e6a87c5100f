"""An oceanographer's questions on a 4-D store, chunked as maps and as columns in time.

python -m tests.benchmarks.ocean [maps] [columns]
"""

import sys

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

import sciduck_nb
from tests.benchmarks.grids import xarray_sql_engines
from tests.benchmarks.harness import DATA, Report, check_frames, timed
from tests.conftest import OFFLINE

SHAPE = (730, 12, 80, 110)
LAYOUTS = {"maps": (10, 4, 80, 110), "columns": (730, 1, 20, 28)}


def _by_year_and_depth(ds):
    return ds.temp.groupby("time.year").mean(["time", "lat", "lon"])


def _box_series(ds):
    return ds.temp.sel(depth=0, lat=slice(-5, 5), lon=slice(190, 240)).mean(["lat", "lon"]).resample(time="MS").mean()


def _warming(ds):
    return ds.temp.sel(time="2002").mean(["time", "lon"]) - ds.temp.sel(time="2001").mean(["time", "lon"])


def _surface_minus_deep(ds):
    return (ds.temp.isel(depth=0, drop=True) - ds.temp.sel(depth=100, drop=True)).mean(["lat", "lon"])


def _histogram(ds):
    edges = np.arange(-20, 61)
    counts = xr.DataArray(da.histogram(ds.temp.data, edges)[0].compute(), {"bin": edges[:-1]}, name="temp")
    return counts[counts > 0]


def _trend(ds):
    years = (ds.time.dt.year + ds.time.dt.dayofyear / 365).astype("f8")
    return (xr.cov(ds.temp.isel(depth=0, drop=True), years, "time", ddof=0) / years.var()).rename("temp")


#: Each question in SQL, and by hand.
QUESTIONS = {
    "yearly profile": (
        "SELECT date_part('year', time) AS year, depth, avg(temp) AS temp FROM ds GROUP BY 1, 2",
        _by_year_and_depth,
    ),
    "monthly series in a box": (
        """SELECT date_trunc('month', time) AS time, avg(temp) AS temp FROM ds
        WHERE depth = 0 AND lat BETWEEN -5 AND 5 AND lon BETWEEN 190 AND 240 GROUP BY 1""",
        _box_series,
    ),
    "days above 28 degrees": (
        "SELECT lat, lon, sum(CASE WHEN temp > 28 THEN 1 ELSE 0 END) AS temp FROM ds WHERE depth = 0 GROUP BY 1, 2",
        lambda ds: (ds.temp.isel(depth=0) > 28).sum("time"),
    ),
    "one year minus another": (
        """SELECT depth, lat, avg(temp) FILTER (WHERE time >= '2002-01-01')
        - avg(temp) FILTER (WHERE time < '2002-01-01') AS temp FROM ds GROUP BY 1, 2""",
        _warming,
    ),
    "range at each cell": (
        "SELECT depth, lat, lon, max(temp) - min(temp) AS temp FROM ds GROUP BY 1, 2, 3",
        lambda ds: ds.temp.max("time") - ds.temp.min("time"),
    ),
    "salinity of warm water": (
        "SELECT depth, avg(salt) AS salt FROM ds WHERE temp > 10 GROUP BY 1",
        lambda ds: ds.salt.where(ds.temp > 10).mean(["time", "lat", "lon"], dtype="f8"),
    ),
    "density": (
        "SELECT depth, avg(1027 - 0.15 * (temp - 10) + 0.78 * (salt - 35)) AS rho FROM ds GROUP BY 1",
        lambda ds: (
            (1027 - 0.15 * (ds.temp - 10) + 0.78 * (ds.salt - 35))
            .mean(["time", "lat", "lon"], dtype="f8")
            .rename("rho")
        ),
    ),
    "correlation": (
        "SELECT depth, corr(temp, salt) AS r FROM ds GROUP BY 1",
        lambda ds: xr.corr(ds.temp, ds.salt, ["time", "lat", "lon"]).rename("r"),
    ),
    "trend map": (
        """SELECT lat, lon, regr_slope(temp, date_part('year', time) + date_part('doy', time) / 365.0) AS temp
        FROM ds WHERE depth = 0 GROUP BY 1, 2""",
        _trend,
    ),
    "surface minus 100 m": (
        """SELECT a.time, avg(a.temp - b.temp) AS temp FROM ds a JOIN ds b
        ON a.time = b.time AND a.lat = b.lat AND a.lon = b.lon WHERE a.depth = 0 AND b.depth = 100 GROUP BY 1""",
        _surface_minus_deep,
    ),
    "histogram": (
        "SELECT floor(temp) AS bin, count(*) AS temp FROM ds WHERE temp IS NOT NULL GROUP BY 1",
        _histogram,
    ),
    "median map": (
        "SELECT lat, lon, median(temp) AS temp FROM ds WHERE depth = 0 GROUP BY 1, 2",
        lambda ds: ds.temp.isel(depth=0).chunk(time=-1).median("time"),
    ),
}


def ocean(chunks):
    """Generated temperature and salinity, NaN over land and under the sea floor."""
    time = pd.date_range("2001-01-01", periods=SHAPE[0])
    depth = np.array([0, 10, 20, 30, 50, 75, 100, 150, 200, 300, 500, 1000], "f8")
    lat, lon = np.linspace(-59.25, 59.25, SHAPE[2]), np.linspace(120, 283.5, SHAPE[3])
    floor = 900 + 1100 * np.sin(np.radians(5 * lon)) * np.cos(np.radians(3 * lat))[:, None]
    dry = np.where(depth[:, None, None] > floor, np.nan, 0)
    warmth = dry + (4 + 24 * np.cos(np.radians(lat))[:, None] ** 2) * np.exp(-depth / 900)[:, None, None]
    noise = da.random.default_rng(1)
    temp = warmth + noise.standard_normal(SHAPE, chunks=chunks)
    salt = 34 + temp / 20 + 0.3 * noise.standard_normal(SHAPE, chunks=chunks)
    dims = ("time", "depth", "lat", "lon")
    variables = {"temp": (dims, temp.astype("f4")), "salt": (dims, salt.astype("f4"))}
    return xr.Dataset(variables, dict(zip(dims, (time, depth, lat, lon), strict=True)))


def store(layout):
    path = DATA / f"ocean-{layout}.zarr"
    if not path.exists():
        ocean(LAYOUTS[layout]).to_zarr(partial := path.with_suffix(".partial"), mode="w", zarr_format=2)
        partial.rename(path)
    return str(path)


def compare(layout):
    path = store(layout)
    con, dataset = sciduck_nb.connect(**OFFLINE), xr.open_zarr(path)
    engines, report = xarray_sql_engines(dataset), Report(layout, ["by path", "xarray-sql", "xarray + flox"])
    for name, (query, by_hand) in QUESTIONS.items():
        seconds = {}
        seconds["by path"], answer = timed(lambda: con.sql(query, tables={"ds": path}).to_pandas())
        seconds["xarray-sql"], expected = min((timed(lambda: run(query)) for run in engines), key=lambda run: run[0])
        check_frames(answer, expected)
        seconds["xarray + flox"], array = timed(lambda: by_hand(dataset).compute())
        check_frames(answer, array.to_dataframe().reset_index()[answer.columns], rtol=1e-3)
        report.add(name, seconds)
    report.ratio("by path", "xarray-sql")
    report.ratio("by path", "xarray + flox")


if __name__ == "__main__":
    for layout in sys.argv[1:] or LAYOUTS:
        compare(layout)
