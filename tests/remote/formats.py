"""A folder with a small source of every format, and queries that read them all."""

import shutil

import anndata
import h5py
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from tests.conftest import FIXTURES

REQUESTS = FIXTURES / "ld" / "requests.csv"
#: In each, {} is the folder.
QUERIES = {
    "zarr": "SELECT lat, avg(sst) FROM read_zarr('{}/ocean.zarr', table_name := 'time_lat_lon') GROUP BY lat",
    "zarr shards": "FROM '{}/sharded.zarr' WHERE x % 9 = 0",
    "ome-zarr": "SELECT c, max(value) FROM '{}/cells.ome.zarr' GROUP BY c",
    "netcdf files": "SELECT year(time), max(air) FROM '{}/air_*.nc' GROUP BY ALL",
    "netcdf calendar": "SELECT time::VARCHAR, min(air) FROM '{}/model_360_day.nc' GROUP BY ALL",
    "hdf5": "FROM h5_read('{}/runs/scan.h5', '/counts', '/names')",
    "hdf5 link": "SELECT sum(counts) FROM h5_read('{}/master.h5', '/linked/counts')",
    "hdf5 tree": "SELECT path, dtype, shape FROM h5_tree('{}/runs/*.h5')",
    "h5ad": "SELECT kind, avg(X) FROM read_h5ad('{}/cells.h5ad', table_name := 'X') GROUP BY kind",
    "h5ad rows": "FROM read_h5ad('{}/cells.h5ad', table_name := 'X') WHERE X > 0.9",
    "anndata zarr": "SELECT sum(X) FROM read_zarr('{}/cells.zarr', table_name := 'X')",
    "hail table": "SELECT locus, rsid FROM '{}/variants.ht'",
    "hail matrix": "SELECT s, sum(DP) FROM '{}/cohort.mt' GROUP BY s",
    "block matrix": "SELECT row_idx, max(value) FROM '{}/ld/ld.bm' GROUP BY ALL",
    "ld variants": f"FROM hail_ld_resolve_ht('{{}}/ld/variants.ht', '{REQUESTS}')",
    "ld pairs": """FROM hail_ld_bm_pairs(
        '{}/ld/ld.bm', list_transform(range(0, 150, 3), lambda i: struct_pack(idx := i, allele_order := 1)))""",
}


def write_formats(root):
    for name in ("zarr/ocean.zarr", "zarr/cells.ome.zarr", "hail/variants.ht", "hail/cohort.mt", "ld"):
        shutil.copytree(FIXTURES / name, root / name.rpartition("/")[2], ignore=shutil.ignore_patterns("*.crc"))
    for path in (FIXTURES / "netcdf").glob("*.nc"):
        shutil.copy(path, root)
    rng = np.random.default_rng(0)
    grid = xr.Dataset({"v": (("y", "x"), rng.random((20, 40)))})
    grid.to_zarr(root / "sharded.zarr", encoding={"v": {"chunks": (5, 5), "shards": (10, 20)}}, consolidated=False)
    (root / "runs").mkdir()
    with h5py.File(root / "runs" / "scan.h5", "w") as file:
        file.create_dataset("counts", data=rng.integers(0, 99, 3000), chunks=(100,), compression="gzip")
        file["names"] = [f"event {number}" for number in range(3000)]
    with h5py.File(root / "master.h5", "w") as file:
        file["linked"] = h5py.ExternalLink("runs/scan.h5", "/")
    obs = pd.DataFrame({"kind": pd.Categorical(rng.choice(["B", "T"], 60))}, pd.Index(map(str, range(60)), object))
    var = pd.DataFrame(index=pd.Index(map(str, range(30)), object))
    cells = anndata.AnnData(scipy.sparse.random(60, 30, 0.2, "csr", rng=rng), obs, var)
    cells.write_h5ad(root / "cells.h5ad", compression="gzip")
    cells.write_zarr(root / "cells.zarr")
    return root


def check_query(con, name, root, local):
    """Runs a query on `root`, and compares its rows with `local`'s. Returns the Result."""
    result = con.sql(QUERIES[name].replace("{}", str(root)))
    got = result.to_pandas()
    assert len(got)
    pd.testing.assert_frame_equal(_ordered(got), _ordered(local))
    return result


def local_answer(con, name, root):
    return con.sql(QUERIES[name].replace("{}", str(root))).to_pandas()


def _ordered(frame):
    return frame.sort_values(list(frame.columns[:2]), key=lambda column: column.astype(str), ignore_index=True)
