"""Reads the layout of an AnnData in HDF5 or Zarr, as every release of anndata has written it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from sciduck_nb.errors import SourceError, listed
from sciduck_nb.formats.anndata.arrays import Nullable, RecordMember
from sciduck_nb.formats.anndata.compressed import CompressedMatrix
from sciduck_nb.formats.anndata.elements import Broken, Element, Folder, Frame, Values, categorical
from sciduck_nb.tables import ChunkedArray, PositionArray


class Node(Protocol):
    """A group or an array of the store."""

    label: str
    is_array: bool

    @property
    def attrs(self) -> Mapping[str, Any]: ...
    @property
    def children(self) -> Iterable[str]: ...
    @property
    def array(self) -> ChunkedArray: ...
    def get(self, relative: str) -> Node | None: ...


def text_attribute(node: Node, name: str) -> str:
    return next(iter(_texts(node.attrs.get(name, ""))), "")


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else np.ravel(value).tolist()
    return [item.decode("utf-8", "replace") if isinstance(item, bytes) else str(item) for item in items]


def kind_of(node: Node) -> str | None:
    """'anndata' or 'MuData' if the group is one. Before release 0.8, only its frames say so."""
    declared = text_attribute(node, "encoding-type")
    if node.is_array or declared:
        return declared if declared in ("anndata", "MuData") and not node.is_array else None
    for name in ("obs", "var"):
        frame = node.get(name)
        if frame is None or not (_holds_records(frame) if frame.is_array else "column-order" in frame.attrs):
            return None
    return "anndata" if node.get("mod") is None else "MuData"


def _holds_records(node: Node) -> bool:
    try:
        return bool(node.array.dtype.names) and len(node.array.shape) == 1
    except SourceError:
        return False


def element(node: Node | None) -> Element | None:
    if node is None:
        return None
    encoding, version = text_attribute(node, "encoding-type"), text_attribute(node, "encoding-version")
    if "h5sparse_format" in node.attrs:
        encoding = text_attribute(node, "h5sparse_format") + "_matrix"
    read, versions = _READERS.get(encoding, (None, ()))
    if read is None or (version and encoding and version not in versions):
        known = f"Its known versions are {listed(versions)}" if read else "No release of anndata known here writes it"
        return Broken(
            f"{node.label} has the unknown encoding {encoding!r}, version {version!r}. {known}. "
            "Read it with the library that wrote it, and query that object."
        )
    try:
        return read(node)
    except SourceError as error:
        return Broken(str(error))


def _part(node: Node, name: str) -> Node:
    if (found := node.get(name)) is None:
        raise SourceError(f"{node.label} lacks its member {name!r}. It is damaged: write it again from its source.")
    return found


def _array(node: Node) -> ChunkedArray:
    if not node.is_array:
        raise SourceError(f"{node.label} is a group, where an array belongs. Write it again from its source.")
    return node.array


def _values(node: Node) -> Values:
    found = element(node)
    if isinstance(found, Values):
        return found
    raise SourceError(found.reason if isinstance(found, Broken) else f"{node.label} is not an array or a column.")


def _plain(node: Node) -> Element:
    if not node.is_array:
        if all(map(node.get, ("indptr", "indices", "data"))):
            raise SourceError(
                f"{node.label} holds a sparse matrix, but no encoding-type says whether it is CSR or CSC. "
                "Write it again from its source."
            )
        return _frame(node) if "column-order" in node.attrs else _mapping(node)
    if _holds_records(node):
        names = node.array.dtype.names or ()
        columns = {name: partial(Values.of, RecordMember(node.array, name)) for name in names}
        return Frame(node.array.shape[0], None, columns)
    return Values.of(node.array)


def _sparse(major: int, node: Node) -> Values:
    shape = np.ravel(node.attrs.get("shape", node.attrs.get("h5sparse_shape", ())))
    if len(shape) != 2 or shape.dtype.kind not in "iuf" or not (np.isfinite(shape) & (shape >= 0)).all():
        raise SourceError(f"{node.label} has the shape {shape.tolist()}, where two lengths belong.")
    parts = (_array(_part(node, name)) for name in ("data", "indices", "indptr"))
    return Values.of(CompressedMatrix(node.label, (int(shape[0]), int(shape[1])), major, *parts))


def _coded(codes: Node, categories: Node) -> Values:
    if _array(codes).dtype.kind not in "iu":
        raise SourceError(f"{codes.label} holds {codes.array.dtype}, where the integer codes of categories belong.")
    if text_attribute(categories, "encoding-type") == "categorical":
        raise SourceError(f"{categories.label} is itself a categorical. Write it again from its source.")
    return categorical(codes.array, _values(categories))


def _categorical(node: Node) -> Values:
    return _coded(_part(node, "codes"), _part(node, "categories"))


def _nullable(node: Node) -> Values:
    values, mask = _array(_part(node, "values")), _array(_part(node, "mask"))
    if values.shape != mask.shape:
        raise SourceError(f"{node.label} has values of shape {values.shape}, but a mask of shape {mask.shape}.")
    return Values.of(Nullable(values, mask))


def _numbered(node: Node, attribute: str, array: str, prefix: str) -> list[tuple[str, str]]:
    """The names and keys of members that are stored by number, so that a name may hold any character."""
    names = node.attrs.get(attribute)
    names = _values(_part(node, array)).read_names().to_pylist() if names is None else _texts(names)
    return [(name, f"{prefix}_{number}") for number, name in enumerate(names)]


def _mapping(node: Node) -> Folder:
    if (text_attribute(node, "encoding-type"), text_attribute(node, "encoding-version")) == ("dict", "0.2.0"):
        keys = dict(_numbered(node, "dict:keys", "keys", "item"))
        return Folder(lambda: keys, cache(lambda name: _member(node, keys[name]) if name in keys else None))
    return Folder(lambda: node.children, cache(partial(_member, node)))


def _member(node: Node, key: str) -> Element | None:
    try:
        return element(node.get(key))
    except SourceError as error:
        return Broken(str(error))


def _frame(node: Node) -> Frame:
    index: tuple[str, str] | None
    if text_attribute(node, "encoding-version") == "0.3.0":
        keys, place = _numbered(node, "df:columns", "columns", "column"), node.attrs.get("df:index")
        index = None if place is None else keys.pop(int(place))
    else:
        keys = [(name, name) for name in _texts(node.attrs.get("column-order", []))]
        index = (text_attribute(node, "_index") or "_index",) * 2

    def column(key: str) -> Values:
        stored = _part(node, key)
        return _coded(stored, _part(node, f"__categories/{key}")) if "categories" in stored.attrs else _values(stored)

    def chunk_length() -> int:
        found = [node.get(key) for _, key in keys]
        arrays = [one if one.is_array else one.get("codes") or one.get("values") for one in found if one]
        edges = [one.array.edges for one in arrays if one and not getattr(one, "problem", None)]
        return max((int(np.diff(along[0]).max(initial=0)) for along in edges if along), default=length)

    columns = {name: cache(partial(column, key)) for name, key in keys}
    if index is None:
        length = int(node.attrs["df:shape"][0])
        return Frame(length, partial(Values.of, PositionArray(length)), columns, "_index", chunk_length)
    stored = _part(node, index[1])
    shape = _array(stored if stored.is_array else stored.get("codes") or _part(stored, "values")).shape
    if len(shape) != 1:
        raise SourceError(f"The index {stored.label} has shape {shape}, where one axis belongs.")
    length = shape[0]
    return Frame(length, cache(partial(column, index[1])), columns, index[0] or "_index", chunk_length)


def _no_table(node: Node) -> None:
    return None


_READERS: dict[str, tuple[Callable[[Node], Element | None], tuple[str, ...]]] = {
    "": (_plain, ()),
    **dict.fromkeys(("array", "string-array", "rec-array", "numeric-scalar", "string"), (_plain, ("0.2.0",))),
    **dict.fromkeys(("nullable-integer", "nullable-boolean", "nullable-string-array"), (_nullable, ("0.1.0",))),
    **dict.fromkeys(("null", "awkward-array", "accessor", "bytes"), (_no_table, ("0.1.0", "0.2.0"))),
    **dict.fromkeys(("raw", "anndata", "MuData"), (_mapping, ("0.1.0",))),
    "csr_matrix": (partial(_sparse, 0), ("0.1.0",)),
    "csc_matrix": (partial(_sparse, 1), ("0.1.0",)),
    "categorical": (_categorical, ("0.2.0",)),
    "dataframe": (_frame, ("0.1.0", "0.2.0", "0.3.0")),
    "dict": (_mapping, ("0.1.0", "0.2.0")),
}


def contents(node: Node) -> Folder:
    """An AnnData's elements under today's names."""
    root = element(node)
    if not isinstance(root, Folder):
        raise SourceError(root.reason if isinstance(root, Broken) else f"{node.label} is not an AnnData.")
    return root if text_attribute(node, "encoding-type") else _modernised(root)


def _modernised(root: Folder) -> Folder:
    """Before 0.7, frames and obsm were arrays of records, raw had dotted names, and the rest lived in uns."""

    def get(prefix: str, name: str) -> Element | None:
        found = root.get(prefix + name)
        if isinstance(found, Frame) and found.index is None:
            columns = found.columns
            if name in ("obs", "var"):
                index, *others = columns
                return Frame(found.length, columns[index], {key: partial(coded, key, columns[key]) for key in others})
            return Folder(lambda: columns, lambda key: columns[key]() if key in columns else None)
        if found is None and name == "raw":
            return Folder(lambda: ("X", "var", "varm"), partial(get, "raw."))
        if found is None and name == "obsp":
            graphs = {key: root.find(f"uns/neighbors/{key}") for key in ("connectivities", "distances")}
            return Folder(lambda: graphs, graphs.get)
        return found

    def coded(name: str, column: Callable[[], Values]) -> Values:
        values, categories = column(), root.find(f"uns/{name}_categories")
        if isinstance(categories, Values) and pa.types.is_integer(values.type):
            return categorical(values.array, categories)
        return values

    return replace(root, get=cache(partial(get, "")))
