"""Finds requested variants in the variant table, in one pass for all loci."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sciduck_nb.errors import SourceError, listed
from sciduck_nb.formats import opening
from sciduck_nb.formats.hail.store import open_table
from sciduck_nb.formats.hail.table import HailTable
from sciduck_nb.formats.ld.pairs import Locus
from sciduck_nb.formats.ld.requests import Interval, Outcome, Request, Variant
from sciduck_nb.formats.ld.status import VariantStatus
from sciduck_nb.storage import Location
from sciduck_nb.tables import Work

#: Runs a scan's tasks.
Scanner = Callable[[Work], Iterator[pa.RecordBatch]]
#: The `idx` of each row that has a variant's position and alleles, in the row's own allele order.
Rows = dict[Variant, list[int]]

FIELDS = {"locus": "Locus", "alleles": "Array[String]", "idx": "Int64"}
LAST_POSITION = 2**31 - 1
#: Positions this close together are read as one interval, since seeking between them would save nothing.
NEIGHBOURS = 2000


class VariantTable:
    def __init__(self, location: Location) -> None:
        with opening(f"the variant table {location}"):
            self.table = open_table(location)
        self.location = location
        types = {column.name: column.type for column in self.table.columns}
        for name, expected in FIELDS.items():
            if name not in types or not _fits(name, types[name]):
                found = f"its {name} is {types[name]}" if name in types else f"it has only {listed(types)}"
                raise SourceError(
                    f"The variant table {location} needs the field {name} ({expected}), but {found}. "
                    "Give the table that lists the matrix's variants; Hail's add_index() makes idx."
                )

    def within(self, intervals: Sequence[Interval]) -> HailTable:
        possible = [interval for interval in intervals if interval.start <= LAST_POSITION]
        ends = [min(interval.end, LAST_POSITION) for interval in possible]
        return self.table.within_loci([i.contig for i in possible], [i.start for i in possible], ends)

    def lookup(self, requests: Sequence[Request]) -> Work:
        intervals = [run for item in _positions(requests).items() for run in _runs(*item)]
        return self.within(intervals).work(list(FIELDS)) if intervals else Work([])

    def resolve(self, requests: Sequence[Request], scan: Scanner) -> list[Request]:
        positions = _positions(requests)
        rows = _biallelic(scan(self.lookup(requests)), lambda contig, found: np.isin(found, positions.get(contig, [])))
        return [replace(request, outcomes=[_match(o, rows) for o in request.outcomes]) for request in requests]

    def everything_in(self, interval: Interval, scan: Scanner) -> list[Outcome]:
        """Every biallelic row of an interval, in the table's order."""
        batches = scan(self.within([interval]).work(list(FIELDS)))
        start, end = (min(bound, LAST_POSITION + 1) for bound in interval[1:])
        rows = _biallelic(
            batches, lambda contig, found: (found >= start) & (found <= end) & (contig == interval.contig)
        )
        return [_outcome(str(variant), variant, indices, []) for variant, indices in rows.items()]

    def naming_problem(self, requests: Sequence[Request]) -> str | None:
        """Says so if nothing can resolve because one side writes `chr1` where the other writes `1`."""
        known = set(self.table.contigs("locus") or ())
        ours = {
            (o.variant.contig, request.interval.contig) for request in requests for o in request.outcomes if o.variant
        }
        ours = ours or {(request.interval.contig,) * 2 for request in requests}  # type: ignore[misc]
        if any(contig == of_locus and contig in known for contig, of_locus in ours):
            return None
        for contig in sorted({contig for pair in ours for contig in pair} - known):
            bare = contig[3:] if contig.lower().startswith("chr") else contig
            if spelled := [name for name in (bare, f"chr{bare}", *_MITOCHONDRIAL.get(bare, ())) if name in known]:
                return (
                    f"No variant can resolve: the requests say {contig!r}, but the table {self.location} says "
                    f"{spelled[0]!r}. The chr prefix is never added or removed for you. Check that both use the "
                    "same genome build, then write the table's contig names in locus and in the variant IDs."
                )
        return None


_MITOCHONDRIAL = {"M": ["MT"], "MT": ["chrM"]}


def _fits(name: str, type: pa.DataType) -> bool:
    if name == "locus":
        return pa.types.is_struct(type) and [field.name for field in type] == ["contig", "position"]
    if name == "alleles":
        is_list = pa.types.is_list(type) or pa.types.is_large_list(type)
        return is_list and type.value_type in (pa.string(), pa.large_string())
    return type == pa.int64()


def _positions(requests: Sequence[Request]) -> dict[str, np.ndarray]:
    """The increasing positions to look up on each contig."""
    wanted: dict[str, list[int]] = defaultdict(list)
    for request in requests:
        variants = (outcome.variant for outcome in request.outcomes if outcome.passed)
        wanted[request.interval.contig] += (v.position for v in variants if v and v.position <= LAST_POSITION)
    return {contig: np.unique(positions) for contig, positions in wanted.items() if positions}


def _runs(contig: str, positions: np.ndarray) -> Iterator[Interval]:
    breaks = np.flatnonzero(np.diff(positions) > NEIGHBOURS)
    starts, ends = positions[np.append(0, breaks + 1)].tolist(), positions[np.append(breaks, -1)].tolist()
    return (Interval(contig, start, end) for start, end in zip(starts, ends, strict=True))


def _biallelic(batches: Iterable[pa.RecordBatch], wanted: Callable[[str, np.ndarray], np.ndarray]) -> Rows:
    rows: Rows = defaultdict(list)
    for batch in batches:
        batch = batch.drop_null()
        contigs, positions = batch["locus"].flatten()
        contigs, positions = contigs.dictionary_encode(), positions.to_numpy().astype(np.int64)
        codes, keep = contigs.indices.to_numpy(), np.zeros(len(batch), bool)
        for code, contig in enumerate(contigs.dictionary.to_pylist()):
            keep[codes == code] = wanted(contig, positions[codes == code])
        batch = batch.filter(keep & (pc.list_value_length(batch["alleles"]).to_numpy() == 2))
        columns = [*batch["locus"].flatten(), *(pc.list_element(batch["alleles"], n) for n in (0, 1)), batch["idx"]]
        for contig, position, ref, alt, idx in zip(*(c.to_numpy(False).tolist() for c in columns), strict=True):
            if ref is not None and alt is not None:
                rows[Variant(contig, position, ref, alt)].append(idx)
    return rows


def _match(outcome: Outcome, rows: Rows) -> Outcome:
    if not outcome.passed or outcome.variant is None:
        return outcome
    contig, position, ref, alt = variant = outcome.variant
    flipped = rows.get(Variant(contig, position, alt, ref), []) if ref != alt else []
    return _outcome(outcome.id, variant, rows.get(variant, []), flipped)


def _outcome(id: str, variant: Variant, exact: list[int], flipped: list[int]) -> Outcome:
    if len(exact) + len(flipped) != 1:
        return Outcome(
            id, VariantStatus.AMBIGUOUS_IN_HT if exact or flipped else VariantStatus.NOT_FOUND_IN_HT, variant
        )
    code = VariantStatus.RESOLVED_EXACT if exact else VariantStatus.RESOLVED_FLIPPED
    return Outcome(id, code, variant, (exact or flipped)[0])


def loci_of(resolved: Sequence[Request]) -> list[Locus]:
    return [
        Locus.of(request.locus_id, [(o.idx, o.allele_order or 1) for o in request.outcomes if o.idx is not None])
        for request in sorted(resolved, key=lambda request: request.locus_id)
    ]
