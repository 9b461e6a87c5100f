"""A generated AnnData in every layout and container, and the same data as ordinary tables."""

import warnings

import anndata
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from tests.conftest import OFFLINE

LAYOUTS = {"dense": np.array, "csr": sparse.csr_matrix, "csc": sparse.csc_matrix}
CONTAINERS = ["h5ad", "zarr"]
TYPES = ["T", "B", "NK", "unused"]


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def sample(layout="csr", cells=61, genes=43, seed=0):
    """It has an empty cell, an empty gene, a full gene, negative values, a NaN and missing annotations."""
    rng = np.random.default_rng(seed)
    counts = (rng.integers(1, 9, (cells, genes)) * (rng.random((cells, genes)) < 0.2)).astype("int32")
    values = (rng.integers(-8, 40, (cells, genes)) / 8 * (rng.random((cells, genes)) < 0.25)).astype("float32")
    values[:, 2], values[3], values[:, 5], values[7, 9] = 1.5, 0, 0, np.nan
    values[3, 2] = 0
    obs = pd.DataFrame(
        {
            "cell_type": pd.Categorical.from_codes(rng.integers(-1, 3, cells), TYPES),
            "n_counts": counts.sum(1) + 1.0,
            "batch": pd.array([None if n % 7 == 0 else n % 3 for n in range(cells)], "Int64"),
            "doublet": pd.array([None if n % 5 == 0 else n % 2 == 0 for n in range(cells)], "boolean"),
        },
        index=[f"cell{n}" for n in range(cells)],
    )
    var = pd.DataFrame(
        {"mito": np.arange(genes) % 6 == 0, "n_counts": counts.sum(0), "weight": rng.integers(1, 4, genes) / 2},
        index=["CD3E", "HLA-DRA", "cd3e", *(f"g{n}" for n in range(3, genes))],
    )
    store = LAYOUTS[layout]
    adata = anndata.AnnData(store(values), obs, var, layers={"counts": store(counts)})
    adata.obsm["X_umap"] = rng.random((cells, 2))
    adata.obsp["near"] = sparse.random(cells, cells, 0.05, format="csr", rng=rng)
    return adata


def written(adata, path, **options):
    with warnings.catch_warnings(), anndata.settings.override(allow_write_nullable_strings=True):
        warnings.simplefilter("ignore")
        copy = adata.copy()
        (copy.write_zarr if path.suffix == ".zarr" else copy.write_h5ad)(path, **options)
    return str(path)


def reference(adata):
    """Plain DuckDB, where a.X has a row for each cell of the dense matrix and the hidden columns are real."""
    cells, genes = (grid.reshape(-1) for grid in np.indices(adata.shape))
    obs, var = (
        frame.reset_index(names=axis).assign(**{f"{axis}_idx": np.arange(len(frame))})
        for axis, frame in (("obs", adata.obs), ("var", adata.var))
    )
    spread = [
        frame.iloc[at].reset_index(drop=True).rename(columns={"n_counts": f"{axis}.n_counts"})
        for axis, frame, at in (("obs", obs, cells), ("var", var, genes))
    ]
    matrices = pd.DataFrame({"X": dense(adata.X).reshape(-1), "counts": dense(adata.layers["counts"]).reshape(-1)})
    connection = duckdb.connect(config=OFFLINE)
    connection.execute("CREATE SCHEMA a")
    enum = f"REPLACE (cell_type::ENUM{tuple(adata.obs.cell_type.cat.categories)} AS cell_type)"
    for name, frame in (("obs", obs), ("var", var), ("X", pd.concat([*spread, matrices], axis=1))):
        connection.register("incoming", pa.Table.from_pandas(frame, preserve_index=False))
        connection.execute(f"CREATE TABLE a.{name} AS SELECT * {enum * (name != 'var')} FROM incoming")
    return connection
