import json
import random
import shutil

import numpy as np
import pytest

from sciduck_nb import Error, LimitError, ReadError, SourceError
from tests.blockmatrix_format.writer import block_bytes, write_matrix

VALUES = np.random.default_rng(1).integers(0, 5, (40, 40)).astype(float)
TOTAL = "SELECT sum(value) FROM hail_scan_blockmatrix(?)"


@pytest.fixture
def path(tmp_path):
    write_matrix(tmp_path / "m.bm", VALUES, 32, lambda row, column: row <= column, frame=1000)
    return tmp_path / "m.bm"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"maybeFiltered": [0, 2]}, "differ in length"),
        ({"maybeFiltered": [0, 3, 2]}, "do not increase"),
        ({"maybeFiltered": [0, 2, 4]}, "outside 0 to 3"),
        ({"maybeFiltered": [0, 2, "3"]}, "not a list of block numbers"),
        ({"maybeFiltered": None}, "3 names for 4 blocks"),
        ({"partFiles": ["a", "../../b", "c"]}, "'../../b' is not a file inside"),
        ({"partFiles": ["a", "b\\c", "c"]}, "not a file inside"),
        ({"partFiles": ["a", "..", "c"]}, "not a file inside"),
        ({"partFiles": 3}, "not a list of names"),
        ({"blockSize": 0}, "blockSize is 0"),
        ({"nRows": -1}, "nRows is -1"),
        ({"nCols": "40"}, "nCols is '40'"),
        ({"nRows": 10**15}, "The limits are"),
        ({"nRows": 10**6, "nCols": 10**6, "blockSize": 10**6}, "The limits are"),
    ],
)
def test_impossible_metadata_is_refused(con, path, change, message):
    metadata = path / "metadata.json"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | change))
    with pytest.raises(LimitError if "limits" in message else SourceError, match=message) as caught:
        con.sql(TOTAL, [path])
    assert str(path) in str(caught.value)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("_SUCCESS", None, "no _SUCCESS"),
        ("metadata.json", None, "no BlockMatrix at"),
        ("metadata.json", b"[]", "no BlockMatrix at"),
        ("metadata.json", b'{"blockSize": 3', "Cannot open the BlockMatrix"),
        ("parts/part-1", None, "part-1.*rows 0:32, columns 32:40.* is missing"),
        ("parts/part-1", b"", "truncated"),
        ("parts/part-1", block_bytes(VALUES[:32, 32:], False)[:-1], "truncated"),
        ("parts/part-1", block_bytes(VALUES[32:, :32], False), r"has the shape \(8, 32\)"),
        ("parts/part-1", block_bytes(VALUES, False), "wrong shape"),
        ("parts/part-1", b"\xff\xff\xff\x7f" * 9, "impossible length"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_named(con, path, name, content, message):
    (path / name).unlink()
    if content is not None:
        (path / name).write_bytes(content)
    with pytest.raises(SourceError, match=message):
        con.sql(TOTAL, [path]).fetchall()
    assert con.sql("SELECT 1").fetchall() == [(1,)]


def test_other_blocks_stay_readable(con, path):
    (path / "parts/part-1").unlink()
    assert con.sql(f"{TOTAL} WHERE col_idx < 32", [path]).fetchall() == [(VALUES[:32, :32].sum(),)]


def test_a_store_deleted_after_submission(con, path):
    result = con.sql(TOTAL, [path])
    shutil.rmtree(path)
    with pytest.raises(Error):
        result.fetchall()


def test_flipped_bits_give_an_error_or_every_row(con, path):
    part, rng, refused = path / "parts/part-0", random.Random(0), 0
    sound = part.read_bytes()
    for _ in range(60):
        data = bytearray(sound)
        data[rng.choice([rng.randrange(20), rng.randrange(len(data))])] ^= 1 << rng.randrange(8)
        part.write_bytes(data)
        try:
            assert len(con.sql("FROM hail_scan_blockmatrix(?)", [path]).to_arrow()) == 40 * 40 - 8 * 32
        except ReadError:
            refused += 1
    assert refused > 10
