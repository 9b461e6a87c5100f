import numpy as np
import pytest

from sciduck_nb import LimitError, SourceError
from sciduck_nb.formats.ld import labelled
from sciduck_nb.hail import ld_matrix
from tests.ld.truth import IDS, MATRIX, MONOMORPHIC, TABLE, TRIALLELIC, R, locus_of, stored, swapped


def test_rows_follow_the_request_and_its_alleles():
    padded = IDS[40].replace("_", "_0", 1)
    ids = [IDS[40], swapped(IDS[12]), "rs1", IDS[MONOMORPHIC], IDS[250], IDS[41], padded]
    ld = ld_matrix(TABLE, MATRIX, locus_of(0, 259), ids)
    idx, signs = [40, 12, -1, MONOMORPHIC, 250, 41, 40], np.array([1, -1, np.nan, 1, 1, 1, 1])
    expected = np.array([[stored(min(i, j), max(i, j)) for j in idx] for i in idx]) * signs * signs[:, None]
    np.testing.assert_array_equal(ld, expected)
    assert ld.sel(variant_i=ids[1], variant_j=ids[0]) == -R[12, 40]
    assert ld.variant_i.values.tolist() == ld.variant_j.values.tolist() == ids
    assert ld.idx_i.values.tolist() == idx
    assert ld.status_code_j.values.tolist() == [0, 1, 5, 0, 0, 0, 0]


def test_without_ids_it_takes_the_whole_locus():
    ld = ld_matrix(TABLE, MATRIX, locus_of(150, 230))
    idx = [n for n in range(150, 231) if n != TRIALLELIC]
    assert ld.variant_i.values.tolist() == [IDS[n] for n in idx]
    assert ld.position_j.values.tolist() == [int(IDS[n].split("_")[1]) for n in idx]
    np.testing.assert_array_equal(ld, R[np.ix_(idx, idx)])


def test_a_locus_without_variants_is_empty():
    assert ld_matrix(TABLE, MATRIX, "chr3:1-1000").shape == (0, 0)


def test_another_contig_naming_is_an_error():
    with pytest.raises(SourceError, match="say '1', but the table .* says 'chr1'"):
        ld_matrix(TABLE, MATRIX, "1:1-9999999")


def test_too_large_a_square_is_refused(monkeypatch):
    monkeypatch.setattr(labelled, "MOST_VARIANTS", 10)
    with pytest.raises(LimitError, match="11 variants"):
        ld_matrix(TABLE, MATRIX, locus_of(0, 10))
