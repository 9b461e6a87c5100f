"""Compares SQL's rows with the values Hail read from the same store."""

import gzip
import json
import math

import pyarrow as pa

from tests.conftest import FIXTURES

HAIL = FIXTURES / "hail"


def expected_of(store):
    return json.loads(gzip.decompress(store.with_name(f"{store.name}.expected.json.gz").read_bytes()))


def comparable(value):
    """Structs as lists of their values, since SQL may rename fields, and floats as text, since NaN and -0.0 count."""
    if isinstance(value, dict):
        return comparable(list(value.values()))
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    if isinstance(value, float):
        return repr(value) if math.isfinite(value) else json.dumps(value)
    return value


def rows_in(result):
    table = result.to_arrow()
    table.validate(full=True)
    if table.schema == pa.schema([("row", pa.struct([]))]):
        return [[]] * len(table)
    return comparable(table.to_pylist())


def entries_in(matrix):
    return [
        [*row.values(), *col.values(), *entry.values()]
        for row, entries in zip(matrix["rows"], matrix["entries"], strict=True)
        for col, entry in zip(matrix["cols"], entries, strict=True)
        if entry is not None
    ]


def check_store(con, store):
    expected = expected_of(store)
    con.register("store", store)
    if expected["kind"] == "table":
        tables = {"store": expected["rows"], f"hail_globals('{store}')": [expected["globals"]]}
    else:
        halves = {"reference_": "reference_data", "variant_": "variant_data"}
        matrices = {p: expected[half] for p, half in halves.items()} if expected["kind"] == "vds" else {"": expected}
        tables = {}
        for prefix, matrix in matrices.items():
            found = {**matrix, "entries": entries_in(matrix), "globals": [matrix["globals"]]}
            tables |= {f"store.{prefix}{name}": found[name] for name in ("rows", "cols", "entries", "globals")}
    for name, rows in tables.items():
        assert rows_in(con.sql(f"FROM {name}")) == comparable(rows), name
        assert con.sql(f"SELECT count(*) FROM {name}").fetchall() == [(len(rows),)], name
