"""Shapes that nothing was tuned on, each beside the same job written by hand in xarray or pandas.

python -m tests.benchmarks.shapes [--scale N] [name ...]

Each case runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import json
import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

import sciduck_nb
from tests.benchmarks.harness import DATA, check_frames, peak_megabytes, timed
from tests.conftest import OFFLINE


def stored(name, shape, chunks, dims, variables=("v",)):
    path = DATA / f"{name}-{'x'.join(map(str, shape))}.zarr"
    if not path.exists():
        values = da.random.default_rng(0).integers(0, 4096, shape, chunks=chunks, dtype="i2").astype("f4") / 64
        coords = {dim: np.arange(size) for dim, size in zip(dims, shape, strict=True) if size < 10**6}
        xr.Dataset({name: (dims, values + i) for i, name in enumerate(variables)}, coords).to_zarr(path)
    return {"ds": str(path)}, lambda: xr.open_zarr(path)


def cube(scale, chunks=(16, 250, 250)):
    return stored(f"cube{np.prod(chunks)}", (320 * scale, 250, 250), chunks, ("t", "y", "x"))


def frame_of(array):
    return array.compute().to_dataframe().reset_index()


def chunked(*chunks):
    def case(scale):
        tables, opened = cube(scale, chunks)
        return "SELECT y, avg(v) FROM ds GROUP BY y", tables, lambda: frame_of(opened().v.mean(["t", "x"]))

    return case


def one_huge_chunk(scale):
    return chunked(320 * scale, 250, 250)(scale)


def one_dimension(scale):
    tables, opened = stored("line", (20_000_000 * scale,), (1_000_000,), ("i",))
    query = "SELECT avg(v) FROM ds WHERE i >= 1000000"
    return query, tables, lambda: pd.DataFrame({"v": [float(opened().v[1_000_000:].mean())]})


def six_dimensions(scale):
    tables, opened = stored("six", (20 * scale, 10, 10, 10, 30, 30), (5, 5, 5, 5, 30, 30), tuple("abcdef"))
    query = "SELECT b, f, max(v) FROM ds WHERE c < 8 GROUP BY b, f"
    return query, tables, lambda: frame_of(opened().v.isel(c=slice(8)).max(list("acde")))


def many_variables(scale):
    names = [f"v{number:03}" for number in range(500)]
    tables, opened = stored("wide", (400 * scale, 100), (400, 100), ("t", "x"), names)
    query = f"SELECT x, {', '.join(f'avg({name})' for name in names)} FROM ds GROUP BY x"
    return query, tables, lambda: frame_of(opened().mean("t"))


def strings(scale):
    words = np.array([f"class {number}" for number in range(50)], object)
    ds = xr.Dataset({"s": (("y", "x"), np.random.default_rng(0).choice(words, (2000 * scale, 1000)))})
    query = "SELECT s, count(*) FROM ds GROUP BY s"
    return query, {"ds": ds}, lambda: pd.Series(ds.s.values.ravel()).value_counts().reset_index()


def long_in_list(scale):
    tables, opened = stored("stations", (200 * scale, 100_000), (200, 5000), ("t", "station"))
    wanted = np.arange(10_000) * 7
    query = f"SELECT t, avg(v) FROM ds WHERE station IN ({', '.join(map(str, wanted))}) GROUP BY t"
    return query, tables, lambda: frame_of(opened().v.sel(station=wanted).mean("station"))


def million_points(scale):
    tables, opened = cube(scale)
    rng = np.random.default_rng(0)
    points = pd.DataFrame({dim: rng.integers(0, size, 10**6) for dim, size in opened().v.sizes.items()})

    def by_hand():
        return points.assign(v=opened().v.sel({dim: xr.DataArray(points[dim].values) for dim in points}).values)

    return "SELECT t, y, x, v FROM points JOIN ds USING (t, y, x)", {**tables, "points": points}, by_hand


def way_out(convert, by_hand):
    def case(scale):
        tables, opened = cube(scale)
        return f"FROM ds WHERE t < {80 * scale}", tables, lambda: by_hand(opened().isel(t=slice(80 * scale))), convert

    return case


def _parquet(write):
    write(path := DATA / "way-out.parquet")
    return path


CASES = {
    "chunks of 10^4": chunked(4, 50, 50),
    "chunks of 10^5": chunked(8, 125, 100),
    "chunks of 10^6": chunked(16, 250, 250),
    "chunks of 10^7": chunked(160, 250, 250),
    "one huge chunk": one_huge_chunk,
    "1-D": one_dimension,
    "6-D": six_dimensions,
    "500 variables": many_variables,
    "strings": strings,
    "IN list of 10,000": long_in_list,
    "join with a million points": million_points,
    "to_pandas": way_out(lambda result: result.to_pandas(), frame_of),
    "to_xarray": way_out(lambda result: result.to_xarray(), lambda ds: ds.compute()),
    "to_parquet": way_out(lambda r: _parquet(r.to_parquet), lambda ds: _parquet(frame_of(ds).to_parquet)),
}


def _as_frame(answer):
    if isinstance(answer, xr.Dataset):
        return frame_of(answer)
    return answer if isinstance(answer, pd.DataFrame) else pd.read_parquet(answer)


def measure(name, scale):
    query, tables, by_hand, *convert = CASES[name](scale)
    convert = convert[0] if convert else lambda result: result.to_pandas()
    con = sciduck_nb.connect(**OFFLINE)
    ours, answer = timed(lambda: convert(con.sql(query, tables=tables)))
    peak = peak_megabytes()
    answer = _as_frame(answer)
    peer, expected = timed(by_hand)
    check_frames(answer, _as_frame(expected), rtol=1e-3)
    return ours, peer, peak


def main(names=(), scale=1):
    print(f"\n| Shape (scale {scale}) | ours | by hand | ratio | peak MB |\n|---|---|---|---|---|")
    for name in names or CASES:
        command = [sys.executable, "-W", "ignore", "-m", __spec__.name, "--scale", str(scale), name]
        subprocess.run([*command, "--stage", "prepare"], check=True)
        done = subprocess.run([*command, "--stage", "measure"], check=True, stdout=subprocess.PIPE)
        ours, peer, peak = json.loads(done.stdout)
        print(f"| {name} | {ours:.3f} | {peer:.3f} | {peer / ours:.1f}x | {peak} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("--stage", choices=["prepare", "measure"])
    options = parser.parse_args()
    if options.stage == "prepare":
        CASES[options.names[0]](options.scale)
    elif options.stage == "measure":
        print(json.dumps(measure(options.names[0], options.scale)))
    else:
        main(options.names, options.scale)
