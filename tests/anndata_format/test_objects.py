"""The caller's object is left as it was, and a result notices when the caller changes it."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest

from sciduck_nb import StaleResultError
from tests.anndata_format.samples import LAYOUTS, dense, sample, written


@pytest.mark.parametrize(("layout", "mode"), [("csr", "r"), ("dense", "r+")])
def test_a_closed_backing_file_stays_closed(layout, mode, con, tmp_path):
    adata = sample(layout)
    adata.raw = anndata.AnnData(adata.layers["counts"], adata.obs[[]])
    path = written(adata, tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(path, backed=mode)
    view = backed[5:20]
    backed.file.close()
    for source, expected in ((backed, adata), (view, adata[5:20])):
        got = con.sql("SELECT sum(X), (SELECT sum(X) FROM a.raw) FROM a.X", tables={"a": source}).fetchall()
        assert got == [(np.nansum(dense(expected.X)), expected.raw.X.sum())]
        assert not backed.file.is_open
    h5py.File(path, "w").close()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [None, slice(3, 200)])
def test_a_matrix_that_changes_in_place(layout, rows, con):
    adata = sample(layout, 300, 200)
    tables = {"a": adata if rows is None else adata[rows]}
    total, cells = (con.sql(query, tables=tables) for query in ("SELECT sum(X) FROM a.X", "SELECT count(*) FROM a.obs"))
    assert total.fetchall() == total.fetchall()
    values = adata.X if layout == "dense" else adata.X.data
    values *= 2
    with pytest.raises(StaleResultError):
        total.fetchall()
    assert cells.fetchall() == [(tables["a"].n_obs,)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_edited_cell(layout, con):
    adata = sample(layout, 300, 200)
    con.register("a", adata)
    query = "SELECT X FROM a.X WHERE obs_idx = 1 AND var_idx = 2"
    earlier = con.sql(query)
    assert earlier.fetchall() == [(1.5,)]
    adata.X[1, 2] = 99
    with pytest.raises(StaleResultError):
        earlier.fetchall()
    assert con.sql(query).fetchall() == [(99,)]


def test_an_entry_dropped_from_a_sampled_matrix(con, monkeypatch):
    monkeypatch.setattr("sciduck_nb.formats.anndata.changes.WHOLE_MATRIX", 0)
    adata = sample("csc", 300, 200)
    result = con.sql("SELECT var, sum(X) FROM a.X GROUP BY var", tables={"a": adata})
    result.fetchall()
    adata.X[1, 2] = 0
    adata.X.eliminate_zeros()
    with pytest.raises(StaleResultError):
        result.fetchall()


def test_sorting_a_matrix_is_no_change(con):
    adata = anndata.AnnData(sample("csr", 300, 200).layers["counts"][:, np.arange(200)[::-1]])
    result = con.sql("SELECT sum(X) FROM a.X", tables={"a": adata})
    assert not adata.X.has_sorted_indices
    adata.X.sort_indices()
    assert result.fetchall() == [(adata.X.sum(),)]


def test_a_column_that_changes_in_place(con):
    adata = sample()
    result = con.sql("SELECT count(*) FROM a.X WHERE cell_type = 'unused'", tables={"a": adata})
    adata.obs.loc["cell3", "cell_type"] = "unused"
    if int(pd.__version__[0]) >= 3:  # It copies on write.
        assert result.fetchall() == [(0,)]
    else:
        with pytest.raises(StaleResultError):
            result.fetchall()


def test_names_that_sql_cannot_spell(con):
    kind = pd.Categorical.from_codes([0, 1], ["a\0b", "a"])
    adata = anndata.AnnData(np.eye(2), pd.DataFrame({"": [1, 2], "kind": kind}, ["p", "q"]))
    con.register("a", adata)
    result = con.sql("FROM a.obs")
    assert (result.columns, result.fetchall()) == (["obs", "obs_1", "kind"], [("p", 1, "a\0b"), ("q", 2, "a")])
    assert con.sql("SELECT \"obs.\", kind FROM a.X WHERE X > 0 AND var = '0'").fetchall() == [(1, "a\0b")]
