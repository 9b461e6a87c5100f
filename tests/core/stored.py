"""One table `ds` in each format, beside the same rows in plain DuckDB. Each has the columns of `generated.grid`."""

from functools import partial

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from tests.blockmatrix_format.writer import write_matrix
from tests.core import generated
from tests.hail_format.expected import HAIL, expected_of
from tests.oracle import native


def _chunks(rng, variable):
    return tuple(int(rng.integers(max(1, size // 3), size + 1)) for size in variable.shape)


def _untidy_grid(rng):
    """Some have missing and repeated coordinates, infinities and negative zeros."""
    dataset = generated.grid(rng)[0]
    flaws = {"lat": [np.nan], "lon": [8], "time": [np.datetime64("NaT", "ns")], "u": [np.inf, -np.inf, -0.0, 0, np.nan]}
    for name, odd in flaws.items():
        if rng.random() < 0.3:
            values = dataset[name].values.copy()
            values.flat[rng.integers(0, values.size, len(odd) + 1)] = [odd[0], *odd]
            dataset[name] = dataset[name].dims, values
    return dataset


def _days(dataset):
    return ((dataset.time.values - np.datetime64("2000-01-01")) // np.timedelta64(1, "D")).astype("i4")


def _viewed(con, source, query, reference=None):
    """`ds` as a view of the source, and of the reference's table `stored` if there is one."""
    con.register("stored", source)
    for connection in filter(None, (con, reference)):
        connection.sql(f"CREATE VIEW ds AS {query}")
    return reference


def in_xarray(con, rng, folder):
    dataset = _untidy_grid(rng)
    chunks = dict(zip(dataset.v.dims, _chunks(rng, dataset.v), strict=True))
    con.register("ds", dataset.chunk(chunks) if rng.random() < 0.7 else dataset)
    return native(ds=dataset)


def _in_zarr(con, rng, folder, version):
    dataset = _untidy_grid(rng)
    dataset["zone"] = dataset.zone.astype(object)
    encoding = {name: {"chunks": _chunks(rng, variable)} for name, variable in dataset.data_vars.items()}
    if version == 3 and rng.random() < 0.5:
        encoding["v"]["shards"] = tuple(2 * length for length in encoding["v"]["chunks"])
    dataset.to_zarr(folder / "a.zarr", zarr_format=version, encoding=encoding, consolidated=rng.random() < 0.5)
    con.register("ds", folder / "a.zarr")
    return native(ds=dataset)


def _write_netcdf(rng, dataset, path):
    chunked = [name for name in dataset.data_vars if rng.random() < 0.7]
    encoding = {name: {"chunksizes": _chunks(rng, dataset[name]), "zlib": rng.random() < 0.5} for name in chunked}
    dataset.to_netcdf(path, engine="h5netcdf", encoding=encoding)


def in_netcdf(con, rng, folder):
    dataset = _untidy_grid(rng)
    _write_netcdf(rng, dataset, folder / "a.nc")
    con.register("ds", folder / "a.nc")
    return native(ds=dataset)


def in_netcdf_files(con, rng, folder):
    dataset = generated.grid(rng)[0].sortby("time")
    parts = np.array_split(np.arange(dataset.sizes["time"]), min(dataset.sizes["time"], rng.integers(2, 5)))
    for name, steps in zip(rng.permutation(len(parts)), parts, strict=True):
        _write_netcdf(rng, dataset.isel(time=steps), folder / f"{name}.nc")
    con.register("ds", folder / "*.nc")
    return native(ds=dataset)


def in_hdf5(con, rng, folder):
    """Every dataset has the whole shape. Two axes have scales, and the third gives positions."""
    dataset = generated.grid(rng)[0]
    dataset["lon"] = np.arange(dataset.sizes["lon"])
    dims, days = dataset.v.dims, _days(dataset)
    with h5py.File(folder / "a.h5", "w") as file:
        scales = {
            "time": file.create_dataset("day", data=days),
            "lat": file.create_dataset("lat", data=dataset.lat),
        }
        for scale in scales.values():
            scale.make_scale()
        for name in ("depth", "v", "u", "n", "k", "flag", "w"):
            values = dataset[name].broadcast_like(dataset.v).transpose(*dims).values
            layout = {
                "chunks": _chunks(rng, values),
                "compression": rng.choice([None, "gzip", "lzf"]),
                "shuffle": rng.random() < 0.5,
            }
            stored = file.create_dataset(name, data=values, **(layout if rng.random() < 0.7 else {}))
            for dim, scale in scales.items():
                stored.dims[dims.index(dim)].attach_scale(scale)
    dataset["zone"] = ("lat", np.where(dataset.lat < 0, "a", "b"))
    time, zone = "TIMESTAMP '2000-01-01' + to_days(day)", "CASE WHEN lat < 0 THEN 'a' ELSE 'b' END"
    items = f"{time} AS time, lat, dim_{dims.index('lon')} AS lon, {zone} AS zone, depth, v, u, n, k, flag, w"
    _viewed(con, folder / "a.h5", f"SELECT {items} FROM stored")
    return native(ds=dataset)


def _in_anndata(con, rng, folder, matrix):
    """Times are cells, places are genes, and most values are zero."""
    dataset = generated.grid(rng)[0]
    for name in ("v", "u", "n", "k"):
        dataset[name] = dataset[name].where(rng.random(dataset[name].shape) < 0.4, 0)
    flat = dataset.stack(place=("lat", "lon")).transpose("time", "place")
    obs = pd.DataFrame({"day": _days(flat)})
    var = pd.DataFrame({name: flat[name].values for name in ("lat", "lon", "zone", "depth", "w")})
    layers = {
        name: (matrix if rng.random() < 0.9 else np.asarray)(flat[name].values) for name in ("u", "n", "k", "flag")
    }
    source = anndata.AnnData(matrix(flat.v.values), obs.rename(index=str), var.rename(index=str), layers=layers)
    if (suffix := rng.choice(["", "h5ad", "zarr"])) != "":
        getattr(source, f"write_{suffix}")(folder / f"a.{suffix}")
        source = folder / f"a.{suffix}"
    time = "TIMESTAMP '2000-01-01' + to_days(day)"
    items = f"{time} AS time, lat, lon, zone::VARCHAR AS zone, depth, X AS v, u, n, k, flag, w"
    _viewed(con, source, f"SELECT {items} FROM stored.X")
    return native(ds=dataset)


def in_blockmatrix(con, rng, folder):
    """Some blocks are absent, and NaN is a value."""
    values = rng.normal(0, 5, rng.integers(1, 50, 2))
    values[rng.random(values.shape) < rng.choice([0, 0.01])] = np.nan
    kept, by_row = (rng.random((2, 50, 50)) < 0.7).astype(object)
    values = write_matrix(
        folder / "a.bm", values, int(rng.integers(5, 20)), lambda *at: kept[at], lambda *at: by_row[at]
    )
    rows, columns = np.nonzero(~values.mask)
    reference = native(stored=pa.table({"row_idx": rows, "col_idx": columns, "value": values.data[rows, columns]}))
    items = """
        TIMESTAMP '2000-11-01' + to_days((row_idx % 5 * 20)::INT) AS time, row_idx AS lat, col_idx AS lon,
        chr((97 + row_idx % 3)::INT) AS zone, (row_idx + col_idx) % 5 AS depth, value AS v, nullif(value, 'nan') AS u,
        TRY_CAST(value * 1e6 AS BIGINT) AS n, TRY_CAST(value AS SMALLINT) AS k, value > -2 AS flag,
        1 / (1 + col_idx) AS w
    """
    return _viewed(con, folder / "a.bm", f"SELECT {items} FROM stored", reference)


def _from_hail(rows):
    """The rows that Hail itself read. JSON does not say how wide a position is."""
    reference = native(stored=pa.Table.from_pylist(rows))
    reference.execute("ALTER TABLE stored ALTER locus TYPE STRUCT(contig VARCHAR, position INTEGER)")
    return reference


def in_hail_table(con, rng, folder):
    reference = _from_hail(expected_of(HAIL / "variants.ht")["rows"])
    items = """
        TIMESTAMP '2000-11-01' + to_days(idx::INT) AS time, (idx % 7)::DOUBLE * 10.5 - 31.5 AS lat,
        locus.position AS lon, locus.contig AS zone, len(filters) AS depth, info.MQ AS v, freq[1].AF AS u,
        idx::BIGINT AS n, (freq[2].AC % 4)::SMALLINT AS k, rsid IS NULL AS flag, freq[3].AF AS w
    """
    return _viewed(con, HAIL / "variants.ht", f"SELECT {items} FROM stored", reference)


def in_hail_matrix(con, rng, folder):
    matrix = expected_of(HAIL / "cohort.mt")
    rows = [
        row | column | entry
        for row, entries in zip(matrix["rows"], matrix["entries"], strict=True)
        for column, entry in zip(matrix["cols"], entries, strict=True)
        if entry is not None
    ]
    reference = _from_hail(rows)
    items = """
        TIMESTAMP '2000-11-01' + to_days(rsid[3:]::INT) AS time, pheno.age::INT AS lat, locus.position AS lon,
        locus.contig AS zone, len(alleles[2]) AS depth, DS::DOUBLE AS v, AD[1] / 4 AS u, DP::BIGINT AS n,
        GT.alleles[2]::SMALLINT AS k, GT.phased AS flag, pheno.age / 64 AS w
    """
    return _viewed(con, HAIL / "cohort.mt", f"SELECT {items} FROM stored", reference)


#: Each defines `ds` on a connection, and returns the reference connection.
FORMATS = {
    "xarray": in_xarray,
    "zarr2": partial(_in_zarr, version=2),
    "zarr3": partial(_in_zarr, version=3),
    "netcdf": in_netcdf,
    "netcdf_files": in_netcdf_files,
    "hdf5": in_hdf5,
    "dense": partial(_in_anndata, matrix=np.asarray),
    "csr": partial(_in_anndata, matrix=scipy.sparse.csr_matrix),
    "csc": partial(_in_anndata, matrix=scipy.sparse.csc_matrix),
    "blockmatrix": in_blockmatrix,
    "hail_table": in_hail_table,
    "hail_matrix": in_hail_matrix,
}
