"""Damage gives a clear error, and the connection goes on working."""

import gzip
import json
import random
import shutil
import struct

import numpy as np
import pyarrow as pa
import pytest

from sciduck_nb import LimitError, ReadError, SourceError
from sciduck_nb.formats.hail.metadata import Damage, TooLarge
from sciduck_nb.formats.hail.program import EVERYTHING, compile_program
from sciduck_nb.formats.hail.types import row_type
from tests.faults import outcomes
from tests.hail_format.expected import HAIL
from tests.hail_format.fuzz import fuzz, mutate_text


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(HAIL / "types.ht", tmp_path / "it's [a] größe.ht")


@pytest.fixture
def fails(con, store):
    def check(error, match, query="FROM t"):
        with pytest.raises(error, match=match) as raised:
            con.sql(query, tables={"t": store}).to_arrow()
        assert store.name in str(raised.value)
        assert con.sql("SELECT 1").fetchall() == [(1,)]

    return check


def edit(file, old, new):
    text = gzip.decompress(file.read_bytes()).decode()
    assert old in text
    file.write_bytes(gzip.compress(text.replace(old, new).encode()))


def retype(store, virtual, encoded):
    file = store / "rows" / "metadata.json.gz"
    spec = json.loads(gzip.decompress(file.read_bytes()))
    spec["_key"] = []
    spec["_codecSpec"] |= {"_vType": f"Struct{{x:{virtual}}}", "_eType": f"EBaseStruct{{x:+{encoded}}}"}
    file.write_bytes(gzip.compress(json.dumps(spec).encode()))


def first_part(store):
    return min((store / "rows" / "parts").iterdir())


@pytest.mark.parametrize(
    ("file", "old", "new", "error", "match"),
    [
        ("", "67584", "67840", SourceError, "file version 1.9.0"),
        ("", "file_version", "version", SourceError, "Hail 0.1"),
        ("", '"rel_path":"rows"', '"rel_path":"../other.ht/rows"', ReadError, "leaves the store"),
        ("", '"rel_path":"rows"', '"rel_path":"/rows"', ReadError, "leaves the store"),
        ("", "[12,12]", "[12]", ReadError, "row counts"),
        ("", "[12,12]", "[12,13]", ReadError, "fewer rows"),
        ("", "[12,12]", "[12,11]", ReadError, "do not end"),
        ("", "[12,12]", "[12,1000000000000]", ReadError, "fewer rows|does not match"),
        ("rows", '"part-0', '"../../../part-0', ReadError, "leaves the store"),
        ("rows", '"../index"', '"../../index"', ReadError, "leaves the store"),
        ("rows", "EFloat32", "EFloat16", ReadError, "EFloat16 is unknown"),
        ("rows", "single:Float32", "single:Decimal", ReadError, "'Decimal' is unknown"),
        ("rows", "StreamBlockBufferSpec2", "BrotliSpec", ReadError, "BrotliSpec is unknown"),
        ("rows", "_partFiles", "_parts", ReadError, "has no '_partFiles'"),
        ("rows", "single:Float32", "single:" + "Array[" * 5000, LimitError, "nested more than 60"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_metadata(store, fails, file, old, new, error, match):
    edit(store / file / "metadata.json.gz", old, new)
    fails(error, match)


def test_unfinished_write(store, fails):
    (store / "_SUCCESS").unlink()
    fails(SourceError, "_SUCCESS")


def test_metadata_bomb(store, fails):
    (store / "metadata.json.gz").write_bytes(gzip.compress(b"[" + b"[]," * (6 << 20) + b"[]]"))
    fails(LimitError, "larger than 16 MiB")


def test_no_permission(store, tmp_path):
    queries = []
    for number, locked in enumerate([".", "rows", "rows/parts"]):
        (shutil.copytree(store, copy := tmp_path / f"{number}.ht") / locked).chmod(0)
        queries.append(f"FROM '{copy}'")
    assert all("Permission denied" in message for message in outcomes(queries))


@pytest.mark.parametrize(
    ("failure", "error", "match"), [(MemoryError, LimitError, "more memory"), (SystemError, ReadError, "SystemError")]
)
def test_a_row_larger_than_memory(store, fails, monkeypatch, failure, error, match):
    """Under a real cap, whichever allocation comes last fails, and some libraries then raise SystemError."""

    def allocate(size):
        if size > 32 << 20:
            raise failure
        return np.empty(size, np.uint8)

    monkeypatch.setattr("sciduck_nb.formats.hail.frames.allocate", allocate)
    retype(store, "String", "EBinary2")
    file = store / "rows" / "metadata.json.gz"
    spec = json.loads(gzip.decompress(file.read_bytes()))
    zstd = {"name": "ZstdBlockBufferSpec", "blockSize": 65536, "child": {"name": "StreamBlockBufferSpec"}}
    spec["_codecSpec"]["_bufferSpec"] = {"name": "BlockingBufferSpec", "blockSize": 65536, "child": zstd}
    file.write_bytes(gzip.compress(json.dumps(spec).encode()))
    blocks = [(pa.compress(b, "zstd", asbytes=True), len(b)) for b in (b"\1\x80\x80\x80\xe0\x03", bytes(65536))]
    frames = [struct.pack("<ii", len(data) + 4, size) + data for data, size in blocks]
    first_part(store).write_bytes(frames[0] + frames[1] * 16000)
    fails(error, match)


@pytest.mark.parametrize("kept", [0, 1, 258, 700, -4])
def test_truncated_part(store, fails, kept):
    first_part(store).write_bytes(first_part(store).read_bytes()[:kept])
    fails(ReadError, "truncated|ends|do not end")


def test_part_deleted_after_binding(con, store):
    result = con.sql("FROM t", tables={"t": store})
    first_part(store).unlink()
    with pytest.raises(ReadError, match="part-0.* is missing"):
        result.fetchall()


def test_truncated_index(store, fails):
    index = min((store / "index").iterdir())
    index.write_bytes(index.read_bytes()[:-20])
    fails(ReadError, "index is truncated", "FROM t WHERE idx = 3")


@pytest.mark.parametrize(
    ("virtual", "encoded", "length", "error"),
    [
        ("String", "EBinary2", b"\xff\xff\xff\xff\x07", LimitError),
        ("String", "EBinary2", b"\xff\xff\xff\x07", ReadError),
        ("String", "EBinary2", b"\xff\xff\xff\xff\x0f", ReadError),
        ("String", "EBinary2", b"\x02\xc3\x28", ReadError),
        ("Int64", "EVarint", b"\xff" * 12, ReadError),
        ("Call", "EVarint", b"\x06", ReadError),
        ("Array[Int64]", "EArray2[EVarint]", b"\xff\xff\xff\xff\x07", ReadError),
        ("Array[Struct{}]", "EArray2[+EBaseStruct{}]", b"\xff\xff\xff\xff\x07", LimitError),
        ("NDArray[Int64,3]", "ENDArrayColumnMajor[+EInt64,3]", (2**30).to_bytes(8, "little") * 3, ReadError),
    ],
)
def test_absurd_values(store, fails, virtual, encoded, length, error):
    retype(store, virtual, encoded)
    stream = (b"\1" + length) * 12 + b"\0"
    for part in (store / "rows" / "parts").iterdir():
        part.write_bytes(b"".join(bytes([1, byte]) for byte in stream))
    fails(error, "Cannot read")


@pytest.mark.parametrize(
    ("call", "match"),
    [
        ("hail_scan_table('{}/cohort.mt')", "hail_scan_matrixtable"),
        ("hail_scan_matrixtable('{}/variants.ht')", "hail_scan_table"),
        ("hail_scan_matrixtable('{}/cohort.vds')", "variant_data"),
        ("'{}/cohort.vds'", "variant_entries"),
        ("hail_scan_table('{}')", "not a Hail Table"),
        ("hail_scan_table('{}/variants.ht/rows')", "folder above it"),
        ("hail_globals('{}/absent.ht')", "does not exist"),
        ("hail_scan_table(NULL)", "as text"),
    ],
)
def test_the_wrong_kind_of_path(con, call, match):
    with pytest.raises(SourceError, match=match):
        con.sql(f"FROM {call.format(HAIL)}")


def test_fuzzed_stores(tmp_path):
    outcomes = fuzz(tmp_path, 200, seed=0)
    assert outcomes["read"] > 10
    assert outcomes["ReadError"] > 50


def test_fuzzed_types():
    codec = json.loads(gzip.decompress((HAIL / "types.ht/rows/metadata.json.gz").read_bytes()))["_codecSpec"]
    rng, refused = random.Random(0), 0
    for _ in range(600):
        texts = [codec["_vType"], codec["_eType"]]
        which = rng.randrange(2)
        texts[which] = mutate_text(texts[which], rng)
        try:
            type = row_type(*texts, False)
        except (Damage, TooLarge):
            refused += 1
        else:
            assert len(compile_program(type, EVERYTHING).root.children) == type.arrow.num_fields
    assert 300 < refused < 600
