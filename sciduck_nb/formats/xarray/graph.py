"""Computes one chunk of a dask array at a time, building only the tasks it needs."""

from __future__ import annotations

import functools
import itertools
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from dask._task_spec import DataNode, TaskRef, convert_legacy_graph
from dask.blockwise import Blockwise
from dask.core import reverse_dict
from dask.highlevelgraph import MaterializedLayer

from sciduck_nb.scan.cluster_inputs import Finder, GraphArray, supplied
from sciduck_nb.storage import gather
from sciduck_nb.tables import Region, Shared

#: A value that several chunks use and that takes more tasks than this is computed once, not on every worker.
COSTLY_TASKS = 16
MOST_COSTLY_KEPT = 256


def wrapped_array(array: Any) -> Any:
    """The lazy array that xarray handed to dask, if the graph does nothing but cut it into chunks."""
    layers = array.dask.layers
    original = layers.get(f"original-{array.name}")
    if len(layers) != 2 or original is None or not isinstance(layers.get(array.name), Blockwise):
        return None
    return _only_value(original)


def _only_value(layer: Any) -> Any:
    (value,) = layer.values()
    return value.value if isinstance(value, DataNode) else value


def is_remote(lazy: Any) -> bool:
    """Whether the Zarr store under xarray's wrappers is across a network."""
    while type(lazy).__module__.startswith("xarray.") and hasattr(lazy, "array"):
        lazy = lazy.array
    store = getattr(lazy.get_array() if type(lazy).__name__ == "ZarrArrayWrapper" else lazy, "store", None)
    if type(store).__name__ == "FsspecStore":
        return not getattr(store.fs, "local_file", False)  # type: ignore[union-attr]
    return type(store).__name__ in ("ObjectStore", "IcechunkStore")


class DaskArray(GraphArray):
    def __init__(self, array: Any, label: str) -> None:
        self.array, self.label, self.shape = array, label, array.shape
        self.dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        self.edges = tuple(np.cumsum([0, *sizes]) for sizes in array.chunks)
        sources = (layer for name, layer in array.dask.layers.items() if str(name).startswith("original-"))
        self.remote = any(len(layer) == 1 and is_remote(_only_value(layer)) for layer in sources)

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        index = (
            int(edges.searchsorted(part.start, "right")) - 1
            for edges, part in zip(self.edges or (), region, strict=True)
        )
        graph = shared.resource(("graph", self.array.name), lambda: _Graph(self.array))
        values = graph.compute((self.array.name, *index), shared)
        values = np.asanyarray(values.todense() if hasattr(values, "todense") else values)
        if values.dtype == self.dtype:
            return values
        # dask does not check the dtype that map_blocks and apply_ufunc are told.
        declared = values.astype(self.dtype)
        only_rounded = values.dtype.kind == self.dtype.kind and self.dtype.kind in "fcMm"
        if not (only_rounded or np.can_cast(values.dtype, self.dtype) or np.array_equal(declared, values)):
            raise ValueError(f"it holds {values.dtype} values, but its dask array declares the dtype {self.dtype}")
        return declared

    @property
    def is_persisted(self) -> bool:
        return bool(_futures(self.array.dask))

    def finder(self, client: Any) -> Finder:
        layers = self.array.dask.layers.values()
        if not self.is_persisted and all(isinstance(layer, Blockwise) or len(layer) < 2 for layer in layers):
            return lambda index: {}
        graph = _Graph(self.array)
        tasks = graph.build()

        def needs(key: Hashable) -> Iterator[Hashable]:
            return _reached(tasks, key, lambda other: False)

        @functools.cache
        def is_costly(key: Hashable) -> bool:
            return key in graph.reused and next(itertools.islice(needs(key), COSTLY_TASKS, None), None) is not None

        @functools.lru_cache(MOST_COSTLY_KEPT)
        def future(key: Hashable) -> Any:
            if key in graph.futures:
                return graph.futures[key]
            return client.get({other: tasks[other] for other in needs(key) if other in tasks}, [key], sync=False)[0]

        def find(index: tuple[int, ...]) -> dict[Hashable, Any]:
            reached = _reached(tasks, (self.array.name, *index), is_costly)
            return {key: future(key) for key in reached if key in graph.futures or is_costly(key)}

        return find


def _futures(graph: Any) -> dict[Hashable, Any]:
    """The chunks that `persist()` left on a cluster."""
    layers = (layer for layer in graph.layers.values() if isinstance(layer, MaterializedLayer))
    return {value.key: value for layer in layers for value in layer.values() if isinstance(value, TaskRef)}


def _reached(tasks: Mapping[Hashable, Any], goal: Hashable, is_leaf: Callable[[Hashable], bool]) -> Iterator[Hashable]:
    """A key and all that it depends on."""
    seen, stack = {goal}, [goal]
    while stack:
        yield (key := stack.pop())
        if key in tasks and not is_leaf(key):
            stack += (new := tasks[key].dependencies - seen)
            seen |= new


class _Graph:
    """Culls the graph for each chunk until that has cost as much as building all of it would."""

    def __init__(self, array: Any) -> None:
        self.layers = array.dask
        self.futures = _futures(self.layers)
        self.lock = threading.Lock()
        explicit = sum(len(layer) for layer in self.layers.layers.values() if isinstance(layer, MaterializedLayer))
        size = max(explicit, math.prod(array.numblocks) * len(self.layers.layers))
        # Small graphs are built at once: only the whole graph shows which tasks several chunks share.
        self.culls_left = 0 if size < 50_000 else size // (200 * len(self.layers.layers) + explicit // 10)
        self.tasks: dict[Hashable, Any] | None = None
        self.reused: set[Hashable] = set()

    def __enter__(self) -> _Graph:
        return self

    def __exit__(self, *exception: object) -> None:
        self.tasks = None

    def build(self) -> dict[Hashable, Any]:
        tasks = convert_legacy_graph(dict(self.layers))
        users = reverse_dict({key: task.dependencies for key, task in tasks.items()})
        self.reused = {key for key, keys in users.items() if len(keys) > 1}
        self.tasks = tasks
        return tasks

    def is_held(self, key: Hashable) -> bool:
        return key in self.futures or key in supplied()

    def held(self, key: Hashable, shared: Shared) -> Any:
        """A value in a cluster's memory. A worker was handed it; the client fetches it."""
        if key in supplied():
            return supplied()[key]
        return shared.cached(("task", key), lambda: gather(lambda future: future.result(), [self.futures[key]])[0])

    def compute(self, key: Hashable, shared: Shared) -> Any:
        if self.is_held(key):
            return self.held(key, shared)
        with self.lock:
            self.culls_left -= 1
            if self.tasks is None and self.culls_left < 0:
                self.build()
        tasks = self.tasks or convert_legacy_graph(dict(self.layers.cull({key})))
        return (
            shared.cached(("task", key), lambda: self._evaluate(tasks, key, shared))
            if key in self.reused
            else self._evaluate(tasks, key, shared)
        )

    def _evaluate(self, tasks: dict[Hashable, Any], goal: Hashable, shared: Shared) -> Any:
        """Depth first, dropping each value once used, so memory follows the chunk size."""
        stack: list[tuple[Hashable, dict[Hashable, Any]]] = [(goal, {})]
        alone: dict[Hashable, Any] = {}
        while True:
            key, inputs = stack[-1]
            needed = next((other for other in tasks[key].dependencies if other not in inputs), None)
            if needed is None:
                value = tasks[key](inputs)
                stack.pop()
                if not stack:
                    return value
                stack[-1][1][key] = value
                if tasks is not self.tasks and len(tasks) < 1000:
                    alone[key] = value
            elif self.is_held(needed):
                inputs[needed] = self.held(needed, shared)
            elif needed in alone:
                inputs[needed] = alone[needed]
            elif needed in self.reused and not isinstance(tasks[needed], DataNode):
                inputs[needed] = shared.cached(("task", needed), lambda key=needed: self._evaluate(tasks, key, shared))  # type: ignore[misc]
            else:
                stack.append((needed, {}))
