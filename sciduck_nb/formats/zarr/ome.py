"""What OME-Zarr 0.1 to 0.5 says about the levels of an image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sciduck_nb.tables import ChunkedArray, Field, Region, Shared

#: Versions 0.1 and 0.2 name no axes.
_IMPLIED_AXES = ("t", "c", "z", "y", "x")


@dataclass(frozen=True)
class Level:
    """One array of a multiscale image."""

    axes: list[dict[str, Any]]
    #: The level's own, then those of the whole image.
    transformations: list[dict[str, Any]]
    channels: list[dict[str, Any]]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(axis["name"] for axis in self.axes)

    def fields(self, dims: Sequence[str], shape: Sequence[int]) -> list[Field]:
        """`x_physical` and the like, and `channel_name`."""
        mapping = self._mapping()
        fields = []
        for number, (axis, dim, size) in enumerate(zip(self.axes, dims, shape, strict=True)):
            if axis.get("type", "channel" if axis["name"] == "c" else None) == "channel":
                labels = [channel.get("label") for channel in self.channels]
                if len(labels) == size and all(isinstance(label, str | None) for label in labels):
                    fields.append(Field.labels("channel_name", dim, pa.array(labels, pa.string())))
            elif mapping is not None:
                fields.append(
                    Field(
                        name=f"{dim}_physical",
                        type=pa.float64(),
                        dims=(dim,),
                        array=Ramp(size, *mapping[:, number]),
                        role="coordinate",
                        attrs={"units": axis["unit"]} if "unit" in axis else {},
                    )
                )
        return fields

    def _mapping(self) -> np.ndarray | None:
        """Each axis's scale and translation. None if there are none, or one is of a kind that we cannot apply."""
        mapping = np.array([[1.0], [0.0]]).repeat(len(self.axes), axis=1)
        for step in self.transformations:
            kind = step.get("type")
            if kind == "identity":
                continue
            vector = step.get(kind) if kind in ("scale", "translation") else None
            if not isinstance(vector, list) or [isinstance(n, int | float) for n in vector] != [True] * len(self.axes):
                return None
            if kind == "scale":
                mapping *= vector
            else:
                mapping[1] += vector
        return mapping if self.transformations else None


class Ramp(ChunkedArray):
    edges = None
    dtype = np.dtype("float64")
    label = "physical coordinates"

    def __init__(self, size: int, scale: float, translation: float) -> None:
        self.shape, self.scale, self.translation = (size,), scale, translation

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        return np.arange(region[0].start, region[0].stop) * self.scale + self.translation


def levels(attrs: Mapping[str, Any]) -> dict[str, Level]:
    """A group's levels by their paths from it, finest first. Malformed entries are passed over."""
    inner = attrs.get("ome")
    attrs = inner if isinstance(inner, dict) and "multiscales" in inner else attrs
    omero = attrs.get("omero")
    channels = _objects(omero.get("channels")) if isinstance(omero, dict) else []
    found: dict[str, Level] = {}
    for image in _objects(attrs.get("multiscales")):
        entries = image.get("axes", list(_IMPLIED_AXES))
        axes = [a if isinstance(a, dict) else {"name": a} for a in entries] if isinstance(entries, list) else []
        if not axes or not all(isinstance(axis.get("name"), str) for axis in axes):
            continue
        for dataset in _objects(image.get("datasets")):
            steps = [step for part in (dataset, image) for step in _objects(part.get("coordinateTransformations"))]
            found.setdefault(str(dataset.get("path")).strip("/"), Level(axes, steps, channels))
    return found


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
