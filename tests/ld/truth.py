"""What fixtures/ld should give, from the genotypes it was made of."""

import csv
import itertools
from collections import defaultdict

import numpy as np

from tests.conftest import FIXTURES

TABLE, MATRIX, REQUESTS = (FIXTURES / "ld" / name for name in ("variants.ht", "ld.bm", "requests.csv"))
ON_CHR1, WINDOW, BLOCK = 260, 100, 64
MONOMORPHIC, TRIALLELIC, TWINS = 200, 205, (210, 211)

with np.load(FIXTURES / "ld/truth.npz") as _truth, np.errstate(invalid="ignore"):
    IDS, R = _truth["ids"].tolist(), np.corrcoef(_truth["dosages"]).round(4)
with open(REQUESTS, newline="") as _file:
    ROWS = [(row["locus_id"], row["locus"], row["variant_id"]) for row in csv.DictReader(_file)]


def swapped(id):
    *place, ref, alt = id.split("_")
    return "_".join([*place, alt, ref])


def locus_of(first, last):
    contig, start = IDS[first].split("_")[:2]
    return f"{contig}:{start}-{IDS[last].split('_')[1]}"


def listed_requests():
    grouped = defaultdict(list)
    for locus_id, locus, id in ROWS:
        grouped[locus_id, locus].append(id)
    return [{"locus_id": key[0], "locus": key[1], "variant_ids": ids} for key, ids in grouped.items()]


def resolved(id):
    """(idx, allele order), or None."""
    matches = [(idx, 1 if known == id else -1) for idx, known in enumerate(IDS) if known in (id, swapped(id))]
    return matches[0] if len(matches) == 1 else None


def stored(i, j):
    """The cell with i <= j: zero outside the window, and NaN if no row of its block row reaches its block."""

    def stop(row):
        return min(row + WINDOW + 1, ON_CHR1 if row < ON_CHR1 else len(IDS))

    if j // BLOCK * BLOCK >= stop(min(i // BLOCK * BLOCK + BLOCK, len(IDS)) - 1):
        return np.nan
    return R[i, j] if j < stop(i) else 0.0


def expected_pairs():
    pairs = []
    for request in listed_requests():
        found = sorted(filter(None, (resolved(id) for id in request["variant_ids"] if "_" in id)))
        for (i, first), (j, second) in itertools.combinations(found, 2):
            if not np.isnan(value := stored(i, j)):
                pairs.append((request["locus_id"], i, j, value * first * second))
    return pairs
