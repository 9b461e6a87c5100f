"""The same queries on every layout and container, against plain DuckDB on the dense matrix."""

import shutil

import anndata
import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import sciduck_nb
from sciduck_nb.formats.anndata import compressed
from sciduck_nb.plan import joins
from sciduck_nb.scan.sparse import partials, rows, slabs, states
from sciduck_nb.tables import grid
from tests.anndata_format.samples import LAYOUTS, dense, reference, sample, written
from tests.conftest import OFFLINE
from tests.oracle import assert_same

ESSENTIAL = [
    "SELECT obs, var, X, counts FROM a.X",
    "SELECT cell_type, var, avg(X), avg((X > 0)::INT) FROM a.X WHERE var IN ('CD3E', 'HLA-DRA', 'g9') GROUP BY ALL",
    "SELECT obs, sum(X), count(X), sum(counts), max(X) FROM a.X WHERE cell_type = 'B' GROUP BY obs",
    "SELECT obs, var, cell_type, X, counts FROM a.X WHERE X > 0 AND NOT mito",
]
FURTHER = [
    "SELECT count(*), count(X), sum(X), avg(X), min(X), max(X), stddev(X), var_pop(counts) FROM a.X",
    "SELECT cell_type, var, avg(X), count(*), count(X) FROM a.X GROUP BY ALL",
    "SELECT var, min(X), max(X), var_samp(X), min(counts), sum(counts::BIGINT + 1) FROM a.X GROUP BY var",
    "SELECT batch, mito, avg(exp(X)), count(*) FILTER (X = 0), bool_or(X > 4) FROM a.X GROUP BY ROLLUP (batch, mito)",
    "SELECT var, count(*), avg(X), sum(counts) FROM a.X WHERE X > 0 GROUP BY var",
    "SELECT cell_type, mito, count(*), avg(counts), min(X) FROM a.X WHERE X < 1 GROUP BY ALL",
    "SELECT mito, count(*), avg(X) FROM a.X WHERE X = counts GROUP BY ALL",
    "SELECT var, count(*), avg(ln(X)) FROM a.X WHERE X > 0 GROUP BY ALL",
    "SELECT var, count(*), sum(X) FROM a.X WHERE X > 1 OR counts > 6 GROUP BY ALL",
    'SELECT cell_type, var, avg(ln(1 + counts / "obs.n_counts" * 1e4)) FROM a.X GROUP BY ALL',
    'SELECT mito, avg(X + batch), max(X - "obs.n_counts"), stddev(counts + batch) FROM a.X GROUP BY ALL',
    "SELECT doublet, sum(X + batch * weight), count(X / batch) FROM a.X WHERE X + weight > 1 GROUP BY ALL",
    "SELECT var, sum(CASE WHEN cell_type = 'T' THEN X END), avg(nullif(X, 0)) FROM a.X GROUP BY ALL",
    "SELECT obs, sum(counts) FILTER (mito) / sum(counts) FROM a.X GROUP BY obs",
    "SELECT var, count(X), avg(counts) FROM a.X WHERE X = 0 AND counts < 1 GROUP BY ALL",
    "SELECT obs, sum(X), avg(X), count(X) FROM a.X GROUP BY obs",
    "SELECT var, avg(counts) FROM a.X GROUP BY var",
    "SELECT obs, var FROM a.X WHERE X IS NULL",
    "SELECT obs, var, X FROM a.X WHERE X = 0 AND var = 'g7' AND batch = 1",
    "SELECT obs_idx, var_idx, X, counts, weight FROM a.X WHERE abs(X) > 3 OR counts IN (7, 8)",
    "SELECT obs, var, X FROM a.X WHERE X / weight > 6",
    "SELECT X FROM a.X ORDER BY X DESC LIMIT 7",
    "SELECT counts FROM a.X ORDER BY counts LIMIT 7",
    "SELECT X FROM a.X WHERE obs_idx < 2 ORDER BY X DESC LIMIT 60",
    "SELECT count(*), sum(X) FROM a.X WHERE var = 'absent'",
    "SELECT count(*), sum(X), max(X) FROM a.X WHERE var = 'g5' AND X <> 0",
    "SELECT obs, avg(X), min(X), stddev(X) FROM a.X WHERE var IN ('g5', 'cd3e') GROUP BY obs",
    "SELECT var, median(X) FROM a.X GROUP BY var",
    "SELECT o.cell_type, var, avg(X) FROM a.X JOIN a.obs o USING (obs) WHERE o.n_counts > 30 GROUP BY ALL",
    "SELECT o.batch, v.mito, sum(X * o.n_counts), count(*) FROM a.X JOIN a.obs o USING (obs_idx)"
    " JOIN a.var v USING (var) GROUP BY ALL",
    "SELECT o.cell_type, var, avg(X), count(DISTINCT obs), min(o.n_counts)"
    " FROM a.X JOIN a.obs o USING (obs) GROUP BY ALL",
    "SELECT o.cell_type, var, avg(X) FROM a.X LEFT JOIN a.obs o USING (obs) GROUP BY ALL",
    "SELECT o.batch, var, count(*), count(o.doublet), sum(X) FROM a.X x LEFT JOIN a.obs o"
    " ON x.obs = o.obs AND o.n_counts > 30 AND x.obs_idx > 9 WHERE o.doublet IS NOT TRUE GROUP BY ALL",
    "SELECT kind, mito, avg(X), count(*) FROM a.X JOIN (VALUES ('cell1', 1), ('cell1', 1), ('cell2', 1), ('cell4', 2),"
    " ('cell5', 1), ('cell6', 1), ('cell6', 2)) t(obs, kind) USING (obs) GROUP BY ALL",
    "SELECT obs, cell_type, n_counts, batch, doublet FROM a.obs",
    "SELECT var, sum((counts - 3) * 5000000000), avg(counts * -5000000000), sum(counts::BIGINT) FROM a.X GROUP BY var",
    "SELECT obs, mito, max(DATE '2020-01-01' + nullif(counts, 0)), stddev(nullif(X, 1.5)), min(X * 'nan'::FLOAT)"
    " FROM a.X GROUP BY ALL",
    "SELECT cell_type, avg(n_counts), sum(batch), count(doublet) FROM a.obs GROUP BY ALL",
]


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


@pytest.fixture(scope="module", autouse=True)
def _small_steps():
    """So that a small matrix takes the many steps, tasks and bands of a large one."""
    with pytest.MonkeyPatch.context() as patch:
        for module, name, value in [
            (compressed, "STEP_ENTRIES", 150),
            (compressed, "SHORT_GAP", 12),
            (partials, "SLAB_ENTRIES", 300),
            (partials, "FEWEST_TASK_ENTRIES", 200),
            (partials, "MOST_STATES", 130),
            (states, "SHORTEST_RUN", 3),
            (rows, "TARGET_CELLS", 500),
            (slabs, "BAND_ENTRIES", 200),
            (grid, "TINY_CELLS", 0),
            (joins, "FEWEST_CELLS", 0),
        ]:
            patch.setattr(module, name, value)
        yield


@pytest.fixture(scope="module")
def expected():
    return reference(sample())


def check(source, expected, queries, **settings):
    with sciduck_nb.connect(**OFFLINE, **settings) as con:
        con.register("a", source)
        for query in queries:
            assert_same(con.sql(query), expected, query)


@pytest.mark.parametrize(
    ("layout", "query"),
    [
        pytest.param(layout, query, marks=[pytest.mark.slow] * ((number + side) % 2), id=f"{layout}-{number}")
        for number, query in enumerate(FURTHER)
        for side, layout in enumerate(["csr", "csc"])
    ],
)
def test_zeros_count_however_a_query_is_run(layout, query, expected):
    check(sample(layout), expected, [query])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("container", ["memory", "h5ad", "zarr", *slow("gzip", "zip", "backed")])
def test_containers(layout, container, expected, tmp_path):
    source = sample(layout)
    if container in ("zarr", "zip"):
        source = written(source, tmp_path / "a.zarr")
        source = shutil.make_archive(source, "zip", source) if container == "zip" else source
    elif container != "memory":
        source = written(source, tmp_path / "a.h5ad", compression="gzip" if container == "gzip" else None)
    check(anndata.read_h5ad(source, backed="r") if container == "backed" else source, expected, ESSENTIAL)


def generated_query(rng):
    value = ["X", "counts", "X * counts", "(X > 0)::INT", "X + batch", "counts / weight", "nullif(counts, 0)", "X - 1"]
    tests = ["X > 0", "X = 0", "X <= 1", "counts <> 0", "counts < 1", "X > counts", "X + weight < 2", "X IS NOT NULL"]
    tests += ["mito", "batch = 1", "obs_idx = 3", "var_idx IN (2, 5, 9)", "cell_type <> 'B'", "X > 4 OR doublet"]
    calls = [
        f"{rng.choice(['sum', 'avg', 'count', 'min', 'max', 'var_pop'])}({rng.choice(value)})"
        + (f" FILTER ({rng.choice(tests)})" if rng.random() < 0.2 else "")
        for _ in range(rng.integers(1, 3))
    ]
    keys = rng.choice(["obs", "var", "cell_type", "mito", "batch"], rng.integers(3), replace=False)
    where = " AND ".join(f"({test})" for test in ["true", *rng.choice(tests, rng.integers(3))])
    return f"SELECT {', '.join([*keys, *calls, 'count(*)'])} FROM a.X WHERE {where} GROUP BY ALL"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_generated_aggregates(seed, expected):
    rng = np.random.default_rng(seed)
    check(sample(["csr", "csc"][seed % 2]), expected, [generated_query(rng) for _ in range(20)])


def test_without_optimisation(expected):
    check(sample("csc"), expected, ESSENTIAL, optimize=False)


@pytest.mark.parametrize("layouts", ["csr csc", "csr dense", *slow("csc csr", "dense csc")])
def test_layers_of_different_layouts(layouts, expected):
    first, second = layouts.split()
    adata = sample(first)
    adata.layers["counts"] = sample(second).layers["counts"]
    check(adata, expected, [*ESSENTIAL, FURTHER[4], FURTHER[6], FURTHER[8]])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("backed", [False, *slow(True)])
def test_a_view_in_any_order(layout, backed, tmp_path):
    adata = sample(layout)
    picks = np.random.default_rng(1).permutation(61)[:40], [9, 0, 30, 1, 5, 6]
    parent = anndata.read_h5ad(written(adata, tmp_path / "a.h5ad"), backed="r") if backed else adata
    view = parent[picks[0]][:, picks[1]] if not backed else parent[picks[0], picks[1]]
    check(view, reference(adata[picks[0], picks[1]].copy()), ESSENTIAL)
    assert view.is_view


@pytest.mark.parametrize(("layout", "chunks"), [("dense", (20, 15)), ("csr", (20, -1)), ("csc", (25, 15))])
def test_dask_arrays(layout, chunks, expected):
    adata = sample("dense")
    adata.X, adata.layers["counts"] = (
        da.from_array(matrix, chunks).map_blocks(LAYOUTS[layout], meta=LAYOUTS[layout](matrix[:1, :1]))
        for matrix in (adata.X, adata.layers["counts"])
    )
    check(adata, expected, ESSENTIAL)


@pytest.mark.slow
def test_read_lazy(expected, tmp_path):
    check(anndata.experimental.read_lazy(written(sample(), tmp_path / "a.zarr")), expected, ESSENTIAL)


def test_unsorted_and_repeated_entries_are_summed_and_left_as_they_are(expected):
    adata = sample()
    whole, rng = adata.X.tocoo(), np.random.default_rng(0)
    order = np.lexsort([rng.random(2 * whole.nnz), np.tile(whole.row, 2)])
    parts = np.tile(whole.data / 2, 2)[order], np.tile(whole.col, 2)[order], adata.X.indptr * 2
    adata.X = sparse.csr_matrix(tuple(part.copy() for part in parts), adata.shape)
    check(adata, expected, [*ESSENTIAL, *FURTHER[:3]])
    np.testing.assert_array_equal(adata.X.data, parts[0])
    np.testing.assert_array_equal(adata.X.indices, parts[1])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float64"])
def test_other_dtypes(dtype, con):
    adata = sample()
    adata.X = adata.layers["counts"].astype(dtype)
    query = "SELECT sum(X), max(X), count(*) FILTER (X::INT > 0) FROM a.X GROUP BY var_idx ORDER BY var_idx"
    values = dense(adata.X)
    answer = np.column_stack([values.sum(0), values.max(0), (values > 0).sum(0)])
    np.testing.assert_array_equal(con.sql(query, tables={"a": adata}).fetchall(), answer)
