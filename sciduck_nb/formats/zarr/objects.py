"""A zarr-python Store as a Location, which reaches Icechunk, reference stores and whatever else implements one."""

from __future__ import annotations

import asyncio
import io
import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from zarr.abc.store import RangeByteRequest, Store
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore, ZipStore

from sciduck_nb.storage import Access, LocalLocation, Location


def plain_location(store: Store) -> Location | None:
    """The folder or URL of a store that is nothing more than that: no subclass, header, proxy or cache."""
    if type(store) is LocalStore:
        return LocalLocation(os.path.abspath(store.root))
    is_web = type(store) is FsspecStore and type(store.fs).__name__ == "HTTPFileSystem"
    if is_web and store.fs.storage_options.keys() <= {"asynchronous"}:  # type: ignore[attr-defined]
        return Access().locate(store.path)  # type: ignore[attr-defined]
    return None


def location_of(store: Store) -> Location:
    if location := plain_location(store):
        return location
    sync(store._ensure_open())
    return StoreLocation(store, "")


@dataclass(frozen=True, eq=False)
class StoreLocation(Location):
    store: Store
    key: str

    def __str__(self) -> str:
        # A store's own repr may hold a URL with credentials.
        return f"<{type(self.store).__name__}>/{self.key}".rstrip("/")

    @property
    def remote(self) -> bool:
        return not isinstance(self.store, MemoryStore | ZipStore | LocalStore)

    def child(self, relative: str) -> StoreLocation:
        return StoreLocation(self.store, f"{self.key}/{relative}".strip("/"))

    @property
    def parent(self) -> StoreLocation:
        return StoreLocation(self.store, self.key.rpartition("/")[0])

    def read(self) -> bytes | memoryview:
        return sync(self._get(None))

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes | memoryview]:
        async def fetch() -> list[Any]:
            return await asyncio.gather(*(self._get(RangeByteRequest(*span)) for span in ranges))

        return sync(fetch())

    def size(self) -> int:
        return sync(self.store.getsize(self.key))

    def exists(self) -> bool:
        return sync(self.store.exists(self.key)) or bool(self.children())

    def children(self) -> list[str]:
        async def names() -> list[str]:
            return sorted({name.strip("/") async for name in self.store.list_dir(self.key)} - {""})

        return sync(names())

    def open(self) -> BinaryIO:
        return io.BytesIO(self.read())

    def stamp(self) -> Hashable:
        return None

    async def _get(self, span: RangeByteRequest | None) -> memoryview:
        found = await self.store.get(self.key, default_buffer_prototype(), span)
        if found is None:
            raise FileNotFoundError(str(self))
        return memoryview(found.as_numpy_array())
