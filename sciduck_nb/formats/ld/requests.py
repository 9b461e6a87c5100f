"""A request for one locus, and the checks its variant IDs must pass before the table is read."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from sciduck_nb.errors import SourceError
from sciduck_nb.formats.ld.status import VariantStatus

# Contigs may hold ":", "-" and "_", so both forms are anchored at their end.
_LOCUS = re.compile(r"(.+):0*([0-9]{1,19})-0*([0-9]{1,19})")
_VARIANT = re.compile(r"(.+)_([0-9]+)_([ACGT]+)_([ACGT]+)")
#: Stands for a position with more digits than any locus can have.
_FAR = 10**20

STATUS_SCHEMA = pa.schema(
    [
        ("locus_id", pa.string()),
        ("requested_variant_id", pa.string()),
        ("matched_variant_id", pa.string()),
        ("idx", pa.int64()),
        ("allele_order", pa.int32()),
        ("status_domain", pa.string()),
        ("status_code", pa.int32()),
    ]
)


class Interval(NamedTuple):
    """Both ends are included."""

    contig: str
    start: int
    end: int


class Variant(NamedTuple):
    contig: str
    position: int
    ref: str
    alt: str

    def __str__(self) -> str:
        return f"{self.contig}_{self.position}_{self.ref}_{self.alt}"


class Outcome(NamedTuple):
    """What became of one requested ID."""

    id: str
    code: VariantStatus
    #: None when the ID is malformed.
    variant: Variant | None = None
    idx: int | None = None

    @property
    def passed(self) -> bool:
        return self.code <= VariantStatus.RESOLVED_FLIPPED

    @property
    def allele_order(self) -> int | None:
        return None if self.idx is None else -1 if self.code == VariantStatus.RESOLVED_FLIPPED else 1

    @property
    def matched_id(self) -> str | None:
        if self.idx is None or self.variant is None:
            return None
        contig, position, ref, alt = self.variant
        return str(self.variant if self.allele_order == 1 else Variant(contig, position, alt, ref))


@dataclass(frozen=True)
class Request:
    locus_id: str
    interval: Interval
    outcomes: list[Outcome]


def parse_locus(text: str, owner: str = "") -> Interval:
    match = _LOCUS.fullmatch(text.strip())
    if match is None or int(match[2]) > int(match[3]):
        raise SourceError(
            f"malformed locus range {text!r:.200}{owner}. Write contig:start-end in plain digits, "
            "with the start not above the end, such as chr1:10000-20000."
        )
    return Interval(match[1], int(match[2]), int(match[3]))


def preflight(locus_id: str, locus: str, variant_ids: Iterable[str]) -> Request:
    interval = parse_locus(locus, f" for the locus_id {locus_id!r:.200}")
    ids = dict.fromkeys("".join(id.split()) for id in variant_ids)
    outcomes = [_check(id, interval) for id in ids if id]
    first_at: dict[int, Variant] = {}
    inside = [outcome.variant for outcome in outcomes if outcome.variant and outcome.passed]
    if crowded := {variant.position for variant in inside if first_at.setdefault(variant.position, variant) != variant}:
        for place, outcome in enumerate(outcomes):
            if outcome.variant and outcome.passed and outcome.variant.position in crowded:
                outcomes[place] = outcome._replace(code=VariantStatus.MULTIPLE_VARIANTS_AT_POSITION)
    return Request(locus_id, interval, outcomes)


def _check(id: str, interval: Interval) -> Outcome:
    match = _VARIANT.fullmatch(id)
    if match is None:
        return Outcome(id, VariantStatus.UNSUPPORTED_VARIANT_ID)
    contig, digits, ref, alt = match.groups()
    digits = digits.lstrip("0") or "0"
    variant = Variant(contig, int(digits) if len(digits) < 20 else _FAR, ref, alt)
    inside = contig == interval.contig and interval.start <= variant.position <= interval.end
    return Outcome(id, VariantStatus.RESOLVED_EXACT if inside else VariantStatus.OUTSIDE_LOCUS, variant)


def status_rows(requests: Sequence[Request]) -> pa.Table:
    outcomes = [outcome for request in requests for outcome in request.outcomes]
    columns = [
        [request.locus_id for request in requests for _ in request.outcomes],
        [outcome.id for outcome in outcomes],
        [outcome.matched_id for outcome in outcomes],
        [outcome.idx for outcome in outcomes],
        [outcome.allele_order for outcome in outcomes],
        pa.repeat("variant", len(outcomes)),
        [int(outcome.code) for outcome in outcomes],
    ]
    return pa.table(columns, schema=STATUS_SCHEMA)
