"""The same answers over HTTP and on a cluster."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from sciduck_nb import ReadError
from sciduck_nb.formats.blockmatrix import grid, part
from tests.blockmatrix_format.writer import write_matrix
from tests.ld.truth import MATRIX, REQUESTS, TABLE, expected_pairs
from tests.remote.web import WebServer

VALUES = np.random.default_rng(0).uniform(-1, 1, (600, 600))


def materialized(con, folder, *sources):
    con.sql("FROM hail_ld_materialize(?, ?, ?, ?, ?)", [*sources, folder / "ld", folder / "status"])
    return [tuple(row.values()) for row in pq.read_table(folder / "ld").to_pylist()]


@pytest.fixture
def served(tmp_path):
    write_matrix(tmp_path / "m.bm", VALUES, 512, row_major=lambda row, column: row == column)
    with WebServer(tmp_path) as server:
        yield server


def test_all_three_inputs_over_http(con, tmp_path):
    with WebServer(TABLE.parent) as server:
        urls = (f"{server.url}/{path.name}" for path in (TABLE, MATRIX, REQUESTS))
        assert materialized(con, tmp_path, *urls) == expected_pairs()


def test_a_remote_block_is_read_only_as_far_as_needed_and_once(con, served):
    resolved = [{"locus_id": name, "idx": idx, "allele_order": 1} for name in "abc" for idx in (5, 60, 500)]
    got = con.sql("SELECT r FROM hail_ld_bm_pairs_batch(?, ?)", [f"{served.url}/m.bm", resolved]).fetchall()
    assert got == [(VALUES[5, 60],), (VALUES[5, 500],), (VALUES[60, 500],)] * 3
    assert served.bytes_sent < 512 * 512 * 8 / 4
    assert sum("parts" in request.path for request in served.requests) <= 3


def test_a_remote_matrix_is_scanned_in_one_pass(con, served, monkeypatch):
    monkeypatch.setattr(grid, "REMOTE_STRIP_CELLS", 70_000)
    monkeypatch.setattr(part, "REMOTE_BATCH", 400_000)
    con.register("m", f"{served.url}/m.bm")
    rows = con.sql("SELECT value FROM m ORDER BY row_idx, col_idx").to_arrow()
    np.testing.assert_array_equal(rows["value"], VALUES.ravel())
    assert served.bytes_sent < 1.35 * VALUES.nbytes
    sums = con.sql("SELECT sum(value) AS s FROM m WHERE row_idx % 100 = 7 GROUP BY col_idx ORDER BY col_idx").to_arrow()
    np.testing.assert_allclose(sums["s"], VALUES[7::100].sum(0))


def test_a_truncated_remote_block(con, served, tmp_path):
    file = tmp_path / "m.bm/parts/part-0"
    file.write_bytes(file.read_bytes()[:500_000])
    with pytest.raises(ReadError, match="part-0.*truncated"):
        con.sql("SELECT sum(value) FROM hail_scan_blockmatrix(?)", [f"{served.url}/m.bm"]).fetchall()


@pytest.mark.slow
def test_workers_read_the_blocks(con, tmp_path, monkeypatch):
    from tests.cluster.conftest import distributed, local_cluster

    write_matrix(tmp_path / "m.bm", VALUES, 256)
    monkeypatch.setattr(part.Part, "read", None)  # In this process only.
    with local_cluster() as cluster, distributed.Client(cluster):
        assert materialized(con, tmp_path, TABLE, MATRIX, REQUESTS) == expected_pairs()
        con.register("m", tmp_path / "m.bm")
        sums = con.sql("SELECT sum(value) AS s FROM m GROUP BY row_idx ORDER BY row_idx").to_arrow()
        np.testing.assert_allclose(sums["s"], VALUES.sum(1))
        assert con.sql("FROM m WHERE row_idx = 300 AND col_idx = 2").fetchall() == [(300, 2, VALUES[300, 2])]
