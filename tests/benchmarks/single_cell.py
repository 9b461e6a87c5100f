"""Single-cell queries on a generated `.h5ad`, against `anndata.read_h5ad` with scipy, and against AnnSQL.

python -m tests.benchmarks.single_cell [--cells 50000] [--gzip] [--annsql]
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import sciduck_nb
from tests.benchmarks.harness import DATA, Report, check_frames, peak_megabytes, timed

GENES, DENSITY, TYPES, BATCH = 20_000, 0.05, 12, 10_000
MARKERS = [f"gene{number}" for number in range(17, GENES, GENES // 8)]
QUERIES = {
    "mean of every gene by cell type": "SELECT cell_type, var, avg(X) FROM a.X GROUP BY ALL",
    "marker genes": "SELECT cell_type, var, avg(X), avg((X > 0)::INT) FROM a.X "
    f"WHERE var IN {tuple(MARKERS)} GROUP BY ALL",
    "per-cell totals": "SELECT obs, sum(X) FROM a.X GROUP BY obs",
}


def generate(cells, compression=None):
    """A CSR file as anndata writes it, made a batch of cells at a time."""
    import anndata
    import h5py
    from scipy import sparse

    path = DATA / f"cells_{cells}_{compression or 'plain'}.h5ad"
    if path.exists():
        return str(path)
    DATA.mkdir(parents=True, exist_ok=True)
    rng, partial = np.random.default_rng(0), path.with_suffix(".partial")
    types = pd.Categorical.from_codes(rng.integers(0, TYPES, cells), [f"type{n:02}" for n in range(TYPES)])
    obs = pd.DataFrame({"cell_type": types}, [f"cell{number:07}" for number in range(cells)])
    var = pd.DataFrame(index=[f"gene{number}" for number in range(GENES)])
    anndata.AnnData(obs=obs, var=var).write_h5ad(partial, compression=compression)
    # anndata sizes its chunks by the length of what it is given, so the arrays are made at their full length.
    count = int(cells * GENES * DENSITY)
    with h5py.File(partial, "r+") as file:
        anndata.io.write_elem(file, "X", sparse.csr_matrix((cells, GENES), dtype="float32"))
        matrix = file["X"]
        for name, dtype in (("data", "float32"), ("indices", "int32")):
            del matrix[name]
            matrix.create_dataset(name, (count,), dtype, maxshape=(None,), compression=compression)
        each = count // cells
        for start in range(0, cells, BATCH):
            shape = min(BATCH, cells - start), each
            span = slice(start * each, (start + shape[0]) * each)
            steps = rng.standard_exponential((shape[0], each + 1), "float32").cumsum(1)
            genes = (steps[:, :-1] / steps[:, -1:] * (GENES - each)).astype("int32") + np.arange(each, dtype="int32")
            matrix["indices"][span] = genes.reshape(-1)
            matrix["data"][span] = np.log1p(rng.integers(1, 12, shape, "int8"), dtype="float32").reshape(-1)
        matrix["indptr"][:] = np.arange(cells + 1) * each
    partial.rename(path)
    return str(path)


def with_scipy(path, name):
    import anndata
    from scipy import sparse

    adata = anndata.read_h5ad(path)
    if name == "per-cell totals":
        return pd.DataFrame({"obs": adata.obs_names, "total": np.ravel(adata.X.sum(1))})
    types = adata.obs.cell_type.cat
    shares = (1 / np.bincount(types.codes)[types.codes]).astype("float32")
    averager = sparse.csr_matrix((shares, (types.codes, np.arange(adata.n_obs))))
    genes, matrices = adata.var_names, [adata.X]
    if name == "marker genes":
        markers = adata.X[:, genes.get_indexer(MARKERS)]
        genes, matrices = MARKERS, [markers, (markers > 0).astype("float32")]
    labels = {"cell_type": np.repeat(types.categories, len(genes)), "var": np.tile(genes, len(types.categories))}
    return pd.DataFrame(labels | {n: (averager @ one).toarray().reshape(-1) for n, one in enumerate(matrices)})


def with_sql(path, name):
    return sciduck_nb.sql(QUERIES[name], tables={"a": path}).to_pandas()


def with_annsql(path):
    """The seconds that its import step takes, and then each query."""
    import anndata
    from AnnSQL import AnnSQL

    start = time.perf_counter()
    database = AnnSQL(adata=anndata.read_h5ad(path))
    seconds = {"import": time.perf_counter() - start}
    print(f"AnnSQL, import: {seconds['import']:.1f} s", flush=True)
    joined = "FROM X JOIN obs USING (cell_id) GROUP BY ALL"
    genes = [f"gene{number}" for number in range(GENES)]
    markers = ", ".join(f"avg({gene}), avg(({gene} > 0)::INT)" for gene in MARKERS)
    queries = [
        f"SELECT cell_type, avg(COLUMNS('^gene')) {joined}",
        f"SELECT cell_type, {markers} {joined}",
        f"SELECT cell_id, list_sum([{', '.join(genes)}]) FROM X",
    ]
    for name, query in zip(QUERIES, queries, strict=True):
        start = time.perf_counter()
        answer = database.query(query)
        seconds[name] = time.perf_counter() - start
        print(f"AnnSQL, {name}: {seconds[name]:.1f} s", flush=True)
    check_frames(answer, with_scipy(path, name), rtol=1e-3)
    return seconds


def peak_of_queries(path):
    for name in QUERIES:
        with_sql(path, name)
    return peak_megabytes()


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=50_000)
    parser.add_argument("--gzip", action="store_true")
    parser.add_argument("--annsql", action="store_true", help="it makes the matrix dense, so give it few cells")
    options = parser.parse_args()
    path = in_new_process(generate, options.cells, "gzip" if options.gzip else None)
    peak = in_new_process(peak_of_queries, path)
    annsql = in_new_process(with_annsql, path) if options.annsql else {}
    report = Report(f"{options.cells:,} cells", ["sciduck_nb", "anndata + scipy", *["AnnSQL"] * options.annsql])
    for name in QUERIES:
        (ours, got), (theirs, expected) = (timed(lambda: run(path, name)) for run in (with_sql, with_scipy))
        check_frames(got.astype({got.columns[0]: str}), expected, rtol=1e-3)
        with_import = {"AnnSQL": annsql["import"] + annsql[name]} if annsql else {}
        report.add(name, {"sciduck_nb": ours, "anndata + scipy": theirs, **with_import})
    report.ratio("sciduck_nb", "anndata + scipy", goal=2)
    print(f"Peak memory of a process that runs all three: {peak} MB (goal under 1,000)")


if __name__ == "__main__":
    main()
