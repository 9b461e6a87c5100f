"""The aggregates of `grids` on other Zarr layouts, by path, and the cost of opening and listing.

python -m tests.benchmarks.zarr_layouts [zstd] [sharded] [packed] [listing]
"""

import shutil
import sys
import time

import xarray as xr
import zarr
from zarr.codecs import BloscCodec, ZstdCodec

import sciduck_nb
from tests.benchmarks.grids import AGGREGATES, BY_HAND, REGIONS, climate, xarray_sql_engines
from tests.benchmarks.harness import DATA, Report, check_frames, timed
from tests.conftest import FIXTURES, OFFLINE

BLOSC = BloscCodec(cname="lz4", shuffle="shuffle")
LAYOUTS = {
    "zstd": {"compressors": ZstdCodec(), "chunks": (12, 181, 360)},
    "sharded": {"compressors": BLOSC, "chunks": (12, 181, 90), "shards": (120, 181, 360)},
    "packed": {
        "compressors": BLOSC,
        "chunks": (12, 181, 360),
        "dtype": "int16",
        "scale_factor": 1 / 64,
        "add_offset": 280.0,
        "_FillValue": -32768,
    },
}


def store(layout):
    path = DATA / f"climate-{layout}.zarr"
    if not path.exists():
        encoding = LAYOUTS[layout]
        dataset = climate()[["t"]].chunk(time=encoding.get("shards", encoding["chunks"])[0])
        dataset.to_zarr(partial := path.with_suffix(".partial"), mode="w", encoding={"t": encoding}, consolidated=False)
        partial.rename(path)
    return str(path)


def once(run):
    """The peers take seconds, so they run once, after our runs have warmed the file cache."""
    start = time.perf_counter()
    answer = run()
    return time.perf_counter() - start, answer


def aggregates(con, layout):
    path = store(layout)
    dataset = xr.open_zarr(path, consolidated=False)
    engines, report = xarray_sql_engines(dataset), Report(layout, ["by path", "xarray-sql", "xarray + flox"])
    for run in engines:
        run("SELECT avg(t) FROM ds WHERE time < '2020-01-02'")
    for name, query in AGGREGATES.items():
        BY_HAND[name](dataset.isel(time=slice(24))).compute()  # Compiles whatever flox needs.
        seconds = {}
        seconds["by path"], answer = timed(lambda: con.sql(query, tables={"ds": path, "regions": REGIONS}).to_pandas())
        seconds["xarray-sql"], expected = min((once(lambda: run(query)) for run in engines), key=lambda run: run[0])
        check_frames(answer, expected)
        seconds["xarray + flox"], array = once(lambda: BY_HAND[name](dataset).compute())
        check_frames(answer, array.to_dataframe().reset_index()[answer.columns], rtol=1e-3)
        report.add(name, seconds)
    report.ratio("by path", "xarray-sql", 10)
    report.ratio("by path", "xarray + flox", 2)


def many_arrays(count=1000):
    path = DATA / "many.zarr"
    if not (path / f"v{count - 1}").exists():
        xr.Dataset({"v0": (("y", "x"), [[1.0, 2.0]], {"units": "K"})}, {"y": [0], "x": [0, 1]}).to_zarr(
            path, mode="w", consolidated=False
        )
        for number in range(1, count):
            shutil.copytree(path / "v0", path / f"v{number}")
    return str(path)


def listing(con):
    path, small = many_arrays(), str(FIXTURES / "zarr" / "ocean.zarr")
    report = Report("Opening", ["by path", "zarr-python or xarray"])
    theirs, names = timed(lambda: sorted(name for name, _ in zarr.open_group(path, mode="r").arrays()))
    for function, item in (("read_zarr_metadata", "name"), ("read_zarr_tables", "unnest(data_vars || coord_vars)")):
        ours, rows = timed(lambda: con.sql(f"SELECT {item} FROM {function}(?)", [path]).fetchall())
        assert sorted(name for (name,) in rows) == names
        report.add(f"{function}, 1,000 arrays", {"by path": ours, "zarr-python or xarray": theirs})
    for name, source, variable in (("a small query", small, "sst"), ("one of 1,000 variables", path, "v7")):
        ours, rows = timed(lambda: con.sql(f"SELECT max({variable}) FROM '{source}'").fetchall())
        theirs, top = timed(lambda: float(xr.open_zarr(source, consolidated=False, chunks=None)[variable].max()))
        assert rows == [(top,)]
        report.add(name, {"by path": ours, "zarr-python or xarray": theirs})


def main(suites):
    con = sciduck_nb.connect(**OFFLINE)
    for suite in suites:
        listing(con) if suite == "listing" else aggregates(con, suite)


if __name__ == "__main__":
    main(sys.argv[1:] or [*LAYOUTS, "listing"])
