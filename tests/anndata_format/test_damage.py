"""Damaged and unknown input gives a clear error, and the connection goes on working."""

import contextlib
import os
import shutil
from pathlib import Path

import anndata
import h5py
import numpy as np
import pytest
from scipy import sparse

import sciduck_nb
from sciduck_nb import ReadError, SourceError, StaleResultError
from tests.anndata_format.samples import sample, written
from tests.faults import outcomes

QUERIES = ["SELECT sum(X) FROM a.X", "SELECT var, avg(X) FROM a.X WHERE mito GROUP BY var", "FROM a.X WHERE X > 0"]


@pytest.fixture
def path(con, tmp_path):
    path = written(sample(), tmp_path / "a.h5ad")
    con.register("a", path)
    return path


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("X/indptr", 10, 3, "indptr of X in .*a.h5ad decreases at row 9"),
        ("X/indptr", -1, 10**9, "indptr of X .* runs from 0 to 1000000000"),
        ("X/indptr", 0, -4, "indptr of X .* runs from -4"),
        ("X/indptr", slice(None), 0, "indptr of X .* runs from 0 to 0"),
        ("X/indices", 0, 43, "out of range: row 0 holds 43, outside 0 to 42"),
        ("X/indices", 3, -1, "out of range: row 0 holds -1"),
        ("X/indices", -1, 2**31 - 1, "out of range: row 60"),
    ],
)
def test_a_damaged_matrix(name, place, value, message, path, con):
    with h5py.File(path, "r+") as file:
        file[name][place] = value
    for query in [*QUERIES, "FROM a.X"]:
        with pytest.raises(ReadError, match=message):
            con.sql(query).fetchall()
    assert con.sql("SELECT sum(counts) FROM a.X").fetchall() == [(sample().layers["counts"].sum(),)]


def test_totals_of_a_large_matrix_check_its_indices(con):
    matrix = sparse.csr_matrix(np.ones((2100, 2000), "float32"))
    matrix.indices[-1] = 2000
    with pytest.raises(ReadError, match="row 2099 holds 2000"):
        con.sql("SELECT obs, sum(X) FROM a.X GROUP BY obs", tables={"a": anndata.AnnData(matrix)}).fetchall()


def test_a_sparse_matrix_with_no_encoding(path, con):
    with h5py.File(path, "r+") as file:
        del file["X"].attrs["encoding-type"]
    with pytest.raises(SourceError, match="no encoding-type says whether it is CSR or CSC"):
        con.sql("FROM a.X").fetchall()


@pytest.mark.slow
def test_links_that_dangle_or_loop_spare_the_other_tables(path, con):
    with h5py.File(path, "r+") as file:
        file["layers/lost"] = file["uns/lost"] = h5py.SoftLink("/nowhere")
        file["uns/left"] = file["uns/right"] = file["uns/middle"] = file["uns"]
    assert con.sql("SELECT count(*) FROM a.X_umap").fetchall() == [(122,)]
    assert con.sql("SELECT sum(counts) FROM a.X").fetchall() == [(sample().layers["counts"].sum(),)]
    with pytest.raises(SourceError, match="/nowhere"):
        con.sql("SELECT sum(lost) FROM a.X").fetchall()


def test_a_damaged_matrix_in_memory(con):
    adata = sample("csc")
    adata.X.indices[5] = 61
    with pytest.raises(ReadError, match="a.X are out of range: column 0 holds 61"):
        con.sql(QUERIES[0], tables={"a": adata}).fetchall()


@pytest.mark.parametrize(
    ("name", "attribute", "value", "query", "message"),
    [
        ("X", "encoding-type", "coo_matrix", QUERIES[0], "X in .* unknown encoding 'coo_matrix'"),
        ("X", "encoding-version", "9.0.0", QUERIES[0], "version '9.0.0'. Its known versions are 0.1.0"),
        ("X", "shape", [61, 44], QUERIES[0], r"has shape \(61, 44\), but its table has \(61, 43\)"),
        ("X", "shape", [2**40, 43], QUERIES[0], "at most 2\\^28 rows"),
        ("obs/batch", "encoding-type", "novel", "FROM a.obs", "obs/batch in .* unknown encoding 'novel'"),
        ("obs", "column-order", ["cell_type", "gone"], "FROM a.obs", "lacks its member 'gone'"),
        ("obsm", "encoding-type", "novel", "FROM a.obsm.X_umap", "obsm in .* unknown encoding"),
    ],
)
def test_an_element_that_cannot_be_read_spares_the_others(name, attribute, value, query, message, path, con):
    with h5py.File(path, "r+") as file:
        file[name].attrs[attribute] = value
    with pytest.raises(SourceError, match=message):
        con.sql(query).fetchall()
    assert con.sql("SELECT count(*) FROM a.X WHERE cell_type IS NULL AND counts > 0").fetchall()[0][0] > 0


def test_a_code_with_no_category(path, con):
    with h5py.File(path, "r+") as file:
        file["obs/cell_type/codes"][4] = 4
    for query in ("FROM a.obs", "SELECT cell_type, avg(X) FROM a.X GROUP BY ALL"):
        with pytest.raises(ReadError, match="code 4, but there are only 4 categories"):
            con.sql(query).fetchall()


def test_a_lost_chunk_of_indices(con, tmp_path):
    path = Path(written(sample(), tmp_path / "a.zarr"))
    for chunk in list((path / "X/indices").rglob("0")):
        chunk.unlink()
    for query in QUERIES:
        with pytest.raises(ReadError, match="a chunk of them is missing"):
            con.sql(query, tables={"a": path}).fetchall()


def test_a_zarr_store_that_is_deleted(con, tmp_path):
    path = written(sample(), tmp_path / "a.zarr")
    result = con.sql(QUERIES[1], tables={"a": path})
    shutil.rmtree(path)
    with pytest.raises(StaleResultError):
        result.fetchall()


def claim(file, name, length):
    """Replaces an array by a long one of which nothing is written."""
    dtype, attrs = file[name].dtype, dict(file[name].attrs)
    del file[name]
    file.create_dataset(name, (length,), dtype, chunks=(1 << 20,)).attrs.update(attrs)


@pytest.mark.slow
def test_absurd_sizes_and_nesting_under_a_cap_on_memory(path, tmp_path):
    locked = shutil.copy(path, tmp_path / "locked.h5ad")
    os.chmod(locked, 0)
    with h5py.File(path, "r+") as file:
        claim(file, "obs/cell_type/categories", 10**11)
        claim(file, "X/data", 10**9)
        claim(file, "X/indices", 10**9)
        file["X/indptr"][1:] = 10**9
        anndata.io.write_elem(file["obsm"], "wide", sparse.csr_matrix((61, 2**31 - 1)))
        anndata.io.write_elem(file["uns"], "loop", sample().obs[["cell_type"]])
        del file["uns/loop/cell_type/categories"]
        file["uns/loop/cell_type/categories"] = file["uns/loop/cell_type"]
        file["mod/first"] = file["mod/second"] = file["/"]
    expected = {
        "FROM a.obs": "at most 20,000,000 names",
        "SELECT sum(X) FROM a.X": "1,000,000,000 entries, but it has only 43 cells",
        "FROM a.obsm.wide": "at most 2^28",
        "FROM a.uns.loop": "itself a categorical",
        "FROM a.absent": "has no table",
        f"FROM '{locked}'": "ermission",
    }
    _, *errors, spared = outcomes([f"con.register('a', {path!r})", *expected, "SELECT sum(counts) FROM a.X"])
    assert [part in error for part, error in zip(expected.values(), errors, strict=True)] == [True] * 6, errors
    assert spared is None


def test_files_that_are_no_anndata(path, con):
    whole = Path(path).read_bytes()
    for content, message in ((b"", "not an HDF5 file"), (whole[: len(whole) // 2], "truncated")):
        Path(path).write_bytes(content)
        with pytest.raises(SourceError, match=message):
            con.sql(QUERIES[0])
    h5py.File(path, "w").close()
    for query in (QUERIES[0], f"FROM read_h5ad('{path}')"):
        with pytest.raises(SourceError, match="is not an AnnData"):
            con.sql(query)


@pytest.mark.slow
def test_flipped_bits_in_the_matrix(path, con):
    with h5py.File(path) as file:
        chunks = [file[f"X/{name}"].id.get_chunk_info(0) for name in ("indices", "indptr")]
    whole, rng, errors = Path(path).read_bytes(), np.random.default_rng(0), 0
    for chunk in chunks * 6:
        damaged = bytearray(whole)
        damaged[chunk.byte_offset + rng.integers(chunk.size)] ^= 1 << rng.integers(8)
        Path(path).write_bytes(damaged)
        errors += 1
        with contextlib.suppress(sciduck_nb.Error):
            con.sql(QUERIES[1]).fetchall()
            errors -= 1
    assert errors > 6


def test_the_file_is_closed_between_queries_and_watched(path, con):
    result = con.sql(QUERIES[0])
    written(sample(seed=1), Path(path))
    with pytest.raises(StaleResultError):
        result.fetchall()
    result = con.sql(QUERIES[0])
    os.remove(path)
    with pytest.raises((StaleResultError, SourceError)):
        result.fetchall()
