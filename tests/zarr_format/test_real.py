"""Stores that other people's tools wrote."""

import pytest

from tests.conftest import shared


@pytest.mark.parametrize(
    ("path", "items", "arguments", "expected"),
    [
        ("zarr/sic_daily_sample.zarr", "count(*), count(siconc), avg(siconc)", "", (4151520, 105163, 0.607070)),
        (
            "zarr/1kg_2020_chrM.vcz.zip",
            "count(*), min(variant_position), max(variant_position)",
            ", table_name := 'variants'",
            (23, 26, 66),
        ),
        ("zarr/1kg_2020_chrM.vcz.zip", "sum(call_DP)", ", dims := ['variants', 'samples']", (30475,)),
        (
            "zarr/africa.zarr",
            "count(*), count(tas), avg(tas)",
            ", array_path := 'tas', mask_fill_value := true",
            (499200, 240240, 18.17293),
        ),
        ("zarr/nczarr_groups.zarr", "sum(lat)", "", (36,)),
        ("zarr/nczarr_groups.zarr", "count(*), count(pos)", ", group_path := 'g1'", (80, 0)),
        ("zarr/zarrs_sharded.zarr", "count(*), sum(value)", ", array_path := 'group/array'", (64, 2016)),
        ("zarr/zarr_java_shard_index_start.zarr", "count(*), sum(value)", "", (4096, 8386560)),
        ("ome/ngff_v04.ome.zarr", "max(c), max(x), sum(value)", ", array_path := '0'", (1, 127, 326665)),
        ("ome/ngff_v05.ome.zarr", "max(x_physical), sum(value)", ", array_path := '4'", (112, 1312)),
        ("ome/bioformats2raw.zarr", "max(c), max(y), sum(value)", ", array_path := '0/0'", (2, 166, 10445323)),
        ("anndata/pbmc68k_reduced.zarr.zip", "count(*), sum(n_genes)", ", table_name := 'obs'", (700, 830061)),
        (
            "anndata/pbmc68k_reduced.zarr.zip",
            "count(*), sum(counts)",
            ", group_path := 'layers', stored_only := true",
            (174400, 486651),
        ),
    ],
)
def test_published_figures(con, path, items, arguments, expected):
    path = str(shared(f"real/{path}"))
    assert con.sql(f"SELECT {items} FROM read_zarr(?{arguments})", [path]).fetchall() == [pytest.approx(expected)]
    roles = con.sql("SELECT DISTINCT role FROM read_zarr_metadata(?)", [path]).fetchall()
    assert roles and ("unsupported",) not in roles
