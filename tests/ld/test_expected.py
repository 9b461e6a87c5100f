"""The queries whose answers were worked out from the values that Hail read."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.conftest import shared


@pytest.fixture(params=["ld_variants", "ld_lifted"])
def case(request, tmp_path):
    case = json.loads(gzip.decompress(shared(f"hail/{request.param}.query.expected.json.gz").read_bytes()))
    pq.write_table(pa.Table.from_pylist(case["requests"]), tmp_path / "requests.parquet")
    paths = {"ht": shared(f"hail/{case['table']}"), "bm": shared(f"hail/{case['matrix']}")}
    return case, paths | {"requests": tmp_path / "requests.parquet"}


def test_status_rows(con, case):
    expected, paths = case
    got = con.sql("FROM hail_ld_resolve_ht($ht, $requests) ORDER BY 1, 2", paths)
    assert got.to_arrow().to_pylist() == expected["status"]


def test_pair_rows(con, case):
    expected, paths = case
    got = con.sql(
        """FROM hail_ld_bm_pairs_batch($bm, (
            SELECT list({locus_id: locus_id, idx: idx, allele_order: allele_order})
            FROM hail_ld_resolve_ht($ht, $requests) WHERE status_code <= 1))""",
        paths,
    )
    assert got.to_arrow().to_pylist() == expected["pairs"]


def test_materialized_files(con, case, tmp_path):
    expected, paths = case
    paths |= {"ld": tmp_path / "ld.parquet", "status": tmp_path / "status.parquet"}
    written = con.sql("FROM hail_ld_materialize($ht, $bm, $requests, $ld, $status)", paths)
    columns = ("locus_id", "idx_i", "idx_j", "r")
    pairs = [{name: pair[name] for name in columns} for pair in expected["pairs"] if pair["bm_status_code"] == 0]
    assert pq.read_table(paths["ld"]).to_pylist() == pairs
    assert pq.read_table(paths["status"]).to_pylist() == expected["status"]
    assert written.fetchall() == [(len(pairs), len(expected["status"]))]
