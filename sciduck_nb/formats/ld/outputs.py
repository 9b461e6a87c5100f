"""Writes the two Parquet files of `hail_ld_materialize`, both or neither."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sciduck_nb.errors import OutputError
from sciduck_nb.storage import Access, Location
from sciduck_nb.storage.threads import check_stopped

LD_SCHEMA = pa.schema(
    [
        ("locus_id", pa.dictionary(pa.int32(), pa.string())),
        ("idx_i", pa.int64()),
        ("idx_j", pa.int64()),
        ("r", pa.float64()),
    ]
)
LD_ENCODING: dict[str, Any] = {
    # Without Arrow's schema in the file, every reader sees `locus_id` as plain text.
    "store_schema": False,
    "use_dictionary": ["locus_id"],
    "column_encoding": {"idx_i": "DELTA_BINARY_PACKED", "idx_j": "DELTA_BINARY_PACKED"},
    "write_batch_size": 1 << 14,
}
#: Batches are gathered into row groups of at least this many rows, or of this many batches.
ROW_GROUP_ROWS, ROW_GROUP_BATCHES = 1 << 18, 4096


def output_paths(paths: Sequence[str], access: Access, sources: Sequence[Location]) -> list[str]:
    """The absolute paths, once it is clear that writing them harms nothing."""
    targets: list[str] = []
    for location in map(access.locate, paths):
        if location.local_path is None:
            raise OutputError(f"Outputs are written to local paths only, not {location}. Write locally, then upload.")
        target = os.path.realpath(location.local_path)
        if os.path.exists(target) and not os.path.isfile(target):
            raise OutputError(f"Cannot write {target}: it is not an ordinary file. Give the name of a Parquet file.")
        if target in targets:
            raise OutputError(f"The LD output and the status output are both {target}. Give each its own file.")
        for source in sources:
            if source.local_path and Path(target).is_relative_to(os.path.realpath(source.local_path)):
                raise OutputError(f"Writing {target} would change the input {source}. Choose another path.")
        targets.append(target)
    return targets


@contextmanager
def replacing_together(targets: Sequence[str]) -> Iterator[list[str]]:
    """Temporary paths that take the targets' places if the block succeeds. If one cannot, the others are put back."""
    try:
        with ExitStack() as stack:
            folders = [
                stack.enter_context(tempfile.TemporaryDirectory(prefix=".sciduck-", dir=os.path.dirname(target)))
                for target in targets
            ]
            yield [os.path.join(folder, "new") for folder in folders]
            check_stopped()
            with ExitStack() as undo:
                for folder, target in zip(folders, targets, strict=True):
                    if os.path.isfile(target):
                        os.replace(target, old := os.path.join(folder, "old"))
                        undo.callback(os.replace, old, target)
                    os.replace(os.path.join(folder, "new"), target)
                    undo.callback(os.remove, target)
                undo.pop_all()
    except OSError as error:
        raise OutputError(
            f"Cannot write {' and '.join(targets)}: {error.strerror or error}. Nothing was changed."
        ) from error


def write_status(path: str, rows: pa.Table) -> int:
    pq.write_table(rows.sort_by([("locus_id", "ascending"), ("requested_variant_id", "ascending")]), path)
    return len(rows)


def write_pairs(path: str, batches: Iterable[pa.RecordBatch]) -> int:
    written = 0
    with pq.ParquetWriter(path, LD_SCHEMA, **LD_ENCODING) as writer:
        for group in _row_groups(batches):
            writer.write_table(group, row_group_size=len(group))
            written += len(group)
    return written


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    group: list[pa.RecordBatch] = []
    rows = 0
    for batch in batches:
        group.append(batch)
        rows += len(batch)
        if rows >= ROW_GROUP_ROWS or len(group) >= ROW_GROUP_BATCHES:
            yield pa.Table.from_batches(group).unify_dictionaries()
            group, rows = [], 0
    if group:
        yield pa.Table.from_batches(group).unify_dictionaries()
