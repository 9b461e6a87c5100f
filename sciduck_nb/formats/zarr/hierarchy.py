"""The groups and arrays of a store. Each metadata document is read once, when first needed."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any

from sciduck_nb.errors import LimitError, SourceError
from sciduck_nb.formats.zarr.chunks import ZarrArray, open_array, read_at_most
from sciduck_nb.formats.zarr.metadata import ArrayMetadata, parse_array
from sciduck_nb.formats.zarr.zipped import open_zip
from sciduck_nb.storage import LocalLocation, Location
from sciduck_nb.storage.threads import gather

MOST_LEVELS = 64
MOST_DOCUMENT_BYTES = 256 << 20
#: A folder with no metadata is a group if it leads to a node within this many levels.
MOST_IMPLICIT_LEVELS = 3
_DOCUMENTS = {"zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata"}


class NotConsolidated(SourceError):
    """A remote group cannot be listed."""


class Node:
    """A group or an array."""

    def __init__(self, store: Store, path: str, document: dict[str, Any], attrs: Any, is_array: bool) -> None:
        self.store, self.document, self.is_array = store, document, is_array
        #: From the root, with no outer slash. The root's is empty.
        self.path = path
        self.name = path.rpartition("/")[2]
        self.attrs: dict[str, Any] = attrs if isinstance(attrs, dict) else {}
        self.label = f"{path} in {store.label}" if path else store.label

    @property
    def parent(self) -> Node | None:
        if not self.path:
            return None
        path = self.path.rpartition("/")[0]
        return self.store.node(path) or self.store.implicit_group(path)

    @cached_property
    def children(self) -> dict[str, Node]:
        """By name, sorted."""
        return {} if self.is_array else self.store.children(self.path)

    def get(self, relative: str) -> Node | None:
        """A node below this one. It needs no listing."""
        return self.store.node(f"{self.path}/{relative}".strip("/"))

    def child(self, name: str, implicit: bool = False) -> Node | None:
        """A node directly inside this one. With `implicit`, a folder that only leads to nodes counts as a group."""
        if self.is_array or "children" in vars(self):
            return self.children.get(name)
        found = self.get(name)
        if found is None and implicit:
            try:
                return self.children.get(name)
            except NotConsolidated:
                return None
        return found

    def walk(self) -> Iterator[Node]:
        """This node and all below it."""
        yield self
        for child in self.children.values():
            yield from child.walk()

    @cached_property
    def _parsed(self) -> ArrayMetadata | str:
        return self.document.get(_DAMAGE) or self.store.parse(self.document)

    @property
    def problem(self) -> str | None:
        """Why this array cannot be opened, if it cannot."""
        return self._parsed if self.is_array and isinstance(self._parsed, str) else None

    @property
    def metadata(self) -> ArrayMetadata:
        if isinstance(self._parsed, str):
            raise SourceError(f"Cannot read the array {self.label}: {self._parsed}.")
        return self._parsed

    @cached_property
    def array(self) -> ZarrArray:
        array = open_array(self.store.location.child(self.path), self.metadata, self.label)
        if self.metadata.version == 2 and len(array.shape) > 1 and not self.document.get("dimension_separator"):
            # A second look for each unwritten chunk is worth a request only in an image.
            array.may_be_nested = not array.remote or (self.parent is not None and "multiscales" in self.parent.attrs)
        return array


#: Stands in a document that could not be parsed, with the reason. No JSON key can equal it.
_DAMAGE: Any = ("damage",)


class Store:
    def __init__(self, location: Location, label: str | None = None) -> None:
        self.label = label or str(location)
        self.location = open_zip(location) if _is_zip(location) else location
        self.remote = self.location.remote
        #: Metadata documents by key, when the store's consolidated copy is in use.
        self._consolidated: dict[str, Any] | None = None
        self._nodes: dict[str, Node | None] = {}
        self._layouts: dict[str, ArrayMetadata | str] = {}
        self._versions = [3, 2]
        #: The first metadata document found, which stands for the version of a remote store.
        self._witness: Location | None = None
        self._refusal: PermissionError | None = None
        self.root = self._open_root()

    @property
    def is_consolidated(self) -> bool:
        return self._consolidated is not None

    def node(self, path: str) -> Node | None:
        """The group or array with metadata at a path from the root."""
        if path not in self._nodes:
            if {"", ".", ".."} & set(path.split("/")) or "\0" in path:
                return None
            self._nodes[path] = self._load(path)
        return self._nodes[path]

    def parse(self, document: dict[str, Any]) -> ArrayMetadata | str:
        """An array's metadata, or what is wrong with it. Most arrays of a store differ only in their attributes."""
        layout = repr({**document, "attributes": None})
        if layout not in self._layouts:
            try:
                self._layouts[layout] = parse_array(document)
            except ValueError as error:
                self._layouts[layout] = str(error)
        return self._layouts[layout]

    def implicit_group(self, path: str) -> Node:
        return Node(self, path, {}, {}, False)

    def children(self, path: str, levels: int = MOST_IMPLICIT_LEVELS) -> dict[str, Node]:
        if path.count("/") >= MOST_LEVELS:
            raise LimitError(f"{self.label} nests groups past the limit of {MOST_LEVELS} levels.")
        paths = [f"{path}/{name}".lstrip("/") for name in self._names(path) if name not in _DOCUMENTS]
        if self.remote and self._consolidated is None:
            gather(self.node, paths)
        found = {}
        for inner in paths:
            node = self.node(inner)
            if (node is None or not node.is_array) and self._loops(inner):
                continue
            if node is None and levels and not inner.rpartition("/")[2].startswith((".", "__")):
                node = self.implicit_group(inner)
                node.children = self.children(inner, levels - 1)
                node = self._nodes[inner] = node if node.children else None
            if node is not None:
                found[node.name] = node
        return found

    def stamp(self, nodes: list[Node]) -> Hashable:
        """Changes when these nodes are written again. Of a remote store, only the root's metadata is checked."""
        if self.remote:
            return self._witness and self._witness.stamp()
        if not isinstance(self.location, LocalLocation):
            return self.location.stamp()
        # Zarr writers rename each chunk and document into place, which touches the folder that holds it.
        names = {2: ("", "/.zarray", "/.zattrs"), 3: ("", "/zarr.json", "/c")}
        return tuple(
            self.location.child(f"{node.path}{name}".lstrip("/")).stamp()
            for node in nodes
            for name in names[3 if node.document.get("zarr_format") == 3 else 2]
        )

    def _open_root(self) -> Node:
        document = self._document("zarr.json")
        if document is not None:
            self._versions = [3]
            copies = (document.get("consolidated_metadata") or {}).get("metadata")
            if self.remote and isinstance(copies, dict):
                self._consolidated = {f"{path}/zarr.json": copy for path, copy in copies.items()}
            root: Node | None = self._v3_node("", document)
        else:
            copies = (self._document(".zmetadata") or {}).get("metadata") if self.remote else None
            self._consolidated = copies if isinstance(copies, dict) else None
            root = self._v2_node("")
            self._versions = [2] if root else [3, 2]
        if root is None:
            if self._refusal:
                raise self._refusal
            root = self.implicit_group("")
            if not self.remote and not root.children:
                what = "holds no zarr.json, .zgroup or .zarray" if self.location.exists() else "does not exist"
                raise SourceError(f"There is no Zarr store at {self.label}: it {what}.")
        if _DAMAGE in root.document:
            raise SourceError(f"Cannot open {self.label}: {root.document[_DAMAGE]}.")
        self._nodes[""] = root
        return root

    def _load(self, path: str) -> Node | None:
        if 3 in self._versions and (document := self._document(f"{path}/zarr.json")) is not None:
            return self._v3_node(path, document)
        return self._v2_node(path) if 2 in self._versions else None

    def _v3_node(self, path: str, document: dict[str, Any]) -> Node:
        return Node(self, path, document, document.get("attributes"), document.get("node_type") != "group")

    def _v2_node(self, path: str) -> Node | None:
        for name in (".zarray", ".zgroup") if path else (".zgroup", ".zarray"):
            if (document := self._document(f"{path}/{name}".lstrip("/"))) is not None:
                attrs = self._document(f"{path}/.zattrs".lstrip("/")) or {}
                # Without its attributes, a packed array would give wrong values.
                if _DAMAGE in attrs:
                    document, attrs = {**document, **attrs}, {}
                elif attrs.get("_ARRAY_DIMENSIONS") == ["_scalar_"] and document.get("shape") == [1]:
                    # This is how netCDF-C stores a 0-d variable.
                    document = {**document, "shape": [], "chunks": []}
                return Node(self, path, document, attrs, name == ".zarray")
        return None

    def _document(self, key: str) -> dict[str, Any] | None:
        name = key.rpartition("/")[2]
        if self._consolidated is not None:
            if key not in self._consolidated:
                return None
            document = self._consolidated[key]
        else:
            location = self.location.child(key)
            try:
                data = read_at_most(location, MOST_DOCUMENT_BYTES)
            except (FileNotFoundError, NotADirectoryError):
                return None
            except ValueError as error:
                return {_DAMAGE: f"its {name} cannot be read: {error}"}
            except PermissionError as error:
                if not self.remote:
                    return {_DAMAGE: f"its {name} cannot be read: {error.strerror}"}
                # A bucket that forbids listing refuses the keys that it lacks, so go on to the other spellings.
                if self._witness:
                    raise
                self._refusal = error
                return None
            self._witness = self._witness or location
            try:
                document = json.loads(str(data, "utf-8-sig", "replace"))
            except (ValueError, RecursionError) as error:
                return {_DAMAGE: f"its {name} is not valid JSON ({error})"}
        return document if isinstance(document, dict) else {_DAMAGE: f"its {name} is not a JSON object"}

    @cached_property
    def _consolidated_names(self) -> dict[str, set[str]]:
        names = defaultdict(set)
        for key in self._consolidated or ():
            while key:
                key, _, name = key.rpartition("/")
                names[key].add(name)
        return names

    def _names(self, path: str) -> list[str]:
        if self._consolidated is not None:
            return sorted(self._consolidated_names.get(path, ()))
        try:
            return self.location.child(path).children()
        except (OSError, NotImplementedError) as error:
            declared = path in self._nodes and self._nodes[path] is not None
            if isinstance(error, FileNotFoundError | NotADirectoryError) and not (self.remote and declared):
                return []
            if not self.remote:
                raise
            if not self._nodes[""].document and not path:  # type: ignore[union-attr]
                raise SourceError(
                    f"There is no Zarr store at {self.label}: it has no zarr.json, .zmetadata or .zgroup, "
                    f"and cannot be listed ({error})."
                ) from error
            raise NotConsolidated(
                f"{self.label} has no consolidated metadata, and cannot be listed ({error}). "
                "Run zarr.consolidate_metadata(store) on it, or read one array with array_path := 'name'."
            ) from error

    def _loops(self, path: str) -> bool:
        """True for a symbolic link to a folder that it is inside."""
        folder = self.location.child(path).local_path
        if folder is None or not os.path.islink(folder):
            return False
        target, parts = os.path.realpath(folder), path.split("/")
        above = (os.path.realpath(os.path.join(str(self.location), *parts[:depth])) for depth in range(len(parts)))
        return any(os.path.commonpath([target, ancestor]) == target for ancestor in above)


def _is_zip(location: Location) -> bool:
    if location.local_path is not None:
        return os.path.isfile(location.local_path)
    return str(location).partition("?")[0].lower().endswith((".zip", ".ozx"))
