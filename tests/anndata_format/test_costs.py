"""What a query reads, and that zeros are never made."""

import pickle
import tracemalloc
from unittest import mock

import anndata
import cloudpickle
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

from sciduck_nb import ReadError
from sciduck_nb.formats.anndata import stored
from sciduck_nb.scan import streams
from sciduck_nb.tables.sparse import SparseMatrix
from tests.anndata_format.samples import CONTAINERS, dense, sample, written

pytestmark = pytest.mark.filterwarnings("ignore")


def chunked(adata, path):
    root = h5py.File(path, "w") if path.suffix == ".h5ad" else zarr.open_group(path, mode="w")
    anndata.io.write_elem(root, "/", anndata.AnnData(obs=adata.obs, var=adata.var))
    anndata.io.write_elem(root, "X", adata.X, dataset_kwargs={"chunks": (200,)})
    getattr(root, "close", int)()
    return str(path)


@pytest.mark.parametrize("kind", ["h5ad", pytest.param("zarr", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("layout", "narrowed"),
    [
        ("csr", "WHERE first"),
        ("csr", "JOIN a.obs o USING (obs) WHERE o.first"),
        ("csc", "WHERE var IN ('CD3E', 'HLA-DRA')"),
    ],
)
def test_a_filter_along_the_lines_reads_only_those(kind, layout, narrowed, con, tmp_path):
    adata = sample(layout, 300, 210)
    adata.obs["first"] = np.arange(300) < 4
    con.register("a", chunked(adata, tmp_path / f"a.{kind}"))
    kept = dense(adata.X[:4] if layout == "csr" else adata.X[:, :2])
    for select, value in (("sum(X)", kept.sum()), ("max(X ORDER BY obs), median(X)", kept.max())):
        result = con.sql(f"SELECT {select} FROM a.X {narrowed}")
        assert result.fetchall()[0][0] == value
        assert 0 < result.stats.chunks_read <= 8 < result.stats.chunks_total / 10


def test_a_query_on_obs_reads_only_its_columns(con, tmp_path):
    path = tmp_path / "a.zarr"
    chunked(sample(), path)
    for folder in ("X", "var", "obs/_index", "obs/n_counts", "obs/batch"):
        for file in (path / folder).rglob("*"):
            if file.is_file() and file.name[0].isdigit():
                file.write_bytes(b"damaged")
    con.register("a", path)
    expected = (sample().obs.cell_type == "B").sum()
    assert con.sql("SELECT count(*) FROM a.obs WHERE cell_type = 'B'").fetchall() == [(expected,)]


def test_a_column_that_is_not_named_is_not_opened(con, tmp_path):
    adata, path = sample(), tmp_path / "a.zarr"
    adata.obs["donor"] = pd.Categorical(["p"] * 61)
    written(adata, path)
    for chunk in (path / "obs/donor/categories").rglob("0"):
        chunk.write_bytes(b"damaged")
    con.register("a", path)
    assert con.sql("SELECT count(cell_type) FROM a.obs").fetchall() == [(adata.obs.cell_type.count(),)]
    with pytest.raises(ReadError, match="donor/categories"):
        con.sql("SELECT donor FROM a.obs").fetchall()
    with mock.patch.object(stored, "categorical", wraps=stored.categorical) as opened:
        con.sql("SELECT cell_type, avg(X) FROM a.X JOIN a.var USING (var) GROUP BY ALL").fetchall()
    assert opened.call_count == 1


@pytest.fixture(scope="module", params=["csr", pytest.param("csc", marks=pytest.mark.slow)])
def vast(request):
    """Six billion cells, of which 3,000 are stored."""
    rng, shape = np.random.default_rng(0), (100_000, 60_000)
    matrix = sparse.coo_array((np.full(3000, 2.0), [rng.integers(0, size, 3000) for size in shape]), shape)
    obs = pd.DataFrame(
        {"half": pd.Categorical(np.array(["a", "b"]).repeat(50_000)), "depth": rng.integers(1, 9, 100_000)}
    )
    return anndata.AnnData(matrix.asformat(request.param), obs.rename(index=str))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT count(*), sum(X), min(X), round(avg(exp(X)), 4) FROM a.X", (6 * 10**9, 6000, 0, 1)),
        ("SELECT count(*), sum(s) FROM (SELECT half, var, sum(X) AS s FROM a.X GROUP BY ALL)", (120_000, 6000)),
        ("SELECT sum(s) FROM (SELECT o.half, var, sum(X) s FROM a.X JOIN a.obs o USING (obs) GROUP BY ALL)", (6000,)),
        (
            "SELECT sum(s) FROM (SELECT o.half, var, sum(X) s FROM a.X LEFT JOIN a.obs o USING (obs) GROUP BY ALL)",
            (6000,),
        ),
        ("SELECT sum(sign(ln(1 + X / depth))) FROM a.X", (3000,)),
        ("SELECT count(*), median(X) FROM a.X WHERE X <> 0", (3000, 2)),
        ("SELECT count(*), median(X) FROM a.X WHERE sqrt(X) / depth > 0 OR X IS NULL", (3000, 2)),
        ("SELECT X FROM a.X WHERE X IN (2, 3) LIMIT 1", (2,)),
    ],
)
def test_zeros_are_not_made(query, expected, vast, con, monkeypatch):
    monkeypatch.setattr(SparseMatrix, "dense", lambda *arguments: pytest.fail("the matrix was densified"))
    assert con.sql(query, tables={"a": vast}).fetchall() == [expected]


def test_a_view_is_not_copied(con):
    matrix = np.ones((4000, 2000), "float32")
    view = anndata.AnnData(matrix)[np.arange(4000) % 10 > 0]
    query = "SELECT sum(X) FROM a.X WHERE var IN ('5', '1999')"
    con.sql(query, tables={"a": view}).fetchall()  # Whatever it imports or compiles is not measured.
    tracemalloc.start()
    got = con.sql(query, tables={"a": view}).fetchall()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert got == [(7200,)]
    assert peak < matrix.nbytes / 2


@pytest.mark.parametrize("kind", CONTAINERS)
def test_tasks_can_leave_the_process(kind, con, tmp_path, monkeypatch):
    def shipped(scan, *arguments, plan=streams.Scan.work):
        work = plan(scan, *arguments)
        work.tasks = [pickle.loads(cloudpickle.dumps(task)) for task in work.tasks]
        return work

    monkeypatch.setattr(streams.Scan, "work", shipped)
    con.register("a", written(sample(), tmp_path / f"a.{kind}"))
    counts = sample().layers["counts"]
    assert len(con.sql("SELECT obs, cell_type FROM a.X WHERE counts > 0").fetchall()) == counts.nnz
    totals = con.sql("SELECT cell_type, var, sum(counts) FROM a.X GROUP BY ALL").fetchall()
    assert sum(row[2] for row in totals) == counts.sum()


def test_offsets_past_two_to_the_31(con, tmp_path):
    path, start = tmp_path / "a.h5ad", 2**31 + 5
    anndata.AnnData(sparse.csr_matrix((3, 4), dtype="float32")).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for name, values in (("data", np.float32([1.5, 2.5, 4])), ("indices", np.int64([1, 3, 0]))):
            del file["X"][name]
            file["X"].create_dataset(name, (start + 3,), values.dtype, chunks=(1 << 16,))[start:] = values
        del file["X/indptr"]
        file["X/indptr"] = np.array([0, start, start + 2, start + 3])
    con.register("a", path)
    assert con.sql("FROM a.X WHERE obs <> '0' AND X > 0").fetchall() == [
        ("1", "1", 1.5),
        ("1", "3", 2.5),
        ("2", "0", 4),
    ]
    assert con.sql("SELECT avg(X) FROM a.X WHERE obs_idx > 0").fetchall() == [(1,)]
