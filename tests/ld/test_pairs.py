import itertools

import numpy as np
import pandas as pd
import pytest

from sciduck_nb import ReadError
from sciduck_nb.formats.ld import cache, pairs
from tests.blockmatrix_format.writer import write_matrix

BATCH = "FROM hail_ld_bm_pairs_batch(?, ?, max_cached_blocks := ?)"
STATS = "FROM hail_ld_bm_pairs_batch_stats(?, ?, max_cached_blocks := ?)"
VALUES = np.random.default_rng(0).uniform(-1, 1, (96, 96))


def variants(**loci):
    return [{"locus_id": name, "idx": idx, "allele_order": 1} for name, indices in loci.items() for idx in indices]


def brute_force(values, resolved):
    rows = []
    for first, second in itertools.permutations(resolved, 2):
        i, j = first["idx"], second["idx"]
        if first["locus_id"] == second["locus_id"] and i < j:
            inside = 0 <= i < values.shape[0] and j < values.shape[1]
            code = 2 if not inside else 3 if values.mask[i, j] else 4 if np.isnan(values[i, j]) else 0
            r = None if code else values[i, j] * first["allele_order"] * second["allele_order"]
            rows.append((first["locus_id"], i, j, r, "bm", code))
    return rows


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    path = tmp_path_factory.mktemp("ld") / "m.bm"
    write_matrix(path, VALUES, 32, lambda row, column: column - row < 2, lambda row, column: True, frame=256)
    return path


@pytest.mark.parametrize("seed", range(25))
def test_generated_requests_agree_with_brute_force(con, tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(pairs, "TASK_CELLS", int(rng.choice([1, 40, 10_000])))
    monkeypatch.setattr(cache, "CACHE_BYTES", int(rng.choice([0, 1000, 10**6])))
    values = rng.uniform(-1, 1, rng.integers(20, 50, 2))
    values[rng.random(values.shape) < 0.1] = np.nan
    stored, order = rng.random((2, 20, 20)) < [[[0.8]], [[0.5]]]
    layout = lambda *block: stored[block], lambda *block: bool(order[block])
    values = write_matrix(
        tmp_path / "m.bm", values, int(rng.integers(3, 30)), *layout, frame=64, splits_values=seed % 2
    )
    resolved = [
        {"locus_id": str(rng.choice(list("cab"))), "idx": int(idx), "allele_order": int(rng.choice([1, -1]))}
        for idx in rng.integers(-3, 53, 70)
    ]
    got = con.sql(BATCH, [tmp_path / "m.bm", resolved, int(rng.integers(0, 5))]).fetchall()
    assert [row[:3] for row in got] == sorted(row[:3] for row in got)
    assert sorted(got, key=str) == sorted(
        [(*row[:3], row[3] and float(row[3]), *row[4:]) for row in brute_force(values, resolved)], key=str
    )


def test_one_locus_with_nulls_and_unnamed_fields(con, dense):
    result = con.sql("FROM hail_ld_bm_pairs(?, [(40, -1), NULL, (NULL, NULL), (2, 1)])", [dense])
    assert result.columns == ["idx_i", "idx_j", "r", "bm_status_domain", "bm_status_code"]
    assert result.types == ["BIGINT", "BIGINT", "DOUBLE", "VARCHAR", "INTEGER"]
    assert result.fetchall() == [(2, 40, -VALUES[2, 40], "bm", 0)]


@pytest.mark.parametrize("resolved", ["[]", "NULL", "[{idx: 1, allele_order: 1}]"])
def test_fewer_than_two_variants_give_no_rows(con, dense, resolved):
    assert con.sql(f"FROM hail_ld_bm_pairs(?, {resolved})", [dense]).fetchall() == []


def test_resolved_variants_may_be_a_table(con, dense):
    frame = pd.DataFrame({"locus_id": "a", "idx": [1, None, 5], "allele_order": [1, None, -1], "other": 0})
    expected = [("a", 1, 5, -VALUES[1, 5], "bm", 0)]
    assert con.sql("FROM hail_ld_bm_pairs_batch(?, found)", [dense], {"found": frame}).fetchall() == expected
    assert con.sql("FROM hail_ld_bm_pairs_batch(?, ?)", [dense, frame]).fetchall() == expected


@pytest.mark.parametrize(
    ("loci", "capacity", "expected"),
    [
        ({"c": [40, 41], "a": [0, 1], "b": [2, 3]}, 64, (2, 1, 0)),
        ({"c": [40, 41], "a": [0, 1], "b": [2, 3]}, 1, (2, 1, 1)),
        ({"a": [0, 1], "b": [40, 41], "c": [2, 3]}, 0, (3, 0, 2)),
        ({"a": [0, 1], "b": [0, 90], "c": [2, 3]}, 1, (1, 1, 0)),
        ({"a": [0, 1, 2, 40, 41, 42]}, 1, (3, 12, 2)),
        ({}, 64, (0, 0, 0)),
    ],
)
def test_cache_statistics(con, dense, loci, capacity, expected):
    result = con.sql(STATS, [dense, variants(**loci), capacity])
    assert result.types == ["INTEGER"] * 3
    assert result.fetchall() == [expected]
    assert result.stats.chunks_read == expected[0]


def test_only_frames_with_wanted_cells_are_decompressed(con, dense):
    result = con.sql(BATCH, [dense, variants(a=[3, 9, 20]), 64])
    assert [row[3] for row in result.fetchall()] == [VALUES[3, 9], VALUES[3, 20], VALUES[9, 20]]
    assert result.stats.bytes_read == 2 * 256


@pytest.mark.parametrize(("allowed", "times"), [(10**6, 1), (0, 3)])
def test_loci_share_frames_within_the_byte_limit(con, dense, monkeypatch, allowed, times):
    monkeypatch.setattr(cache, "CACHE_BYTES", allowed)
    result = con.sql(BATCH, [dense, variants(a=[3, 9, 20], b=[3, 9, 21], c=[3, 9, 22]), 64])
    assert len(result.fetchall()) == 9
    assert result.stats.bytes_read == times * 2 * 256


def test_a_short_block_stops_the_call_wherever_the_cells_are(con, tmp_path):
    write_matrix(tmp_path / "m.bm", VALUES, 96, frame=256)
    part = tmp_path / "m.bm/parts/part-0"
    part.write_bytes(part.read_bytes()[:-300])
    with pytest.raises(ReadError, match="part-0.*truncated"):
        con.sql(BATCH, [tmp_path / "m.bm", variants(a=[0, 1]), 64]).fetchall()
