"""The tables and columns that an AnnData gives, mounted and through the table functions."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import sciduck_nb
from sciduck_nb import ResultShapeError, SourceError, SqlError
from tests.anndata_format.samples import CONTAINERS, dense, sample, written
from tests.remote.web import WebServer


def full():
    adata = sample(cells=12, genes=10)
    rng = np.random.default_rng(1)
    adata.raw = anndata.AnnData(sparse.csc_matrix(rng.integers(0, 2, (12, 14)) * 1.0), adata.obs[[]])
    adata.raw.varm["loadings"] = rng.random((14, 2))
    adata.obsm["cube"] = rng.random((12, 2, 3))
    adata.obsm["scores"] = pd.DataFrame({"s": np.arange(12.0)}, adata.obs_names)
    adata.obsp["far"] = sparse.random(12, 12, 0.1, format="csc", rng=rng)
    adata.varm["PCs"] = rng.random((10, 3))
    adata.varp["same"] = np.eye(10)
    adata.uns["ranks"] = {"names": np.rec.fromarrays([["a", "b"], ["c", "d"]], names=["T", "B"]), "method": "t-test"}
    adata.uns["donors"] = pd.DataFrame({"age": [3, 4]}, pd.Index(["x", "y"], name="donor"))
    adata.uns["variance"] = np.array([0.5, 0.25])
    return adata


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full")
    return {"memory": full(), **{kind: written(full(), folder / f"a b'é.{kind}") for kind in CONTAINERS}}


@pytest.fixture(params=CONTAINERS)
def read(request, stores, con):
    def call(arguments, select="*", suffix=""):
        function = f"read_{request.param}{suffix}(?{', ' * bool(arguments)}{arguments})"
        return con.sql(f"SELECT {select} FROM {function}", [stores[request.param]])

    return call


@pytest.mark.parametrize("kind", ["memory", *CONTAINERS])
def test_mounted_names(kind, stores, con):
    con.register("a", stores[kind])
    for name, (columns, count) in {
        "obs": ("obs cell_type n_counts batch doublet", 12),
        "var": ("var mito n_counts weight", 10),
        "X": ("obs var X counts", 120),
        "layers.counts": ("obs var counts", 120),
        "raw": ("obs var X", 168),
        "raw.var": ("var", 14),
        "obsm.X_umap": ("obs X_umap_component X_umap", 24),
        "x_umap": ("obs X_umap_component X_umap", 24),
        "obsm.scores": ("obs s", 12),
        "varm.PCs": ("var PCs_component PCs", 30),
        "obsp.near": ("obs_i obs_j near", stores["memory"].obsp["near"].nnz),
        "varp.same": ("var_i var_j same", 100),
        "uns.donors": ("donor age", 2),
        '"uns/ranks/names"': ("dim_0 T B", 2),
        "uns.ranks.names": ("dim_0 T B", 2),
        "uns.variance": ("dim_0 variance", 2),
    }.items():
        result = con.sql(f"FROM a.{name}")
        assert (result.columns, len(result.fetchall())) == (columns.split(), count), name
    assert con.sql("SELECT T, B FROM a.uns.ranks.names ORDER BY dim_0").fetchall() == [("a", "c"), ("b", "d")]
    with pytest.raises(SourceError, match="Did you mean obsm.X_umap"):
        con.sql("FROM a.obsm.X_umpa")


def test_the_bare_name_is_the_smallest_table_with_the_columns(con):
    con.register("a", sample())
    assert con.sql("SELECT count(obs), count(cell_type) > 0 FROM a").fetchall() == [(61, True)]
    assert con.sql("SELECT count(mito) FROM a").fetchall() == [(43,)]
    assert con.sql("SELECT count(n_counts) FROM a WHERE obs LIKE 'cell%'").fetchall() == [(61,)]
    assert con.sql("SELECT count(n_counts) FROM a WHERE weight > 0").fetchall() == [(43,)]
    assert con.sql("SELECT count(obs) FROM a WHERE weight > 0").fetchall() == [(61 * 43,)]
    with pytest.raises(SqlError, match="both obs and var"):
        con.sql("SELECT n_counts FROM a")
    assert con.sql("SELECT count(*) FROM a WHERE counts >= 0 AND var = 'CD3E'").fetchall() == [(61,)]


def test_listing(read):
    rows = read("", "group_path, table_name, shape, data_vars", "_tables").fetchall()
    assert rows == [
        ("/", "obs", [12], ["obs/cell_type", "obs/n_counts", "obs/batch", "obs/doublet"]),
        ("/", "obs_var", [12, 10], ["X"]),
        ("/", "var", [10], ["var/mito", "var/n_counts", "var/weight"]),
        ("/layers", "obs_var", [12, 10], ["layers/counts"]),
        ("/obsm", "obs_X_umap_component", [12, 2], ["obsm/X_umap"]),
        ("/obsm", "obs_cube_component_1_cube_component_2", [12, 2, 3], ["obsm/cube"]),
        ("/obsm/scores", "obs", [12], ["obsm/scores/s"]),
        ("/obsp", "obs_i_obs_j", [12, 12], ["obsp/far", "obsp/near"]),
        ("/raw", "obs_raw_var", [12, 14], ["raw/X"]),
        ("/raw", "raw_var", [14], []),
        ("/raw/varm", "raw_var_loadings_component", [14, 2], ["raw/varm/loadings"]),
        ("/varm", "var_PCs_component", [10, 3], ["varm/PCs"]),
        ("/varp", "var_i_var_j", [10, 10], ["varp/same"]),
    ]
    for group, name, shape, _ in rows:
        count = read(f"group_path := '{group}', table_name := '{name}', stored_only := false", "count(*)")
        assert count.fetchall() == [(np.prod(shape),)]
    assert read("", "DISTINCT len(chunk_shape) = len(shape)", "_tables").fetchall() == [(True,)]


def test_views(read, con):
    for (statement,) in read("'db'", "sql", "_views").fetchall():
        con.sql(statement)
    assert con.sql("SELECT sum(counts) FROM db.layers.obs_var").fetchall() == [(full().layers["counts"].sum(),)]


def test_stored_only(read):
    matrix = full().X
    stored = read("table_name := 'obs_var', stored_only := true", "count(*), avg(X), count(DISTINCT obs)").fetchall()
    assert stored == [(matrix.nnz, pytest.approx(np.nanmean(matrix.data)), np.count_nonzero(np.diff(matrix.indptr)))]
    assert len(read("table_name := 'obs_var', stored_only := true", "obs").fetchall()) == matrix.nnz
    assert read("table_name := 'X'", "count(*), count(counts)").fetchall() == [(120, 120)]


def test_pairwise_matrices_list_the_union_of_what_they_store(read):
    far, near = (dense(full().obsp[name]) for name in ("far", "near"))
    expected = {(f"cell{i}", f"cell{j}", far[i, j], near[i, j]) for i, j in zip(*np.nonzero(far + near), strict=True)}
    assert sorted(read("group_path := 'obsp'").fetchall()) == sorted(expected)
    assert read("group_path := 'obsp'", "count(*), avg(far)").fetchall() == [
        (len(expected), pytest.approx(far.sum() / len(expected)))
    ]
    assert len(read("group_path := 'obsp'", "near").fetchall()) == len(expected)


def test_array_path_gives_positions(read):
    adata = full()
    column = read("array_path := 'obs/cell_type'")
    assert column.types == ["BIGINT", "ENUM('T', 'B', 'NK', 'unused')"]
    assert column.fetchall() == [(n, None if pd.isna(one) else one) for n, one in enumerate(adata.obs.cell_type)]
    assert column.columns == ["obs", "value"]
    assert read("array_path := 'layers/counts'", "sum(value) = sum(counts)").fetchall() == [(True,)]
    assert read("array_path := 'X'").columns == ["obs", "var", "X"]
    assert read("array_path := 'X'", "max(obs), max(var)").fetchall() == [(11, 9)]
    assert read("array_path := 'X/indptr'").fetchall() == list(enumerate(adata.X.indptr))
    assert read("array_path := 'uns/variance'").fetchall() == [(0, 0.5), (1, 0.25)]
    with pytest.raises(SourceError, match="array_path"):
        read("group_path := 'obs/cell_type'")
    with pytest.raises(SourceError, match="obs_var"):
        read("")


@pytest.mark.parametrize("kind", CONTAINERS)
@pytest.mark.filterwarnings("ignore")
def test_inside_another_hierarchy(kind, con, tmp_path):
    path, adata = str(tmp_path / f"outer.{kind}"), sample()
    root = h5py.File(path, "w") if kind == "h5ad" else zarr.open_group(path, mode="w")
    anndata.io.write_elem(root.create_group("tables"), "cells", adata)
    getattr(root, "close", int)()
    query = f"SELECT sum(counts) FROM read_{kind}(?, group_path := 'tables/cells/layers') WHERE cell_type = 'B'"
    assert con.sql(query, [path]).fetchall() == [(adata[adata.obs.cell_type == "B"].layers["counts"].sum(),)]


@pytest.mark.parametrize("kind", ["h5mu", "zarr"])
@pytest.mark.filterwarnings("ignore")
def test_mudata(kind, con, tmp_path):
    rna, protein = sample(), anndata.AnnData(np.ones((61, 2)), sample().obs[[]], pd.DataFrame(index=["p1", "p2"]))
    path = str(tmp_path / f"m.{kind}")
    root = h5py.File(path, "w") if kind == "h5mu" else zarr.open_group(path, mode="w")
    root.attrs.update({"encoding-type": "MuData", "encoding-version": "0.1.0"})
    for name, element in {"obs": rna.obs, "mod": {"rna": rna, "protein": protein}}.items():
        anndata.io.write_elem(root, name, element)
    getattr(root, "close", int)()
    con.register("m", path)
    assert con.sql("SELECT sum(counts) FROM m.rna.X").fetchall() == [(rna.layers["counts"].sum(),)]
    assert con.sql("SELECT sum(X) FROM m.mod.protein.X JOIN m.obs USING (obs)").fetchall() == [(122,)]


@pytest.mark.parametrize("kind", ["memory", *CONTAINERS])
@pytest.mark.filterwarnings("ignore")
def test_awkward_names_and_types(kind, con, tmp_path):
    obs = pd.DataFrame(
        {
            "obs": [1, 2, 3],
            "x": [0.5, np.nan, 1.5],
            "Select": pd.Categorical(["it's {}", "é", None], ["é", "it's {}"], ordered=True),
            "select": pd.Categorical([10, 20, 10]),
            "note": pd.array(["a", None, "c"], "string"),
            "none": pd.Categorical([None] * 3, pd.Index([], object)),
        },
        ["c", "c", " d "],
    )
    adata = anndata.AnnData(sparse.csr_matrix(np.eye(3)), obs, pd.DataFrame(index=["Gene", "gene", "gene"]))
    con.register("a", adata if kind == "memory" else written(adata, tmp_path / f"a.{kind}"))
    result = con.sql("FROM a.obs")
    assert result.columns == ["obs", "obs/obs", "x", "Select", "obs/select", "note", "none"]
    assert result.types[3:5] == ["ENUM('é', 'it''s {}')", "BIGINT"]
    assert result.fetchall() == [
        ("c", 1, 0.5, "it's {}", 10, "a", None),
        ("c", 2, None, "é", 20, None, None),
        (" d ", 3, 1.5, None, 10, "c", None),
    ]
    assert con.sql('SELECT X, "obs.x", "obs.obs" FROM a.X WHERE X > 0 AND var = \'Gene\'').fetchall() == [(1, 0.5, 1)]
    assert con.sql("SELECT var, count(*) FROM a.X GROUP BY ALL ORDER BY 2").fetchall() == [("Gene", 3), ("gene", 6)]
    for join in ("JOIN a.obs USING (obs)", "NATURAL JOIN a.obs", ", a.obs o WHERE o.obs = X.obs"):
        with pytest.raises(SqlError, match=r"'c' appears 2 times.*USING \(obs_idx\)"):
            con.sql(f"SELECT count(*) FROM a.X {join}")
    assert con.sql("SELECT count(*) FROM a.X JOIN a.obs USING (obs_idx)").fetchall() == [(9,)]


def test_a_name_in_both_frames(con):
    con.register("a", full())
    with pytest.raises(SqlError, match='"obs.n_counts" or "var.n_counts"'):
        con.sql("SELECT n_counts FROM a.X")
    with pytest.raises(SqlError, match="raw numbers its own genes"):
        con.sql("FROM a.raw JOIN a.var USING (var_idx)")
    same = con.sql('SELECT count(*) FROM a.obsp.near WHERE "obs_i.doublet" = "obs_j.doublet"').fetchall()
    doublet = full().obs.doublet.array
    assert same == [((doublet[full().obsp["near"].tocoo().row] == doublet[full().obsp["near"].tocoo().col]).sum(),)]


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (4, 3)])
@pytest.mark.parametrize("kind", ["memory", *CONTAINERS])
def test_nothing_stored(shape, kind, con, tmp_path):
    adata = anndata.AnnData(sparse.csr_matrix(shape, dtype="float32"))
    con.register("a", adata if kind == "memory" else written(adata, tmp_path / f"a.{kind}"))
    cells = shape[0] * shape[1]
    assert con.sql("SELECT count(*), max(X) FROM a.X").fetchall() == [(cells, 0 if cells else None)]
    assert len(con.sql("FROM a.X").fetchall()) == cells
    assert con.sql("FROM a.X WHERE X > 0").fetchall() == []


@pytest.mark.skipif(not hasattr(anndata, "WriteCompat"), reason="this anndata cannot write such names")
@pytest.mark.parametrize("kind", CONTAINERS)
def test_names_with_slashes(kind, con, tmp_path):
    adata = sample()
    adata.obs["CD4/CD8"], adata.obsm["a/b"] = np.arange(61), np.ones((61, 2))
    con.register("a", written(adata, tmp_path / f"a.{kind}", compat=anndata.WriteCompat.V0_14))
    assert con.sql('SELECT max("CD4/CD8"), sum("a/b") FROM a.obsm."a/b"').fetchall() == [(60, 122)]


@pytest.mark.parametrize("kind", CONTAINERS)
def test_over_http(kind, con, tmp_path):
    written(sample(), tmp_path / f"a.{kind}")
    with WebServer(tmp_path) as server:
        con.register("a", f"{server.url}/a.{kind}")
        got = con.sql("SELECT sum(counts) FROM a.X WHERE cell_type = 'B'").fetchall()
    assert got == [(sample()[sample().obs.cell_type == "B"].layers["counts"].sum(),)]


def test_genes_as_columns(con):
    adata = sample()
    con.register("a", adata)
    long = "SELECT obs, cell_type, var, X FROM a.X WHERE var IN ('CD3E', 'HLA-DRA')"
    wide = con.sql(f"PIVOT ({long}) ON var USING first(X)").to_pandas()
    assert list(wide.columns) == ["obs", "cell_type", "CD3E", "HLA-DRA"]
    np.testing.assert_array_equal(wide.set_index("obs").loc[adata.obs_names].iloc[:, 1:], dense(adata.X[:, :2]))


def test_subset(con):
    adata = sample()
    con.register("a", adata)
    cells = sciduck_nb.subset(adata, con.sql("SELECT obs FROM a.X WHERE var = 'CD3E' AND X > 0 ORDER BY obs_idx DESC"))
    assert list(cells.obs_names) == list(adata.obs_names[dense(adata.X)[:, 0] > 0][::-1])
    both = sciduck_nb.subset(adata, con.sql("SELECT obs_idx, var FROM a.X WHERE batch = 1 AND mito"))
    assert both.shape == ((adata.obs.batch == 1).sum(), adata.var.mito.sum())
    for query, message in [("SELECT 1", "no cells or genes"), ("SELECT 'x' AS obs", "no label 'x'")]:
        with pytest.raises(ResultShapeError, match=message):
            sciduck_nb.subset(adata, con.sql(query))
    with pytest.raises(ResultShapeError, match="not those at|numbers other rows"):
        sciduck_nb.subset(adata[::-1], con.sql("SELECT obs, obs_idx FROM a.obs"))


@pytest.mark.parametrize("positions", ["obs", "obs_idx / 2"])
def test_subset_needs_whole_positions(positions, con):
    with pytest.raises(ResultShapeError, match="whole numbers"):
        sciduck_nb.subset(sample(), con.sql(f"SELECT {positions} AS obs_idx FROM a.obs", tables={"a": sample()}))


@pytest.mark.parametrize("store", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("kind", ["memory", "h5ad"])
def test_the_two_ends_of_a_pair_differ(store, kind, con, tmp_path):
    adata = anndata.AnnData(obs=pd.DataFrame({"kind": pd.Categorical(["T", "B"])}, ["p", "q"]))
    adata.obsp["near"] = store([[1, 2], [3, 4]])
    con.register("a", adata if kind == "memory" else written(adata, tmp_path / "a.h5ad"))
    assert sorted(con.sql("FROM a.obsp").fetchall()) == [("p", "p", 1), ("p", "q", 2), ("q", "p", 3), ("q", "q", 4)]
    by_kind = con.sql('SELECT "obs_i.kind", "obs_j.kind", sum(near) FROM a.obsp GROUP BY ALL ORDER BY 3')
    assert by_kind.fetchall() == [("T", "T", 1), ("T", "B", 2), ("B", "T", 3), ("B", "B", 4)]


def test_uns_may_hold_anything(con):
    adata = sample()
    adata.obs["flag"] = pd.arrays.SparseArray(np.arange(61) % 2)
    adata.uns.update(
        kinds=pd.Categorical(["b", "a"]),
        sizes=pd.Series([1, 2], pd.Index(["p", "q"], name="cell_index"), name="size"),
        words=np.array(["é"], "T"),
        line=sparse.coo_array(np.ones(3)),
        maker=np.ndarray,
    )
    con.register("a", adata)
    assert con.sql("SELECT kinds FROM a.kinds").fetchall() == [("b",), ("a",)]
    assert con.sql("SELECT cell_index, size FROM a.uns.sizes").fetchall() == [("p", 1), ("q", 2)]
    assert con.sql("SELECT words FROM a.uns.words").fetchall() == [("é",)]
    assert con.sql("SELECT sum(flag) FROM a.obs").fetchall() == [(30,)]


@pytest.mark.filterwarnings("ignore")
def test_a_lazy_frame_keeps_its_strings_and_its_order(con, tmp_path):
    adata = sample(cells=12, genes=10)
    adata.obs["barcode"] = np.array([f"é{n}" for n in range(12)], object)
    adata.uns["colors"] = np.array(["red"], object)
    path = written(adata, tmp_path / "a.zarr")
    con.register("a", anndata.experimental.read_lazy(path))
    lazy, stored = con.sql("FROM a.obs"), con.sql("FROM b.obs", tables={"b": path})
    assert (lazy.columns, lazy.fetchall()) == (stored.columns, stored.fetchall())
    assert con.sql("SELECT colors FROM a.uns.colors").fetchall() == [("red",)]


def test_subset_refuses_positions_among_raws_genes(con):
    whole = anndata.AnnData(np.eye(3, dtype="f4"))
    whole.raw = whole
    kept = whole[:, 1:].copy()
    with pytest.raises(sciduck_nb.Error, match="numbers other rows"):
        sciduck_nb.subset(kept, con.sql("SELECT var_idx FROM a.raw WHERE var = '1'", tables={"a": kept}))


def test_gene_symbols_as_a_long_categorical(con):
    """As in the files of CELLxGENE, whose index holds Ensembl ids."""
    names = pd.Categorical([f"GENE'{{}}{number}" for number in range(3000)])
    adata = anndata.AnnData(sparse.csr_matrix(np.eye(2, 3000) * 4), var=pd.DataFrame({"symbol": names}).rename(str))
    con.register("a", adata)
    means = "SELECT symbol, avg(X) AS m FROM a.X WHERE symbol IN ('GENE''{}1', 'GENE''{}2', 'absent') GROUP BY ALL"
    frame = con.sql(f"{means} ORDER BY m DESC").to_pandas()
    assert frame.to_numpy().tolist() == [[names[1], 2], [names[2], 0]]
    assert list(frame.symbol.cat.categories) == list(names.categories)
    assert con.sql(f"PIVOT ({means}) ON symbol USING first(m)").fetchall() == [(2, 0)]
    assert con.sql("SELECT sum(CASE WHEN symbol = ? THEN X ELSE 0 END) FROM a.X", [names[1]]).fetchall() == [(4,)]
