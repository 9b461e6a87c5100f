"""Generated grids and queries against plain DuckDB. SCIDUCK_SEEDS=100 tries a hundred times as many."""

import os

import duckdb
import numpy as np
import pytest

import sciduck_nb
from sciduck_nb.plan import alignment, fold, joins
from sciduck_nb.scan import blocks
from sciduck_nb.tables import grid
from tests.conftest import OFFLINE
from tests.core import generated
from tests.core.grammar import Grammar
from tests.core.stored import FORMATS
from tests.oracle import assert_same, native

SEEDS = int(os.environ.get("SCIDUCK_SEEDS", 1))
SETTINGS = [
    "default_order = 'DESC'", "default_null_order = 'NULLS_FIRST'", "preserve_insertion_order = false",
    "arrow_lossless_conversion = true", "arrow_output_version = '1.4'; SET produce_arrow_string_view = true",
]  # fmt: skip
seeded = pytest.mark.parametrize("seed", range(5 * SEEDS))


def shrink_limits(rng, monkeypatch):
    """Small limits make these small grids merge, slice and prune as large ones do."""
    monkeypatch.setattr(blocks, "TARGET_CELLS", int(rng.choice([40, 400, 1 << 20])))
    monkeypatch.setattr(blocks, "MOST_CELLS", 2 * blocks.TARGET_CELLS)
    monkeypatch.setattr(joins, "FEWEST_CELLS", 0)
    monkeypatch.setattr(alignment, "FEWEST_CELLS", 0)
    monkeypatch.setattr(grid, "TINY_CELLS", int(rng.choice([0, 0, 0, 10**6])))


def prepared(con, seed, format, folder, monkeypatch):
    rng = np.random.default_rng([seed, *format.encode()])
    shrink_limits(rng, monkeypatch)
    # With no gain, a fold moves its work from classes to chunks, or gives up.
    monkeypatch.setattr(fold, "SMALL_GRID", int(rng.choice([0, 10**6])))
    monkeypatch.setattr(fold, "FEWEST_CELLS", int(rng.choice([0, 0, 0, 100])))
    reference = FORMATS[format](con, rng, folder)
    grammar = Grammar(rng, reference)
    for setting in SETTINGS:
        for connection in (con, reference) if rng.random() < 0.15 else ():
            connection.sql(f"SET {setting}")
    for name, table in grammar.small_tables().items():
        con.register(name, table)
        reference.from_df(table).create(name)
    return grammar, reference


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("format", FORMATS)
def test_every_kind_of_query_in_every_format(con, seed, format, tmp_path, monkeypatch):
    grammar, reference = prepared(con, seed, format, tmp_path, monkeypatch)
    compared = 0
    while compared < 8:
        query = grammar.expand()
        try:
            reference.execute(query).fetchall()
        except duckdb.Error:
            continue  # Such as the variance of NaN.
        assert_same(con.sql(query), reference, query)
        compared += 1


@pytest.fixture
def case(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    shrink_limits(rng, monkeypatch)
    dataset, chunked = generated.grid(rng)
    small = generated.small_tables(rng)
    return rng, {"ds": chunked, **small}, native(ds=dataset, **small)


@seeded
def test_folded_aggregates(con, case):
    rng, tables, reference = case
    for _ in range(15):
        query = generated.folded_query(rng)
        result = con.sql(query, tables=tables)
        assert_same(result, reference, query)
        assert "; folded" in result.explain(), f"{query}\n{result.explain()}"


@seeded
def test_rows_and_streamed_aggregates(con, case):
    rng, tables, reference = case
    queries = [generated.row_query(rng) for _ in range(10)]
    queries += [
        generated.folded_query(rng, generated.STREAMED),
        generated.folded_query(rng, joins=generated.OUTER_JOINS),
    ]
    for query in queries:
        assert_same(con.sql(query, tables=tables), reference, query)


@seeded
def test_unoptimized(case):
    rng, tables, reference = case
    with sciduck_nb.connect(optimize=False, **OFFLINE) as con:
        for query in (generated.row_query(rng), generated.folded_query(rng)):
            result = con.sql(query, tables=tables)
            assert_same(result, reference, query)
            assert "; folded" not in result.explain()
