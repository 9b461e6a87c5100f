"""Damaged, absurd, forbidden and changing stores, and writes that cannot finish."""

import json
import os
import shutil
import signal
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

from sciduck_nb import Error
from sciduck_nb.session import to_zarr
from tests.faults import outcomes

GRID = xr.Dataset({name: (("lat", "x"), [[1.0, 2], [3, 4]]) for name in "vw"}, {"lat": [40, 50]})


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(("version", "document"), [(2, ".zarray"), (2, ".zattrs"), (3, "zarr.json")])
def test_positions_never_pass_for_a_damaged_coordinate(con, tmp_path, version, document):
    GRID.to_zarr(path := tmp_path / "s.zarr", zarr_format=version)
    (path / "lat" / document).write_text("")
    for source in ("s", f"'{path}'", f"read_zarr('{path}')"):
        with pytest.raises(Error, match="lat in .*not valid JSON"):
            con.sql(f"SELECT sum(v) FROM {source} WHERE lat > 45", tables={"s": path})
    assert con.sql(f"SELECT sum(v) FROM read_zarr('{path}', array_path := 'v')").fetchall() == [(10,)]
    with pytest.raises(Error, match="lat"):
        con.sql(f"FROM read_zarr('{path}', array_path := 'v') WHERE lat > 45")


@pytest.mark.parametrize("door", ["path", "xarray", "sharded"])
def test_a_store_replaced_mid_query_is_not_mixed_with_the_old(con, tmp_path, door):
    def write(value):
        encoding = {"chunks": (1, 1 << 20), **({"shards": (2, 1 << 20)} if door == "sharded" else {})}
        array = zarr.create_group(path, overwrite=True).create_array(
            "v", shape=(5000, 1 << 20), dtype="u1", fill_value=value, dimension_names=["t", "x"], **encoding
        )
        array[-1] = 9

    path = tmp_path / "s.zarr"
    write(1)
    source = xr.open_zarr(path, consolidated=False) if door == "xarray" else path
    reader = con.sql("SELECT v FROM s", tables={"s": source}).to_reader()
    reader.read_next_batch()
    shutil.move(path, tmp_path / "old")
    write(2)
    with pytest.raises(Error, match="changed|deleted"):
        for batch in reader:
            assert batch["v"][0].as_py() == 1


def test_any_flipped_bit_of_metadata_gives_rows_or_our_error(con, tmp_path):
    GRID.to_zarr(path := tmp_path / "s.zarr", encoding={"v": {"chunks": (1, 2), "shards": (2, 2)}})
    sound, refused = json.dumps(json.loads((path / "v/zarr.json").read_text())).encode(), 0
    rng = np.random.default_rng(0)
    for place in rng.integers(len(sound), size=60):
        damaged = bytearray(sound)
        damaged[place] ^= 1 << rng.integers(8)
        (path / "v/zarr.json").write_bytes(damaged)
        try:
            con.sql(f"FROM read_zarr('{path}', array_path := 'v')").fetchall()
        except Error as error:
            assert "s.zarr" in str(error)
            refused += 1
    assert refused > 30


def test_absurd_and_forbidden_stores_under_caps(tmp_path):
    def store(name, **changes):
        GRID.to_zarr(path := tmp_path / f"{name}.zarr", consolidated=False)
        document = path / "v/zarr.json"
        document.write_text(json.dumps({**json.loads(document.read_text()), **changes}))
        return path

    def grid(*shape):
        return {"name": "regular", "configuration": {"chunk_shape": shape}}

    store("long", shape=[40_000_000] * 2, chunk_grid=grid(1, 1))
    store("wide", chunk_grid=grid(2**20, 2**20))
    (store("nested") / "v/zarr.json").write_text("[" * 100_000)
    os.truncate(store("document") / "v/zarr.json", 20 << 30)
    os.truncate(store("chunk") / "v/c/0/0", 20 << 30)
    (store("closed") / "v").chmod(0)
    (store("secret") / "v/c/0").chmod(0)
    store("root").chmod(0)
    with zipfile.ZipFile(tmp_path / "bomb.zarr", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in (source := store("source")).rglob("*.json"):
            archive.write(file, file.relative_to(source))
        archive.writestr("v/c/0/0", bytes(20 << 20))
    expected = dict.fromkeys(["long", "wide", "document", "chunk", "bomb"], "past the limit")
    expected |= {"nested": "not valid JSON"} | dict.fromkeys(["closed", "secret", "root"], "Permission denied")
    steps = [f"SELECT max(v) FROM read_zarr('{tmp_path}/{name}.zarr', array_path := 'v')" for name in expected]
    *messages, spared = outcomes([*steps, f"SELECT w FROM '{tmp_path}/closed.zarr'"])
    for (name, cause), message in zip(expected.items(), messages, strict=True):
        assert f"{name}.zarr" in message and cause in message
    assert spared is None


def test_a_full_disk_or_no_permission_changes_nothing(tmp_path):
    for name in ("old", "locked/old", "protected"):
        GRID.to_zarr(tmp_path / f"{name}.zarr")
    (tmp_path / "locked").chmod(0o555)
    (tmp_path / "protected.zarr/v").chmod(0o555)
    before = contents(tmp_path)
    small, large = "SELECT 1 AS x, 2 AS v", "SELECT range AS x, random() AS v FROM range(100000)"
    # Its rows fit, so it is the store's own files that do not.
    wordy = f"SELECT 1 AS x, 2 AS v, {', '.join(f'0 AS c{n}' for n in range(100))}"
    steps = [
        f"COPY ({query}) TO '{tmp_path}/{name}.zarr' (DIMS x, OVERWRITE)"
        for query, name in [(large, "new"), (large, "old"), (wordy, "old"), (small, "locked/old"), (small, "protected")]
    ]
    steps.append(f"con.sql({large!r}).to_zarr('{tmp_path}/old.zarr', dims='x', overwrite=True)")
    for message in outcomes(steps, file_bytes=40_000):
        assert message.endswith("Nothing was changed.") and ".sciduck-" not in message
    assert contents(tmp_path) == before


@pytest.mark.parametrize("way", ["to_zarr", "COPY"])
def test_an_interrupted_write_changes_nothing(con, tmp_path, monkeypatch, way):
    GRID.to_zarr(path := tmp_path / "old.zarr")
    before, write_bytes, written = contents(tmp_path), Path.write_bytes, []
    interrupted = threading.Event()

    def write_then_interrupt(file, data):
        written.append(write_bytes(file, data))
        if len(written) == 10:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupted.wait(60)

    monkeypatch.setattr(Path, "write_bytes", write_then_interrupt)
    monkeypatch.setattr(to_zarr, "BATCH_CHUNKS", 4)
    query = "SELECT range AS x, range AS v FROM range(100)"
    with pytest.raises(KeyboardInterrupt):
        if way == "COPY":
            con.sql(f"COPY ({query}) TO '{path}' (DIMS x, CHUNKS {{'x': 1}}, OVERWRITE)")
        else:
            con.sql(query).to_zarr(path, dims="x", chunks={"x": 1}, overwrite=True)
    interrupted.set()
    assert con.sql("SELECT 42").fetchall() == [(42,)]
    assert len(written) == 10
    assert contents(tmp_path) == before


def test_awkward_paths_and_names(con, tmp_path):
    names = ["select", 'a "b"', "it's", "x*[1]?", "温度 °C", "%20#"]
    dataset = xr.Dataset({name: ("from", [n, n + 0.5]) for n, name in enumerate(names)}, {"from": ["é", "'"]})
    path = tmp_path / "my 'data' [1]* é.zarr"
    con.sql("FROM d", tables={"d": dataset}).to_zarr(path)
    xr.testing.assert_equal(xr.open_zarr(path), dataset)
    for source in ("read_zarr($path)", "'" + str(path).replace("'", "''") + "'"):
        result = con.sql(f"FROM {source}", {"path": str(path)} if "$" in source else None)
        xr.testing.assert_equal(result.to_xarray(), dataset)
