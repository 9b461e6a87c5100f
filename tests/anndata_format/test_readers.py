"""A store gives the tables of the object that anndata's own readers make of it."""

import anndata
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

from sciduck_nb.formats.anndata.memory import open_object
from tests.anndata_format.samples import sample, written
from tests.conftest import shared

pytestmark = pytest.mark.filterwarnings("ignore")
#: Release 0.14 can store frames and mappings by number, so that their keys may be any text.
NUMBERED = {"compat": anndata.WriteCompat.V0_14} if hasattr(anndata, "WriteCompat") else {}


def every_encoding():
    adata = sample(cells=12, genes=10)
    adata.obs.index.name = "barcode"
    adata.obs["note"] = pd.array([None, "", *(f"é{n}" for n in range(10))], "string")
    adata.obs["plain"] = np.array([f"w{n}" for n in range(12)], object)
    adata.obs["dose"] = pd.Categorical([0.5, None, 2.0] * 4, ordered=True)
    adata.obs["flag"] = pd.Categorical([True, False] * 6)
    adata.var["small"], adata.var["rank"] = np.arange(10, dtype="u1"), pd.array([None, *range(9)], "UInt16")
    adata.raw = adata.copy()
    adata.layers["dense"], adata.layers["turned"] = np.ones((12, 10), "f2"), sparse.csc_array(np.eye(12, 10))
    adata.obsm["frame"], adata.obsm["some"] = adata.obs[["dose", "note"]], sparse.csr_array(np.eye(12, 3, dtype=bool))
    adata.varm["cube"], adata.varp["same"] = np.ones((10, 2, 2)), np.eye(10)
    adata.uns.update(
        inner={"words": ["a", "é"], "grid": [[1, 2], [3, 4]], "nothing": None, "number": 3, "text": "t"},
        records=np.rec.fromarrays([["a", "b"], [1.5, np.nan]], names=["name", "score"]),
        numbered=pd.DataFrame({"n": [1, 2]}, [10, 9]),
        kinds=pd.Categorical(["b", None]),
    )
    return adata


def check(path, adata, con):
    names = list(open_object(adata, "b", None).tables)
    assert len(names) > 6
    for name in names:
        ours, theirs = (con.sql(f'FROM a."{name}"', tables={"a": source}) for source in (path, adata))
        assert (ours.columns, ours.types) == (theirs.columns, theirs.types), name
        ours, theirs = (result.to_pandas().sort_values(result.columns[:2]) for result in (ours, theirs))
        pd.testing.assert_frame_equal(ours.reset_index(drop=True), theirs.reset_index(drop=True), obj=name)


@pytest.mark.parametrize("options", [{}, pytest.param({"compression": "lzf", **NUMBERED}, marks=pytest.mark.slow)])
def test_h5ad(options, con, tmp_path):
    path = written(every_encoding(), tmp_path / "a.h5ad", **options)
    check(path, anndata.read_h5ad(path), con)


@pytest.mark.slow
@pytest.mark.parametrize(("version", "options"), [(2, {}), (3, NUMBERED)])
def test_zarr(version, options, con, tmp_path):
    path = str(tmp_path / "a.zarr")
    with anndata.settings.override(allow_write_nullable_strings=True):
        anndata.io.write_elem(zarr.open_group(path, mode="w", zarr_format=version), "/", every_encoding(), **options)
    check(path, anndata.read_zarr(path), con)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pbmc68k_reduced_legacy", "written_by_0.7.8"])
def test_old_layouts(name, con):
    path = str(shared(f"real/anndata/{name}.h5ad"))
    check(path, anndata.read_h5ad(path), con)
