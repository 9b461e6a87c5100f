"""The status codes of variants and of pairs."""

from __future__ import annotations

from enum import IntEnum

import pyarrow as pa


class VariantStatus(IntEnum):
    RESOLVED_EXACT = 0
    RESOLVED_FLIPPED = 1
    NOT_FOUND_IN_HT = 2
    OUTSIDE_LOCUS = 3
    AMBIGUOUS_IN_HT = 4
    UNSUPPORTED_VARIANT_ID = 5
    MULTIPLE_VARIANTS_AT_POSITION = 6


class PairStatus(IntEnum):
    BM_RESOLVED = 0
    BM_MISSING_IN_HT = 1
    BM_INDEX_OUT_OF_BOUNDS = 2
    BM_MISSING_BLOCK = 3
    BM_MISSING_OR_NAN = 4


_VARIANT_MEANINGS = (
    "One row of the table has these alleles, in this order. From a preflight: the ID passed the checks.",
    "One row of the table has these alleles in the other order, so the sign of r is changed.",
    "No biallelic row of the table has these alleles at this position.",
    "The variant is on another contig than the locus, or outside its range.",
    "Several rows of the table match, in either allele order.",
    "The ID is not contig_position_ref_alt with alleles made of A, C, G and T.",
    "The request has different allele pairs at this position.",
)
_PAIR_MEANINGS = (
    "The value was read from the matrix.",
    "Reserved. It is never produced.",
    "An index is negative or past the edge of the matrix.",
    "The cell is in a block that the matrix does not store.",
    "The cell holds NaN.",
)


def status_codes() -> pa.Table:
    domains = (("variant", VariantStatus, _VARIANT_MEANINGS), ("bm", PairStatus, _PAIR_MEANINGS))
    rows = [(domain, int(code), code.name.lower(), texts[code]) for domain, codes, texts in domains for code in codes]
    types = {"status_domain": "string", "status_code": "int32", "status_name": "string", "description": "string"}
    return pa.table(list(map(list, zip(*rows, strict=True))), schema=pa.schema(types.items()))
