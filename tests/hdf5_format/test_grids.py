"""Files and open h5py objects as sources."""

import io

import h5py
import numpy as np
import pytest

from sciduck_nb import Error

STACK = np.arange(10 * 4 * 5, dtype=">u2").reshape(10, 4, 5)


def test_a_stack_prunes_and_folds(con, described):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("entry/counts", data=STACK, chunks=(1, 4, 5), compression="gzip")
        file["entry/title"] = "run 7"
    assert list(described("FROM 'a.h5'")) == ["dim_0", "dim_1", "dim_2", "counts"]
    result = con.sql("SELECT dim_0, sum(counts), title FROM 'a.h5' WHERE dim_0 IN (2, 7) GROUP BY ALL ORDER BY 1")
    assert result.fetchall() == [(n, STACK[n].sum(), "run 7") for n in (2, 7)]
    assert result.stats.chunks_read == 2
    assert "folded to" in str(result.explain())


def test_different_shapes_need_a_choice(con, rows, write):
    write(**{"a/x": [1.0, np.nan], "a/y": np.float16([3, np.nan]), "b/z": STACK})
    assert rows("SELECT x, y FROM 'a.h5'") == [(1, 3), (None, None)]
    con.register("f", "a.h5")
    assert rows("FROM f.a") == rows("FROM h5_grid('a.h5', '/a')") == [(0, 1, 3), (1, None, None)]
    assert rows("SELECT max(z) FROM f.b.z") == [(199,)]
    with pytest.raises(Error, match=r"different shapes: /a/x \(2,\)"):
        rows("FROM 'a.h5'")


def test_scales_and_labels_name_the_axes(rows, described):
    with h5py.File("a.h5", "w") as file:
        file["counts"], file["angle"] = STACK, np.arange(10) / 2
        file["angle"].make_scale()
        file["counts"].dims[0].attach_scale(file["angle"])
        file["counts"].dims[2].label = "column"
    assert list(described("FROM 'a.h5'")) == ["angle", "dim_1", "column", "counts"]
    assert rows("SELECT sum(counts) FROM 'a.h5' WHERE angle = 1.5") == [(STACK[3].sum(),)]


def test_a_table_of_records_is_spread(rows, write):
    dtype = [("n", ">i4"), ("name", "S2"), ("xy", "f4", 2), ("ok", "?")]
    write(events=np.array([(1, b"a", [1, 2], True), (2, b"b", [3, 4], False)], dtype))
    assert rows("FROM 'a.h5'") == [(0, 1, "a", (1, 2), True), (1, 2, "b", (3, 4), False)]
    assert rows("SELECT sum(n), max(events.name), count_if(ok) FROM 'a.h5'") == [(3, "b", 1)]


@pytest.mark.parametrize("place", ["disk", "memory", "buffer"])
def test_open_objects_show_unflushed_values_and_stay_open(con, place):
    options = {"driver": "core", "backing_store": False} if place == "memory" else {}
    with h5py.File(io.BytesIO() if place == "buffer" else "a.h5", "w", **options) as file:
        dataset = file.create_dataset("g/counts", data=STACK, compression="gzip")
        dataset[0, 0, 0] = 1000
        for source in (file, file["g"], dataset):
            assert con.sql("SELECT sum(counts) FROM t", tables={"t": source}).fetchall() == [(STACK.sum() + 1000,)]
        assert dataset[0, 0, 0] == 1000
    with pytest.raises(Error, match="closed"):
        con.sql("FROM t", tables={"t": dataset})


def test_a_grid_follows_external_links_to_groups_once(write, rows):
    write("b.h5", **{"g/x": [1, 2], "g/back": h5py.ExternalLink("a.h5", "/")})
    write(y=[3, 4], more=h5py.ExternalLink("b.h5", "/g"), again=h5py.ExternalLink("b.h5", "/g/x"))
    assert rows("FROM 'a.h5'") == [(0, 1, 3), (1, 2, 4)]
    write(more=h5py.ExternalLink("b.h5", "/g"))
    assert rows("SELECT x FROM 'a.h5'") == [(1,), (2,)]


def test_a_pattern_for_a_grid_must_match_one_file(write, rows):
    write("a1.h5", x=[7])
    assert rows("FROM 'a*.h5'") == rows("FROM h5_grid('a*.h5', 'x')") == [(0, 7)]
    write("a2.h5", x=[8])
    with pytest.raises(Error, match=r"matches 2 files.*h5_read"):
        rows("FROM 'a*.h5'")
