"""Sees through the dask graph of `open_mfdataset` and `xr.concat`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dask._task_spec import Alias, DataNode
from dask.blockwise import Blockwise


def lazy_parts(array: Any) -> tuple[int, list[Any]] | None:
    """The axis and the lazy arrays, if the graph does nothing but cut those into chunks and lay them end to end."""
    layers = array.dask.layers
    if not array.name.startswith("concatenate-") or array.name not in layers or not array.size:
        return None
    layer: Mapping[Any, Any] = layers[array.name]
    for axis, count in enumerate(array.numblocks):
        keys = ((array.name, *(number * (n == axis) for n in range(array.ndim))) for number in range(count))
        targets = [getattr(layer[key], "target", None) if isinstance(layer[key], Alias) else layer[key] for key in keys]
        if not all(isinstance(target, tuple) and isinstance(target[0], str) for target in targets):
            return None
        names = [target[0] for target in targets if target[axis + 1] == 0]  # type: ignore[index]
        parts = [_original(layers, name) for name in names]
        if len(parts) > 1 and all(part is not None for part in parts):
            fits = sum(part.shape[axis] for part in parts) == array.shape[axis]
            return (axis, parts) if fits else None
    return None


def _original(layers: Mapping[str, Any], name: str) -> Any:
    original = layers.get(f"original-{name}")
    if original is None or not isinstance(layers.get(name), Blockwise):
        return None
    (value,) = original.values()
    return value.value if isinstance(value, DataNode) else value
