"""Paths and names that mean something to a shell, a glob, a URL or SQL are only text, in every format."""

import shutil

import numpy as np
import pytest
import xarray as xr

import sciduck_nb
from sciduck_nb.quoting import quote, quote_text
from tests.conftest import FIXTURES

FOLDERS = ["two words", 'it\'s "so"', "a[1]*?{b,c}", "größe 日本", "select", "50%20#x&y=1;--", "$HOME\\n"]
STORES = {
    "zarr": ("read_zarr({})", ""),
    "netcdf/air_2001.nc": ("read_netcdf({})", ""),
    "hdf5/run1.h5": ("h5_grid({}, '/entry/frames')", ".entry.frames"),
    "anndata/blood.h5ad": ("read_h5ad({}, table_name := 'obs')", ".obs"),
    "hail/variants.ht": ("hail_scan_table({})", ""),
    "ld/ld.bm": ("hail_scan_blockmatrix({})", ""),
}
NAMES = ["two words", "it's", 'say "so"', "a[1]*", "größe", "select", "a.b", "$x", "?", "x; --", "{}", "%s", "<b>"]


@pytest.mark.parametrize("store", STORES)
def test_an_odd_path_reads_as_a_plain_one(con, weather, tmp_path, store):
    function, member = STORES[store]
    plain = FIXTURES / store
    if store == "zarr":
        weather[["air"]].to_zarr(plain := tmp_path / "plain.zarr", consolidated=False)
    digest = "SELECT count(*), sum(hash(t)) FROM {} AS t"
    expected = con.sql(digest.format(function.format("?")), [str(plain)]).fetchall()
    for name in FOLDERS:
        (folder := tmp_path / name).mkdir()
        (shutil.copytree if plain.is_dir() else shutil.copy)(plain, path := folder / f"{name}{plain.suffix}")
        con.register(name, path)
        text = quote_text(str(path))
        for table in (function.format(text), text + member, quote(name) + member):
            assert con.sql(digest.format(table)).fetchall() == expected, table


@pytest.mark.parametrize("name", NAMES)
def test_odd_names_survive_pruning_folding_views_and_every_way_out(con, tmp_path, name):
    dim, variable = f"{name} dim", name
    ds = xr.Dataset({variable: ((dim, "y"), np.arange(12.0).reshape(4, 3))}, {dim: NAMES[:4]}).chunk(2)
    con.register(name, ds)
    con.sql(f"CREATE VIEW {quote(name + ' view')} AS FROM {quote(name)}")
    result = con.sql(
        f"SELECT {quote(dim)}, sum({quote(variable)} * 2) AS {quote(variable)} FROM {quote(name + ' view')} "
        f"WHERE {quote(dim)} <> ? GROUP BY ALL",
        [NAMES[0]],
    )
    expected = (ds * 2).sum("y").isel({dim: slice(1, None)})
    xr.testing.assert_equal(result.to_xarray(), expected)
    result.to_parquet(parquet := tmp_path / f"{name}.parquet")
    result.to_zarr(zarr := tmp_path / f"{name}.zarr")
    xr.testing.assert_equal(con.sql("FROM ds", tables={"ds": zarr}).to_xarray(), expected)
    assert parquet.exists() and "<b>" not in result._repr_html_()


@pytest.mark.parametrize("form", ["dataset", "zarr", "nc"])
def test_names_that_differ_only_by_case_are_never_confused(con, tmp_path, form):
    source = xr.Dataset({"U": ("x", [1, 2]), "u": ("x", [20, 10])})
    if form != "dataset":
        (source.to_zarr if form == "zarr" else source.to_netcdf)(source := tmp_path / f"twins.{form}")
    con.register("ds", source)
    assert con.sql("FROM ds").fetchall() == [(0, 1, 20), (1, 2, 10)]
    assert con.sql("SELECT sum(U), sum(u_1) FROM ds").fetchall() == [(3, 30)]
    assert con.sql("SELECT u_1 AS u FROM ds ORDER BY u").fetchall() == [(10,), (20,)]
    assert con.sql("SELECT sum(u) FROM (SELECT U FROM ds)").fetchall() == [(3,)]
    for query in ("SELECT sum(u) FROM ds", 'FROM (FROM ds) AS inside WHERE inside."u" > 5', "FROM ds ORDER BY u"):
        with pytest.raises(sciduck_nb.SqlError, match='Write "u_1" for the source\'s u, or "U"'):
            con.sql(query)
