"""Small stores written by zarr-python."""

import json

import numpy as np
import zarr

from tests.conftest import FIXTURES

OCEAN = FIXTURES / "zarr" / "ocean.zarr"
CELLS = FIXTURES / "zarr" / "cells.ome.zarr"


class Builder:
    def __init__(self, path, con, version):
        self.path, self.con, self.version = path, con, version
        self.root = zarr.create_group(path, zarr_format=version)

    def add(self, name, values, dims=None, attrs=None, **options):
        values, attrs = np.asarray(values), dict(attrs or {})
        dims = dims.split() if isinstance(dims, str) else dims
        if dims is not None and self.version == 2:
            attrs["_ARRAY_DIMENSIONS"] = dims
        elif dims is not None:
            options["dimension_names"] = dims
        options.setdefault("dtype", values.dtype)
        array = self.root.create_array(name, shape=values.shape, attributes=attrs, **options)
        array[...] = values
        return array

    def edit(self, name, **changes):
        path = self.path / name / ("zarr.json" if self.version == 3 else ".zarray")
        path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))

    def sql(self, query):
        """`$s` is the store's path."""
        return self.con.sql(query.replace("$s", "'" + str(self.path).replace("'", "''") + "'"))

    def rows(self, query):
        return self.sql(query).fetchall()

    def column(self, name, arguments=""):
        """The type and the values of one array, in order."""
        result = self.sql(f"FROM read_zarr($s, array_path := '{name}'{arguments}) ORDER BY ALL")
        return result.types[-1], [row[-1] for row in result.fetchall()]
