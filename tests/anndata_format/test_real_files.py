"""Files written by scanpy and by old releases of anndata, against their published figures and anndata's reading."""

import anndata
import numpy as np
import pandas as pd
import pytest

from tests.anndata_format.samples import dense
from tests.conftest import shared

pytestmark = pytest.mark.filterwarnings("ignore")
H5AD = ["pbmc68k_reduced.h5ad", "pbmc68k_reduced_legacy.h5ad", "written_by_0.7.8.h5ad"]


@pytest.fixture
def ask(con, name):
    con.register("a", shared(f"real/anndata/{name}"))
    return lambda query: con.sql(query).fetchall()[0]


@pytest.mark.parametrize("name", [*H5AD[:2], "pbmc68k_reduced.zarr.zip"])
def test_pbmc(ask, name):
    assert ask("SELECT count(DISTINCT obs), count(DISTINCT var), count(X) FROM a.X") == (700, 765, 700 * 765)
    labels = "count(DISTINCT bulk_labels), count_if(bulk_labels = 'Dendritic'), sum(n_genes)"
    assert ask(f"SELECT {labels} FROM a.obs") == (10, 240, 830_061)
    if name.endswith(".zip"):
        assert ask("SELECT count(*), sum(counts) FROM a.X WHERE counts <> 0") == (174_400, 486_651)
        assert ask("SELECT count(Dendritic) FROM a.uns.rank_genes_groups.names") == (100,)
    else:
        assert ask("SELECT count(*), round(sum(X), 3) FROM a.raw WHERE X <> 0") == (174_400, 319_044.238)


@pytest.mark.parametrize("name", H5AD[2:])
def test_written_by_0_7(ask):
    assert ask("SELECT count(*), count_if(X <> 0) FROM a.X") == (600, 239)
    assert ask("SELECT count(*), count_if(X <> 0) FROM a.raw") == (1200, 453)


@pytest.mark.slow
@pytest.mark.parametrize("name", H5AD)
def test_against_anndata(name, con):
    path = shared(f"real/anndata/{name}")
    adata = anndata.read_h5ad(path)
    con.register("a", path)
    frames = {"obs": adata.obs, "var": adata.var, "raw.var": adata.raw.var}
    frames |= {f"obsm.{key}": one for key, one in adata.obsm.items() if isinstance(one, pd.DataFrame)}
    for table, frame in frames.items():
        got = con.sql(f"FROM a.{table}").to_pandas()
        assert got.to_numpy(object).tolist() == frame.reset_index().to_numpy(object).tolist()
        for column in frame.select_dtypes("category"):
            assert list(got[column].cat.categories) == list(frame[column].cat.categories)
    matrices = {"X": adata.X, "raw/X": adata.raw.X}
    for group in ("obsm", "varm", "obsp", "varp", "layers"):
        matrices |= {f"{group}/{key}": one for key, one in getattr(adata, group).items() if key}
    for inside, matrix in matrices.items():
        if not isinstance(matrix, pd.DataFrame):
            query = "FROM read_h5ad(?, array_path := ?, stored_only := false) ORDER BY 1, 2"
            got = con.sql(query, [str(path), inside]).to_pandas().iloc[:, 2]
            np.testing.assert_array_equal(got, dense(matrix).reshape(-1), inside)
