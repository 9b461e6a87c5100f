"""Generated grids and queries against plain DuckDB. SCIDUCK_SEEDS sets how many grids to try."""

import os

import numpy as np
import pytest

import sciduck_nb
from sciduck_nb.plan import frame, joins
from sciduck_nb.scan import blocks
from tests.conftest import OFFLINE
from tests.core import generated
from tests.oracle import assert_same, native

pytestmark = pytest.mark.parametrize("seed", range(int(os.environ.get("SCIDUCK_SEEDS", 8))))


@pytest.fixture
def case(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    # Small limits make these small grids merge, slice and prune as large ones do.
    monkeypatch.setattr(blocks, "TARGET_CELLS", int(rng.choice([40, 400, 1 << 20])))
    monkeypatch.setattr(blocks, "MOST_CELLS", 2 * blocks.TARGET_CELLS)
    monkeypatch.setattr(joins, "FEWEST_CELLS", 0)
    monkeypatch.setattr(frame, "TINY_CELLS", int(rng.choice([0, 10**6])))
    dataset, chunked = generated.grid(rng)
    small = generated.small_tables(rng)
    return rng, {"ds": chunked, **small}, native(ds=dataset, **small)


def test_folded_aggregates(con, case):
    rng, tables, reference = case
    for _ in range(15):
        query = generated.folded_query(rng)
        result = con.sql(query, tables=tables)
        assert_same(result, reference, query)
        assert "; folded" in result.explain(), f"{query}\n{result.explain()}"


def test_rows_and_streamed_aggregates(con, case):
    rng, tables, reference = case
    queries = [generated.row_query(rng) for _ in range(10)]
    queries += [
        generated.folded_query(rng, generated.STREAMED),
        generated.folded_query(rng, joins=generated.OUTER_JOINS),
    ]
    for query in queries:
        assert_same(con.sql(query, tables=tables), reference, query)


def test_unoptimized(case):
    rng, tables, reference = case
    with sciduck_nb.connect(optimize=False, **OFFLINE) as con:
        for query in (generated.row_query(rng), generated.folded_query(rng)):
            result = con.sql(query, tables=tables)
            assert_same(result, reference, query)
            assert "; folded" not in result.explain()
