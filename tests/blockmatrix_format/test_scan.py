import gzip
import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import sciduck_nb
from sciduck_nb.formats.blockmatrix import grid
from sciduck_nb.formats.blockmatrix.lazy import read_blockmatrix
from sciduck_nb.plan import slices
from sciduck_nb.scan.rows import row_work
from sciduck_nb.scan.selection import Selection
from sciduck_nb.storage import Access
from sciduck_nb.tables import Shared
from tests.blockmatrix_format.writer import block_bytes, write_matrix, write_metadata
from tests.conftest import OFFLINE, shared
from tests.oracle import assert_same, native

WRITTEN_BY_HAIL = [
    "banded", "dense", "from_entries", "ld", "lower_blocks_only", "no_blocks", "nonsquare", "nonsquare_row_major",
    "one_block", "sparse", "transposed", "upper",
]  # fmt: skip
QUERIES = [
    "FROM m",
    "SELECT count(*) FROM m",
    "SELECT count(*) FROM m WHERE row_idx > 100 AND col_idx < 30",
    "SELECT count(*) FROM m WHERE row_idx % 3 = 0 AND col_idx BETWEEN 20 AND 77",
    "SELECT count(*) FROM (FROM m LIMIT 5000)",
    "SELECT min(row_idx), max(row_idx), sum(col_idx), count(DISTINCT col_idx) FROM m",
    "SELECT DISTINCT row_idx FROM m WHERE col_idx < 10",
    "SELECT DISTINCT row_idx // 32, col_idx // 32 FROM m",
    "SELECT row_idx, count(*) FROM m GROUP BY 1",
    "SELECT col_idx FROM m WHERE row_idx = 40",
    "SELECT count(value), sum(value), min(value), max(value) FROM m",
    "SELECT row_idx, avg(value), max(value) FROM m GROUP BY 1",
    "SELECT col_idx, sum(value * value), count(*) FROM m WHERE value > 0.5 GROUP BY 1",
    "SELECT row_idx // 20, col_idx % 3, stddev(value) FROM m WHERE isfinite(value) GROUP BY ALL",
    "SELECT sum(value) FROM m WHERE row_idx = col_idx AND NOT isnan(value)",
    "SELECT count(*) FROM m WHERE row_idx < col_idx",
    "SELECT abs(row_idx - col_idx) AS d, avg(value) FROM m GROUP BY 1",
    "FROM m WHERE row_idx IN (0, 3, 31, 32, 99, 500) AND col_idx IN (1, 2, 40, 100)",
    "FROM m WHERE value > 2",
    "FROM m ORDER BY value DESC, row_idx, col_idx LIMIT 5",
    "FROM m JOIN (VALUES (1, 2), (70, 3), (65, 90)) AS t(i, j) ON row_idx = i AND col_idx = j",
    "SELECT i, count(value) FROM (VALUES (1), (140), (999)) AS t(i) LEFT JOIN m ON row_idx = i GROUP BY i",
    "SELECT i, count(*) FROM (VALUES (1), (140), (999)) AS t(i) JOIN m ON row_idx = i GROUP BY i",
    "SELECT count(*), sum(a.value - b.value) FROM m a JOIN m b ON a.row_idx = b.col_idx AND a.col_idx = b.row_idx "
    "WHERE a.row_idx > 10 AND a.col_idx > 10",
]


def entries(values):
    rows, columns = np.nonzero(~np.ma.getmaskarray(values))
    return pa.table({"row_idx": rows, "col_idx": columns, "value": np.ma.getdata(values)[rows, columns]})


@pytest.fixture(scope="module")
def banded(tmp_path_factory):
    """Short edge blocks, both element orders, values split across frames, a NaN, and a block row with no block."""
    values = np.random.default_rng(0).normal(size=(150, 110))
    values[3, 5] = np.nan
    path = tmp_path_factory.mktemp("matrix") / "it's [a] m.bm"
    stored, row_major = lambda row, column: 0 <= column - row <= 1, lambda row, column: column % 2 == 1
    return path, write_matrix(path, values, 32, stored, row_major, frame=500, splits_values=True)


@pytest.mark.parametrize("name", WRITTEN_BY_HAIL)
def test_gives_what_hail_read(con, name):
    path = shared(f"hail/{name}.bm")
    expected = json.loads(gzip.decompress(shared(f"hail/{name}.bm.expected.json.gz").read_bytes()))
    values, size = np.array(expected["values"], dtype=object).astype(float), expected["block_size"]
    absent = np.ones(values.shape, bool)
    for row, column in expected["stored_blocks"]:
        absent[row * size : (row + 1) * size, column * size : (column + 1) * size] = False
    got = con.sql("FROM hail_scan_blockmatrix(?) ORDER BY 1, 2", [path]).to_arrow()
    for ours, theirs in zip(got, entries(np.ma.MaskedArray(values, absent)), strict=True):
        assert ours.null_count == 0
        np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(read_blockmatrix(path).compute(), values)


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("mode", ["optimized", "small tasks", "plain"])
def test_agrees_with_plain_duckdb(banded, query, mode, monkeypatch):
    if mode == "small tasks":
        for name in ("ROW_TASK_CELLS", "FOLD_TASK_CELLS", "LIMITED_TASK_CELLS"):
            monkeypatch.setattr(grid, name, 400)
        monkeypatch.setattr(grid, "LOCAL_STRIP_CELLS", 150)
    path, values = banded
    with sciduck_nb.connect(optimize=mode != "plain", **OFFLINE) as con:
        con.register("m", path)
        assert_same(con.sql(query), native(m=entries(values)), query)


@pytest.mark.parametrize("items", ["value", "value * col_idx AS w, (value > 0)::INT AS up", "row_idx - col_idx AS d"])
@pytest.mark.parametrize(
    ("condition", "skips_rows"),
    [
        ("row_idx < 30 AND col_idx BETWEEN 3 AND 60", True),
        ("row_idx < 64 AND row_idx % 3 = 0 AND col_idx < 70 AND col_idx <> 40", True),
        ("row_idx < 32 AND col_idx < 70", False),
        ("row_idx < 128", False),
        ("row_idx < 30 AND col_idx < 30 AND value > 0", False),
    ],
)
def test_a_slice_as_a_dataset_equals_its_rows(con, banded, monkeypatch, items, condition, skips_rows):
    filled, fill = [], slices.fill
    monkeypatch.setattr(slices, "fill", lambda *job: (fill(*job), filled.append(job))[0])
    monkeypatch.setattr(slices, "FEWEST_CELLS", 1)
    monkeypatch.setattr("sciduck_nb.tables.grid.TINY_CELLS", 0)
    monkeypatch.setattr(grid, "ROW_TASK_CELLS", 400)
    monkeypatch.setattr(grid, "LOCAL_STRIP_CELLS", 150)
    result = con.sql(f"SELECT col_idx, row_idx, {items} FROM m WHERE {condition}", tables={"m": banded[0]})
    rows = result.to_pandas()
    pd.testing.assert_frame_equal(rows, result.to_arrow().to_pandas())
    xr.testing.assert_equal(
        result.to_xarray(),
        rows.set_index(["col_idx", "row_idx"]).sort_index().to_xarray().sortby(["col_idx", "row_idx"]),
    )
    assert bool(filled) == skips_rows


def test_a_path_is_a_table(con, banded, monkeypatch):
    path, values = banded
    monkeypatch.chdir(path.parent)
    assert con.sql("SELECT count(*) FROM 'it''s [a] m.bm/'").fetchall() == [(values.count(),)]


def test_reads_only_the_frames_it_needs(con, banded):
    con.register("m", banded[0])
    result = con.sql("SELECT value FROM m WHERE row_idx = 40 AND col_idx = 50")
    assert result.fetchall() == [(banded[1][40, 50],)]
    assert (result.stats.chunks_read, result.stats.chunks_total, result.stats.bytes_read) == (1, 7, 500)
    counted = con.sql("SELECT row_idx, count(*) FROM m GROUP BY 1")
    assert len(counted.fetchall()) == 128
    assert counted.stats.chunks_read == 0
    assert "folded to" in con.sql("SELECT row_idx, sum(value) FROM m GROUP BY 1").explain()


@pytest.mark.timeout(60)
def test_a_biobank_sized_matrix_needs_only_its_metadata(con, tmp_path):
    side, size, down = 23_960_350, 4096, 5850
    numbers = [column * down + row for column in range(down) for row in range(max(0, column - 17), column + 1)]
    write_metadata(tmp_path / "m.bm", (side, side), size, numbers, [f"part-{n}" for n in numbers])
    last = side - (down - 1) * size
    (tmp_path / f"m.bm/parts/part-{numbers[-1]}").write_bytes(block_bytes(np.eye(last), True))
    con.register("m", tmp_path / "m.bm")
    cells = (len(numbers) - 18) * size**2 + 17 * size * last + last**2
    assert con.sql("SELECT count(*) FROM m").fetchall() == [(cells,)]
    corner = con.sql(f"SELECT col_idx, value FROM m WHERE row_idx = {side - 2} AND col_idx >= {side - 2} ORDER BY 1")
    assert corner.fetchall() == [(side - 2, 1.0), (side - 1, 0.0)]
    joined = con.sql("SELECT value FROM m JOIN (SELECT ? AS i) ON row_idx = i AND col_idx = i", [side - 5])
    assert joined.fetchall() == [(1.0,)]
    np.testing.assert_array_equal(read_blockmatrix(tmp_path / "m.bm")[-3:, -3:].compute(), np.eye(3))


@pytest.mark.parametrize("index", [np.s_[:], np.s_[40], np.s_[3:100:7, ::-3], np.s_[-1, 5], np.s_[[3, 70, 1], 30:40]])
def test_the_dask_array_has_zeros_where_no_block_is_stored(banded, index):
    path, values = banded
    array = read_blockmatrix(path)
    assert array.chunks == ((32, 32, 32, 32, 22), (32, 32, 32, 14))
    np.testing.assert_array_equal(array[index].compute(), values.filled(0)[index])


def test_tasks_pickle(banded):
    table = grid.open_path(str(banded[0]), Access())
    tasks = row_work(table, Selection.everything(table.sizes), ["value"]).tasks
    batches = [batch for task in tasks for batch in pickle.loads(pickle.dumps(task))(Shared()).batches]
    np.testing.assert_array_equal(np.sort(pa.Table.from_batches(batches)["value"]), np.sort(banded[1].compressed()))
