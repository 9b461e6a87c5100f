"""OME-Zarr."""

import numpy as np
import pytest
import zarr

from sciduck_nb import Error
from tests.zarr_format.stores import CELLS


def test_levels_have_physical_coordinates(con):
    result = con.sql(f"FROM read_zarr('{CELLS}', array_path := '1')")
    assert result.columns == ["c", "y", "x", "value"]
    got = con.sql(f"""
        SELECT y, x, value FROM read_zarr('{CELLS}', array_path := '1')
        WHERE channel_name = 'GFP' AND y_physical = 101.5 AND x_physical = 202""")
    assert got.fetchall() == [(3, 4, zarr.open_array(CELLS / "1", mode="r")[1, 3, 4])]
    with pytest.raises(Error, match="different shapes.*array_path := '0'"):
        con.sql(f"FROM read_zarr('{CELLS}')")


def test_labels_join_the_image(con):
    root = zarr.open_group(CELLS, mode="r")
    labels, pixels = root["labels/nuclei/0"][...], root["0"][1]
    con.register("image", CELLS)
    got = con.sql("""
        SELECT n.value, sum(image.value) FROM image JOIN image.labels.nuclei n USING (y, x)
        WHERE c = 1 GROUP BY ALL ORDER BY 1""")
    assert got.fetchall() == [(label, pixels[labels == label].sum()) for label in range(3)]


@pytest.mark.parametrize(
    ("axes", "under_ome", "names"),
    [(None, False, "tczyx"), (["z", "y", "x"], False, "zyx"), ([{"name": "v"}, {"name": "u"}], True, "vu")],
)
def test_axis_names_of_each_version(store, axes, under_ome, names):
    image = {"multiscales": [{"datasets": [{"path": "s0/image"}], **({"axes": axes} if axes else {})}]}
    store.root.attrs.update({"ome": image} if under_ome else image)
    store.add("s0/image", np.ones([1] * len(names), "u1"))
    assert store.sql("FROM $s").columns == [*names, "value"]
    assert store.rows("SELECT dims, array_path_dims FROM read_zarr_metadata($s)") == [([], list(names))]


def test_the_image_transformation_follows_the_levels(store):
    own = [{"type": "scale", "scale": [2]}, {"type": "translation", "translation": [1]}]
    image = {
        "axes": [{"name": "x", "unit": "nanometer"}],
        "datasets": [{"path": "0", "coordinateTransformations": own}],
        "coordinateTransformations": [{"type": "scale", "scale": [10]}],
    }
    store.root.attrs["multiscales"] = [image, "malformed"]
    store.add("0", np.uint8([255, 7]), fill_value=255)
    assert store.rows("SELECT x_physical, value FROM read_zarr($s) ORDER BY x") == [(10, 255), (30, 7)]
