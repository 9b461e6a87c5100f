"""A MatrixTable as an xarray Dataset."""

import shutil

import numpy as np
import pytest

from sciduck_nb.formats.hail import dataset
from sciduck_nb.hail import read_matrixtable
from tests.conftest import shared
from tests.hail_format.expected import HAIL, expected_of


def number(entry, field):
    value = entry and entry[field]
    if isinstance(value, dict):
        return sum(allele > 0 for allele in value["alleles"])
    return np.nan if value is None else float(value)


def check_variables(ds, expected):
    assert (ds.sizes.get("variants"), ds.sizes.get("samples")) == (len(expected["rows"]), len(expected["cols"]))
    for name, variable in ds.data_vars.items():
        values = [[number(entry, name.removesuffix("_dosage")) for entry in row] for row in expected["entries"]]
        np.testing.assert_array_equal(variable, np.reshape(values, variable.shape))


@pytest.mark.parametrize("indexed", [True, False])
def test_cohort(tmp_path, monkeypatch, indexed):
    monkeypatch.setattr(dataset, "CHUNK_CELLS", 150)
    store = shutil.copytree(HAIL / "cohort.mt", tmp_path / "c.mt", ignore=None if indexed else lambda *_: ["index"])
    ds, expected = read_matrixtable(store), expected_of(HAIL / "cohort.mt")
    assert list(ds.data_vars) == ["GT_dosage", "DP", "DS"]
    assert len(ds.chunks["variants"]) == (9 if indexed else 3)
    check_variables(ds, expected)
    labels = zip(ds.contig.values, ds.position.values, ds.alleles.values, strict=True)
    assert list(labels) == [(*row["locus"].values(), ",".join(row["alleles"])) for row in expected["rows"]]
    assert list(ds.s.values) == [col["s"] for col in expected["cols"]]
    np.testing.assert_array_equal(ds.DP.sel(s="S7"), ds.DP[:, 1])


@pytest.mark.parametrize(
    "name", ["genotypes", "dense_required", "no_rows", "no_cols", "no_entry_fields", "old/v1_0_0", "old/v1_3_0"]
)
def test_other_matrices(name):
    store = shared(f"hail/{name}.mt")
    check_variables(read_matrixtable(store), expected_of(store))


def test_opening_reads_no_rows_or_entries(tmp_path):
    store = shutil.copytree(HAIL / "cohort.mt", tmp_path / "c.mt")
    for part in [*store.glob("entries/rows/parts/*"), *store.glob("rows/rows/parts/*")]:
        part.write_bytes(b"unreadable")
    assert read_matrixtable(store).GT_dosage.shape == (120, 11)


def test_sql_on_the_dataset_agrees_with_sql_on_the_store(con):
    query = "SELECT s, sum({})::INTEGER FROM t GROUP BY s ORDER BY s"
    on_grid = con.sql(query.format("GT_dosage"), tables={"t": read_matrixtable(HAIL / "cohort.mt")})
    assert (
        on_grid.fetchall()
        == con.sql(query.format("hail_n_alt_alleles(GT)"), tables={"t": HAIL / "cohort.mt"}).fetchall()
    )
