"""One locus's LD as a labelled square matrix."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from sciduck_nb.errors import LimitError, SourceError
from sciduck_nb.formats.blockmatrix.matrix import BlockMatrix, open_matrix
from sciduck_nb.formats.ld.pairs import Locus, Output, Plan
from sciduck_nb.formats.ld.requests import Outcome, Request, parse_locus, preflight
from sciduck_nb.formats.ld.variants import LAST_POSITION, Scanner, VariantTable
from sciduck_nb.scan.executor import Monitor
from sciduck_nb.storage import Access

#: The square of this many is 8 GiB.
MOST_VARIANTS = 1 << 15


def ld_matrix(
    ht_path: str | os.PathLike[str],
    bm_path: str | os.PathLike[str],
    locus: str,
    variant_ids: Iterable[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> xr.DataArray:
    """Signed r over `variant_i` and `variant_j`: symmetric, and NaN wherever a value is unavailable.

    Each distinct ID has a row, in the order given and for the alleles as given, so the matrix lines up with
    summary statistics. Without `variant_ids`, every biallelic variant of `locus` has one.
    """
    access, monitor = Access(storage_options=storage_options), Monitor()
    variants, matrix = VariantTable(access.locate(os.fspath(ht_path))), open_matrix(access.locate(os.fspath(bm_path)))
    if variant_ids is None:
        request = Request(locus, parse_locus(locus), [])
    else:
        request = preflight(
            locus, locus, map(str, variant_ids.split(",") if isinstance(variant_ids, str) else variant_ids)
        )
    if problem := variants.naming_problem([request]):
        raise SourceError(problem)
    try:
        if variant_ids is None:
            outcomes = variants.everything_in(request.interval, monitor.scan)
        else:
            outcomes = variants.resolve([request], monitor.scan)[0].outcomes
        if len(outcomes) > MOST_VARIANTS:
            raise LimitError(
                f"{locus} has {len(outcomes):,} variants, and the limit of ld_matrix is {MOST_VARIANTS:,}. "
                "Narrow it, or stream its pairs with hail_ld_materialize."
            )
        values = _square(matrix, outcomes, monitor.scan)
    finally:
        monitor.finish()

    labels = {
        "variant": np.array([o.id for o in outcomes], dtype=str),
        "position": np.array([_position(o) for o in outcomes], dtype=np.int64),
        "idx": np.array([-1 if o.idx is None else o.idx for o in outcomes], dtype=np.int64),
        "status_code": np.array([o.code for o in outcomes], dtype=np.int32),
    }
    coords = {f"{name}_{end}": (f"variant_{end}", along) for end in "ij" for name, along in labels.items()}
    return xr.DataArray(values, coords, ("variant_i", "variant_j"), "r", {"long_name": "signed LD (r)", "locus": locus})


def _position(outcome: Outcome) -> int:
    return outcome.variant.position if outcome.variant and outcome.variant.position <= LAST_POSITION else -1


def _square(matrix: BlockMatrix, outcomes: list[Outcome], scan: Scanner) -> np.ndarray:
    values = np.full((len(outcomes),) * 2, np.nan)
    places = np.array([place for place, o in enumerate(outcomes) if o.idx is not None], dtype=np.int64)
    idx, first, same = np.unique(np.array([outcomes[p].idx for p in places], np.int64), True, True)
    output = Output(("idx_i", "idx_j", "r"), values_only=True, diagonal=True)
    for batch in scan(Plan(matrix, [Locus("", idx, np.ones(len(idx), np.int8))], 1, output).work()):
        rows, columns = (places[first][idx.searchsorted(batch[name].to_numpy())] for name in ("idx_i", "idx_j"))
        values[rows, columns] = values[columns, rows] = batch["r"].to_numpy()
    # Variants that share an index take the values of the first.
    leaders = places[first][same]
    copies, originals = places[leaders != places], leaders[leaders != places]
    values[copies] = values[originals]
    values[:, copies] = values[:, originals]
    signs = np.array([outcome.allele_order or 1 for outcome in outcomes])
    values *= signs
    values *= signs[:, None]
    return values
