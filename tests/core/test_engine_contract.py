"""What sciduck_nb/engine.py assumes of DuckDB's private API."""

import duckdb
import pyarrow as pa
import pytest

from sciduck_nb.engine import Engine, Stream, literal
from tests.conftest import OFFLINE


class Watched(Stream):
    schema = pa.schema([("a", pa.int64()), ("b", pa.float64())])
    row_estimate = 123_456

    def __init__(self):
        self.asked = []

    def accepts(self, predicate):
        return predicate.columns == {"b"}

    def batches(self, schema, predicates):
        self.asked.append((schema.names, [predicate.sql for predicate in predicates]))
        yield pa.record_batch({"a": [1, 2], "b": [0.5, 1.5]}).select(schema.names)


@pytest.fixture
def engine():
    return Engine.open(**OFFLINE)


def test_a_stream_is_narrowed_and_trusted_with_what_it_accepts(engine):
    handle = engine.mount(stream := Watched())
    assert engine.rows(f'SELECT a FROM "{handle.name}" WHERE b > 1') == [(1,), (2,)]
    ((columns, (predicate,)),) = stream.asked
    assert "a" in columns
    assert engine.rows(f"SELECT b FROM (VALUES (0.5), (1.5)) t(b) WHERE {predicate}") == [(1.5,)]


def test_counting_asks_for_the_first_column_only(engine):
    handle = engine.mount(stream := Watched())
    assert engine.rows(f'SELECT count(*) FROM "{handle.name}"') == [(2,)]
    assert stream.asked == [(["a"], [])]


def test_the_planner_sees_the_row_estimate_and_binding_reads_nothing(engine):
    handle = engine.mount(stream := Watched())
    assert "123456" in engine.rows(f'EXPLAIN (FORMAT json) FROM "{handle.name}"')[0][1]
    assert engine.bind(f'FROM "{handle.name}"').names == ["a", "b"]
    assert stream.asked == []


def test_a_mount_is_invisible_outlives_a_rollback_and_ends_with_its_handle(engine):
    engine.rows("BEGIN")
    handle = engine.mount(Watched())
    engine.rows("ROLLBACK")
    query = f'FROM "{handle.name}"'
    assert (len(engine.rows(query)), engine.rows("SHOW TABLES")) == (2, [])
    del handle
    with pytest.raises(duckdb.Error):
        engine.rows(query)


def test_a_failed_bind_leaves_a_transaction_usable(engine):
    engine.rows("BEGIN")
    with pytest.raises(duckdb.Error):
        engine.bind("SELECT nothing")
    assert engine.rows("SELECT 1") == [(1,)]


def test_kept_rows_keep_their_types(engine):
    handle = engine.keep(engine.submit("SELECT 1::HUGEINT, 'a'::ENUM('a')"))
    assert list(map(str, engine.bind(f'FROM "{handle.name}"').types)) == ["HUGEINT", "ENUM('a')"]


def test_catalog_questions_and_literals(engine):
    before = engine.catalog_version()
    engine.rows("CREATE TABLE t(x INT)")
    engine.rows("CREATE VIEW v AS FROM t")
    assert [engine.kind_of([name]) for name in "tvw"] == ["table", "view", "none"]
    assert engine.catalog_version() != before
    assert engine.rows(f"SELECT {literal(['a' + chr(39)])}") == [(["a'"],)]
