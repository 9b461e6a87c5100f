"""The nine SQL functions. Arguments are checked when a query is bound; no part file is read until it runs."""

from __future__ import annotations

import functools
import threading
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from sciduck_nb.errors import SqlError
from sciduck_nb.formats import Call
from sciduck_nb.formats.blockmatrix.matrix import BlockMatrix, open_matrix
from sciduck_nb.formats.ld import inputs, outputs, requests, status
from sciduck_nb.formats.ld.pairs import PAIR_SCHEMA, Locus, Output, Plan
from sciduck_nb.formats.ld.requests import STATUS_SCHEMA, Request, status_rows
from sciduck_nb.formats.ld.variants import Scanner, VariantTable, loci_of
from sciduck_nb.storage import Location
from sciduck_nb.tables import ArrowRecords, Column, Records, Table, Work

PREFLIGHT_COLUMNS = ["locus_id", "requested_variant_id", "status_domain", "status_code"]
STATS_SCHEMA = pa.schema((name, pa.int32()) for name in ("blocks_opened", "cache_hits", "evictions"))
WRITTEN_SCHEMA = pa.schema((name, pa.int64()) for name in ("ld_pairs_written", "status_rows_written"))
CACHED_BLOCKS = 64


def _sql_function(function: Callable[..., Table]) -> Callable[[Call], Table]:
    """Its signature after `call` is the SQL function's."""
    return functools.wraps(function)(lambda call: call.apply(function, call))


@_sql_function
def status_codes(call: Call) -> Table:
    return ArrowRecords(call.name, status.status_codes())


@_sql_function
def preflight(call: Call, text: Any) -> Table:
    parts = [] if text is None else _text(call, "text", text).split("|")
    checked = [requests.preflight(parts[0], parts[1], parts[2].split(","))] if len(parts) == 3 else []
    return ArrowRecords(call.name, status_rows(checked).select(PREFLIGHT_COLUMNS))


@_sql_function
def preflight_requests(call: Call, requests_path: Any) -> Table:
    return ArrowRecords(call.name, status_rows(inputs.read_requests(call, requests_path)).select(PREFLIGHT_COLUMNS))


@_sql_function
def ht_partitions_for_locus(call: Call, ht_path: Any, locus: Any) -> Table:
    interval = requests.parse_locus(_text(call, "locus", locus))
    partitions = VariantTable(_locate(call, "ht_path", ht_path)).within([interval]).partitions
    return ArrowRecords(call.name, pa.table({"partition_idx": pa.array(partitions, pa.int32())}))


@_sql_function
def resolve_ht(call: Call, ht_path: Any, requests_path: Any) -> Table:
    return Resolved(VariantTable(_locate(call, "ht_path", ht_path)), inputs.read_requests(call, requests_path))


@_sql_function
def bm_pairs(call: Call, bm_path: Any, resolved: Any) -> Table:
    loci = inputs.read_resolved(call, resolved, ("idx", "allele_order"))
    return Pairs(open_matrix(_locate(call, "bm_path", bm_path)), loci, CACHED_BLOCKS, PAIR_SCHEMA.remove(0))


@_sql_function
def bm_pairs_batch(call: Call, bm_path: Any, resolved: Any, max_cached_blocks: Any = CACHED_BLOCKS) -> Table:
    return Pairs(*_batch_arguments(call, bm_path, resolved, max_cached_blocks), PAIR_SCHEMA)


@_sql_function
def bm_pairs_batch_stats(call: Call, bm_path: Any, resolved: Any, max_cached_blocks: Any = CACHED_BLOCKS) -> Table:
    return CacheStats(*_batch_arguments(call, bm_path, resolved, max_cached_blocks))


@_sql_function
def materialize(
    call: Call,
    ht_path: Any,
    bm_path: Any,
    requests_path: Any,
    ld_output_path: Any,
    status_output_path: Any,
    max_cached_blocks: Any = CACHED_BLOCKS,
) -> Table:
    wanted = inputs.read_requests(call, requests_path)
    variants, matrix = VariantTable(_locate(call, "ht_path", ht_path)), open_matrix(_locate(call, "bm_path", bm_path))
    paths = [_text(call, "ld_output_path", ld_output_path), _text(call, "status_output_path", status_output_path)]
    sources = [variants.location, matrix.location, *inputs.request_files(call, requests_path)]
    targets = outputs.output_paths(paths, call.access, sources)
    return Materialized(Resolved(variants, wanted), matrix, _capacity(call, max_cached_blocks), targets)


def _batch_arguments(call: Call, bm_path: Any, resolved: Any, capacity: Any) -> tuple[BlockMatrix, list[Locus], int]:
    loci = inputs.read_resolved(call, resolved, ("locus_id", "idx", "allele_order"))
    return open_matrix(_locate(call, "bm_path", bm_path)), loci, _capacity(call, capacity)


def _text(call: Call, name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise SqlError(
            f"The {name} of {call.name} must be text, not {'NULL' if value is None else type(value).__name__}."
        )
    return value


def _locate(call: Call, name: str, path: Any) -> Location:
    return call.access.locate(_text(call, name, path))


def _capacity(call: Call, value: Any) -> int:
    if type(value) is not int:
        raise SqlError(f"The max_cached_blocks of {call.name} must be a whole number, not {value!r:.60}.")
    return value


def _columns(schema: pa.Schema) -> list[Column]:
    return [Column(name=field.name, type=field.type) for field in schema]


class Pairs(Records):
    def __init__(self, matrix: BlockMatrix, loci: list[Locus], capacity: int, schema: pa.Schema) -> None:
        super().__init__(str(matrix.location), _columns(schema), sum(locus.pair_count for locus in loci), matrix.stamp)
        self.matrix, self.loci, self.capacity = matrix, loci, capacity

    def work(self, columns: Sequence[str]) -> Work:
        return Plan(self.matrix, self.loci, self.capacity, Output(tuple(columns))).work()


class Computed(Records):
    """A table whose rows are known only when its scans have ended. `work` gives the first scan, for `explain`."""

    @abstractmethod
    def compute(self, scan: Scanner) -> pa.Table: ...

    def batches(self, columns: Sequence[str], scan: Scanner) -> Iterator[pa.RecordBatch]:
        return iter(self.compute(scan).select(columns).to_batches())


class Resolved(Computed):
    def __init__(self, variants: VariantTable, wanted: list[Request]) -> None:
        rows = sum(len(request.outcomes) for request in wanted)
        super().__init__(str(variants.location), _columns(STATUS_SCHEMA), rows, variants.table.stamp)
        self.variants, self.wanted = variants, wanted
        self.note = variants.naming_problem(wanted) if rows else None
        if self.note:
            warnings.warn(self.note, stacklevel=1)

    def work(self, columns: Sequence[str]) -> Work:
        return self.variants.lookup(self.wanted)

    def compute(self, scan: Scanner) -> pa.Table:
        return status_rows(self.variants.resolve(self.wanted, scan))


class CacheStats(Computed):
    def __init__(self, matrix: BlockMatrix, loci: list[Locus], capacity: int) -> None:
        super().__init__(str(matrix.location), _columns(STATS_SCHEMA), 1, matrix.stamp)
        self.plan = functools.partial(Plan, matrix, loci, capacity, Output(()))

    def work(self, columns: Sequence[str]) -> Work:
        return self.plan().work()

    def compute(self, scan: Scanner) -> pa.Table:
        plan = self.plan()
        for _ in scan(plan.work()):
            pass
        counts = plan.cache.opened, plan.cache.hits, plan.cache.evictions
        return pa.table([[min(count, 2**31 - 1)] for count in counts], schema=STATS_SCHEMA)


class Materialized(Computed):
    runs_once = True

    def __init__(self, resolved: Resolved, matrix: BlockMatrix, capacity: int, targets: list[str]) -> None:
        super().__init__(str(matrix.location), _columns(WRITTEN_SCHEMA), 1)
        self.resolved, self.matrix, self.capacity, self.targets = resolved, matrix, capacity, targets
        self.note = resolved.note
        self._lock = threading.Lock()
        self._written: pa.Table | None = None

    def work(self, columns: Sequence[str]) -> Work:
        return self.resolved.work(columns)

    def compute(self, scan: Scanner) -> pa.Table:
        """A statement may scan this table more than once."""
        with self._lock:
            if self._written is None:
                self._written = self._write(scan)
            return self._written

    def _write(self, scan: Scanner) -> pa.Table:
        with outputs.replacing_together(self.targets) as (ld_path, status_path):
            resolved = self.resolved.variants.resolve(self.resolved.wanted, scan)
            statuses = outputs.write_status(status_path, status_rows(resolved))
            output = Output(tuple(outputs.LD_SCHEMA.names), values_only=True)
            pairs = outputs.write_pairs(
                ld_path, scan(Plan(self.matrix, loci_of(resolved), self.capacity, output).work())
            )
        return pa.table([[pairs], [statuses]], schema=WRITTEN_SCHEMA)
