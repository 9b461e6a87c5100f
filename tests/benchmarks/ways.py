"""A tenth of a store, in every format, through every door and out by every way, beside the same job by hand.

python -m tests.benchmarks.ways [--sizes small usual tenfold] [format ...]

Everyone starts from the path. Each side runs in a process of its own, with its own peak memory and chunk cache.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pyarrow.dataset
import scipy.sparse
import xarray as xr
from IPython.core.interactiveshell import InteractiveShell

import sciduck_nb
from sciduck_nb.hail import read_blockmatrix
from tests.benchmarks import hail_tables
from tests.benchmarks.harness import DATA, peak_megabytes, timed
from tests.blockmatrix_format.writer import add_checksums, write_matrix
from tests.conftest import FIXTURES, OFFLINE

FOLDER = DATA / "ways"
#: Rows of a matrix. The usual one has 12 million cells.
SIZES = {"small": 20, "usual": 12_000, "tenfold": 120_000}
COLUMNS = 1000
DOORS = ("magic", "accessor", "connection", "table function")
WAYS = ("to_pandas", "to_xarray", "COPY to Parquet", "preview")


@dataclass
class Store:
    path: str
    #: With {} for the table. Its last column is the value, and the others are the dimensions.
    query: str
    function: str
    #: The selected cells, read by hand as a lazy or loaded Dataset, or as a DataFrame.
    by_hand: Callable
    #: The object that a notebook would hold, where there is one.
    opened: Callable | None = None
    table: str = "ds"


def written(name, rows, write):
    path = FOLDER / f"{rows}{name}"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        values = np.random.default_rng(0).integers(0, 4096, (rows, COLUMNS), dtype="i2").astype("f4") / 64
        write(unfinished := path.with_name(f"partial{name}"), values)
        unfinished.rename(path)
    return str(path)


def labelled(values, dims, name="v"):
    return xr.Dataset({name: (dims, values)}, dict(zip(dims, map(np.arange, values.shape), strict=True)))


def gridded(path, rows, function, opened):
    query = f"SELECT t, x, v FROM {{}} WHERE t < {rows // 10}"
    return Store(path, query, f"{function}('{path}')", lambda: opened(path).isel(t=slice(rows // 10)), opened)


def zarr(rows):
    path = written(".zarr", rows, lambda path, values: labelled(values, ("t", "x")).chunk(t=300).to_zarr(path))
    return gridded(path, rows, "read_zarr", xr.open_zarr)


def netcdf(rows):
    encoding = {"v": {"zlib": True, "complevel": 1, "chunksizes": (min(rows, 300), COLUMNS)}}
    path = written(".nc", rows, lambda path, values: labelled(values, ("t", "x")).to_netcdf(path, encoding=encoding))
    return gridded(path, rows, "read_netcdf", xr.open_dataset)


def hdf5(rows):
    def write(path, values):
        with h5py.File(path, "w") as file:
            file.create_dataset("v", data=values, chunks=(min(rows, 300), COLUMNS), compression=1, shuffle=True)

    def opened(path):
        return xr.Dataset({"v": (("dim_0", "dim_1"), da.from_array(h5py.File(path)["v"], (300, -1)))})

    path = written(".h5", rows, write)
    query = f"SELECT dim_0, dim_1, v FROM {{}} WHERE dim_0 < {rows // 10}"
    return Store(
        path,
        query,
        f"h5_grid('{path}')",
        lambda: labelled(h5py.File(path)["v"][: rows // 10], ("dim_0", "dim_1")),
        opened,
    )


def single_cell(rows):
    def write(path, values):
        anndata.AnnData(scipy.sparse.csr_matrix(values * (values < 3))).write_h5ad(path)

    def by_hand():
        cells = anndata.read_h5ad(path, backed="r")[: rows // 10].to_memory()
        return xr.Dataset({"X": (("obs", "var"), cells.X.toarray())}, {"obs": cells.obs_names, "var": cells.var_names})

    path = written(".h5ad", rows, write)
    query = f"SELECT obs, var, X FROM {{}} WHERE obs_idx < {rows // 10}"
    function = f"read_h5ad('{path}', table_name := 'obs_var')"
    return Store(path, query, function, by_hand, lambda path: anndata.read_h5ad(path, backed="r"), "ds.X")


def blockmatrix(rows):
    """By hand, the matrix has already been exported to a NumPy file."""
    path = written(".bm", rows, lambda path, values: write_matrix(path, values.astype("f8"), 1024))
    add_checksums(Path(path))
    exported, dims = (
        written(".npy", rows, lambda path, values: np.save(path, values.astype("f8"))),
        ("row_idx", "col_idx"),
    )
    return Store(
        path,
        f"SELECT row_idx, col_idx, value FROM {{}} WHERE row_idx < {rows // 10}",
        f"hail_scan_blockmatrix('{path}')",
        lambda: labelled(np.array(np.load(exported, "r")[: rows // 10]), dims, "value"),
        lambda path: xr.Dataset({"value": (dims, read_blockmatrix(path))}),
    )


def hail_table(rows):
    """By hand, the table has already been exported to Parquet. The larger sizes need the store of `hail_tables`."""
    small = rows == SIZES["small"]
    path = FIXTURES / "hail/variants.ht" if small else hail_tables.FOLDER / "variants.ht"
    if not path.exists():
        return None
    contigs = [f"chr{number}" for number in range(1, 11 if rows == SIZES["tenfold"] else 2)]
    value = "info.MQ" if small else "AF"
    export = sciduck_nb.connect(**OFFLINE).sql(f"SELECT idx, locus.contig AS contig, {value} AS v FROM '{path}'")
    exported = written(".parquet", rows, lambda path, _: export.to_parquet(path))

    def by_hand():
        wanted = pyarrow.dataset.field("contig").isin(contigs)
        return pd.read_parquet(exported, columns=["idx", "v"], filters=wanted)

    query = f"SELECT idx, {value} AS v FROM {{}} WHERE locus.contig IN ({str(contigs)[1:-1]})"
    return Store(str(path), query, f"hail_scan_table('{path}')", by_hand)


FORMATS = {
    "Zarr": zarr,
    "NetCDF": netcdf,
    "HDF5": hdf5,
    "AnnData": single_cell,
    "BlockMatrix": blockmatrix,
    "Hail": hail_table,
}


def doors_of(store):
    """Functions from a statement, with {} for the table, to its Result."""
    shell, con = InteractiveShell.instance(), sciduck_nb.connect(**OFFLINE)
    shell.run_line_magic("load_ext", "sciduck_nb")

    def magic(statement):
        shell.user_ns["ds"] = store.opened(store.path) if store.opened else None
        return shell.run_line_magic("scisql", statement.format(store.table if store.opened else f"'{store.path}'"))

    def connection(statement):
        con.register("ds", store.path)
        return con.sql(statement.format(store.table))

    doors = {"magic": magic, "connection": connection, "table function": lambda s: con.sql(s.format(store.function))}
    if store.opened and isinstance(store.opened(store.path), xr.Dataset):
        doors["accessor"] = lambda statement: store.opened(store.path).sql(statement.format("ds"))
    return doors


def as_frame(cells):
    return cells.to_dataframe().reset_index() if isinstance(cells, xr.Dataset) else cells


def ours(way, submit, query):
    if way == "COPY to Parquet":
        submit(f"COPY ({query}) TO '{FOLDER}/ours.parquet'")
        return FOLDER / "ours.parquet"
    result = submit(query)
    if way == "preview":
        return result._repr_html_() and result.preview().rows.to_pandas()
    return result.to_pandas() if way == "to_pandas" else result.to_xarray(result.columns[:-1])


def by_hand(way, store):
    cells = store.by_hand()
    if way == "to_xarray":
        return cells.compute() if isinstance(cells, xr.Dataset) else cells.set_index("idx").to_xarray()
    if way == "preview":
        first = as_frame(cells.head(10)).head(10)
        return first._repr_html_() and first
    if way == "to_pandas":
        return as_frame(cells)
    as_frame(cells).to_parquet(FOLDER / "theirs.parquet")
    return FOLDER / "theirs.parquet"


def digest(answer, way):
    """The row count and a sum that ties each value to its labels. Any ten rows of the answer make a preview."""
    frame = as_frame(answer) if isinstance(answer, xr.Dataset | pd.DataFrame) else pd.read_parquet(answer)
    if way == "preview":
        return [len(frame), frame.shape[1]]
    labels = sum((number + 1) * frame.iloc[:, number].astype(float) for number in range(frame.shape[1] - 1))
    return [len(frame), float((labels * frame.iloc[:, -1].astype(float)).sum())]


def measure(store, way, who):
    """Seconds and a digest for each job, and the peak memory after the first."""
    jobs = {who: lambda: by_hand(way, store)}
    if who == "ours":
        jobs = {door: partial(ours, way, submit, store.query) for door, submit in doors_of(store).items()}
    seconds, digests, peak = {}, [], 0
    for name, job in jobs.items():
        seconds[name], answer = timed(job)
        peak = peak or peak_megabytes()
        digests.append(digest(answer, way))
        del answer
    return seconds, digests, peak


def in_child(name, size, *stage):
    command = [sys.executable, "-W", "ignore", "-m", __spec__.name, name, "--sizes", size, "--stage", *stage]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main(formats, sizes):
    print(f"\n| Format | Size | Way | {' | '.join(DOORS)} | by hand | ratio | worst door | peak MB | by hand |")
    print(f"|{'---|' * 12}")
    for name, size in itertools.product(formats, sizes):
        for way in WAYS if in_child(name, size, "prepare") else ():
            seconds, digests, peak = in_child(name, size, way, "ours")
            peer, expected, peer_peak = in_child(name, size, way, "by hand")
            np.testing.assert_allclose(digests, expected * len(digests), rtol=1e-9)
            ratios = [peer["by hand"] / taken for taken in seconds.values()]
            cells = [f"{found:.3f}" if (found := (seconds | peer).get(job)) else "" for job in (*DOORS, "by hand")]
            cells += [f"{statistics.geometric_mean(ratios):.1f}x", f"{min(ratios):.1f}x", str(peak), str(peer_peak)]
            print(f"| {name} | {size} | {way} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("formats", nargs="*", default=list(FORMATS))
    parser.add_argument("--sizes", nargs="+", default=list(SIZES))
    parser.add_argument("--stage", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.stage is None:
        main(options.formats, options.sizes)
    else:
        chosen = FORMATS[options.formats[0]](SIZES[options.sizes[0]])
        print(json.dumps(bool(chosen) if options.stage == ["prepare"] else measure(chosen, *options.stage)))
