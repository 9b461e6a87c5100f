"""Status codes: the checks on IDs, and the look-up in the table."""

import pyarrow as pa
import pytest

from sciduck_nb import SourceError, SqlError
from tests.conftest import shared
from tests.ld.truth import IDS, MATRIX, TABLE, TRIALLELIC, TWINS, locus_of, swapped


def codes(con, text):
    return con.sql("SELECT requested_variant_id, status_code FROM hail_ld_preflight(?)", [text]).fetchall()


def resolve(con, *requests, table=TABLE):
    frame = pa.table(list(map(list, zip(*requests, strict=True))), ["locus_id", "locus", "variant_ids"])
    return con.sql("FROM hail_ld_resolve_ht(?, ?)", [table, frame])


def test_the_status_codes(con):
    result = con.sql("FROM hail_ld_status_codes()")
    assert result.columns == ["status_domain", "status_code", "status_name", "description"]
    rows = result.fetchall()
    assert [row[:2] for row in rows] == [("variant", n) for n in range(7)] + [("bm", n) for n in range(5)]
    assert [rows[n][2] for n in (1, 6, 8)] == ["resolved_flipped", "multiple_variants_at_position", "bm_missing_in_ht"]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ("chr1_100_A_G,chr1_200_ATG_A", [0, 0]),
        ("chr1_99_A_G,chr1_201_A_G,chr2_150_A_G,1_150_A_G", [3, 3, 3, 3]),
        ("rs1,chr1_150_a_g,chr1_150_N_A,chr1_150_A_*,chr1_150_A_<DEL>,chr1_150_A_,_150_A_G", [5] * 7),
        ("chr1_+150_A_G,chr1_1e2_A_G,chr1_\u0661\u0665\u0660_A_G,chr1:150:A:G", [5] * 4),
        ("chr1_150_A_G,chr1_150_G_A,chr1_151_A_G", [6, 6, 0]),
        ("chr1_150_A_G,chr1_0150_A_AT", [6, 6]),
        ("chr1_150_A_G,chr1_150_A_N,chr2_150_A_T", [0, 5, 3]),
        (f"chr1_{'9' * 5000}_A_G", [3]),
        (",, ,", []),
    ],
    ids=lambda value: str(value)[:30],
)
def test_preflight(con, ids, expected):
    assert [code for _, code in codes(con, f"a|chr1:100-200|{ids}")] == expected


def test_white_space_and_repeats_are_dropped(con):
    assert codes(con, "a|chr1:100-200|, chr1_150 _A_G\t,,chr1_150_A_G\u00a0,") == [("chr1_150_A_G", 0)]


@pytest.mark.parametrize("contig", ["HLA-A*01:01:01:01", "chr1_KI270706v1_random"])
def test_contigs_may_hold_separators(con, contig):
    assert codes(con, f"a|{contig}:5-9|{contig}_7_A_C") == [(f"{contig}_7_A_C", 0)]


@pytest.mark.parametrize("text", ["", "a|chr1:1-2", "a|chr1:1-2|x|y", None])
def test_text_without_three_parts_gives_no_rows(con, text):
    assert codes(con, text) == []


@pytest.mark.parametrize("locus", ["chr1", "chr1:5", "1-5", "chr1:9-5", "chr1:a-b", "chr1:1-5x", "chr1:-1-5", ":1-5"])
def test_a_malformed_locus_stops_the_call(con, locus):
    with pytest.raises(SourceError, match="malformed locus range"):
        codes(con, f"a|{locus}|chr1_3_A_C")


def test_each_way_a_look_up_can_end(con):
    elsewhere = IDS[7].rsplit("_", 2)[0] + "_AAA_C"
    ids = [IDS[3], swapped(IDS[30]), elsewhere, IDS[TRIALLELIC][:-2], IDS[TWINS[0]], IDS[300], "rs1"]
    result = resolve(con, ("a", "chr1:1-99999999999", ids), ("b", locus_of(300, 300), [IDS[300]]))
    assert result.types == ["VARCHAR", "VARCHAR", "VARCHAR", "BIGINT", "INTEGER", "VARCHAR", "INTEGER"]
    assert result.fetchall() == [
        ("a", ids[0], IDS[3], 3, 1, "variant", 0),
        ("a", ids[1], IDS[30], 30, -1, "variant", 1),
        *(("a", id, None, None, None, "variant", code) for id, code in zip(ids[2:], (2, 2, 4, 3, 5), strict=True)),
        ("b", IDS[300], IDS[300], 300, 1, "variant", 0),
    ]


def test_a_partition_is_read_once_for_all_loci(con):
    result = resolve(con, *((str(n), locus_of(n, n), [IDS[n]]) for n in range(20)))
    assert [row[3] for row in result.fetchall()] == list(range(20))
    assert (result.stats.chunks_read, result.stats.chunks_total) == (1, 3)


@pytest.mark.parametrize(
    ("locus", "expected"),
    [
        (locus_of(0, 9), [0]),
        (locus_of(100, 200), [0, 1]),
        ("chr2:1-9999999999", [1, 2]),
        ("chr3:1-9", []),
        ("x:1-9", []),
    ],
)
def test_partitions_for_a_locus(con, locus, expected):
    result = con.sql("FROM hail_ld_ht_partitions_for_locus(?, ?)", [TABLE, locus])
    assert (result.columns, result.types) == (["partition_idx"], ["INTEGER"])
    assert [number for (number,) in result.fetchall()] == expected


@pytest.mark.parametrize("locus", ["1:1-9999999", "chr1:1-9999999"])
def test_a_missing_chr_prefix_is_pointed_out(con, locus):
    with pytest.warns(UserWarning, match="requests say '1', but the table .* says 'chr1'"):
        result = resolve(con, ("a", locus, [IDS[0].removeprefix("chr")]))
    assert [row[-1] for row in result.fetchall()] == [3 if locus.startswith("chr") else 2]


@pytest.mark.filterwarnings("error")
def test_one_stray_contig_is_only_a_status(con):
    result = resolve(con, ("a", "1:1-9", ["1_5_A_C"]), ("b", locus_of(0, 0), [IDS[0]]))
    assert [row[-1] for row in result.fetchall()] == [2, 0]


def test_a_table_without_the_fields_is_refused(con):
    with pytest.raises(SourceError, match="needs the field locus"):
        resolve(con, ("a", "chr1:1-2", []), table=shared("hail/tiny.ht"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("hail_ld_ht_partitions_for_locus($bm, 'chr1:1-2')", SourceError, "BlockMatrix"),
        ("hail_ld_bm_pairs($ht, [])", SourceError, "not a BlockMatrix"),
        ("hail_ld_bm_pairs(NULL, [])", SqlError, "bm_path .* must be text, not NULL"),
        ("hail_ld_bm_pairs($bm, [1, 2])", SqlError, "list of structs with the fields idx, allele_order"),
        ("hail_ld_bm_pairs($bm, [{idx: 1, allele_order: 0}])", SqlError, "1 or -1"),
        ("hail_ld_bm_pairs($bm, [{idx: 1.5, allele_order: 1}])", SqlError, "whole number"),
        ("hail_ld_bm_pairs_batch($bm, [], max_cached_blocks := 'x')", SqlError, "whole number"),
        ("hail_ld_bm_pairs_batch($bm, [], max_cached_block := 1)", SqlError, "Did you mean max_cached_blocks"),
        ("hail_ld_resolve_ht($ht)", SqlError, "requests_path"),
    ],
)
def test_bad_arguments(con, call, error, message):
    with pytest.raises(error, match=message):
        con.sql(f"FROM {call}", {"ht": TABLE, "bm": MATRIX})
