"""The types that SQL sees, its helpers, and the ways to name a store."""

import shutil

import pytest

from tests.hail_format.expected import HAIL, check_store, expected_of
from tests.remote.web import WebServer

TYPES = f"hail_scan_table('{HAIL}/types.ht')"


def test_types(con):
    types = {name: type.replace('"', "") for name, type, *_ in con.sql(f"DESCRIBE FROM {TYPES}").fetchall()}
    assert types == {
        "idx": "INTEGER",
        "flag": "BOOLEAN",
        "small": "INTEGER",
        "large": "BIGINT",
        "single": "FLOAT",
        "double": "DOUBLE",
        "text": "VARCHAR",
        "call": "STRUCT(alleles INTEGER[], phased BOOLEAN)",
        "span": "STRUCT(start INTEGER, end INTEGER, includes_start BOOLEAN, includes_end BOOLEAN)",
        "pair": "STRUCT(0 INTEGER, 1 VARCHAR)",
        "nothing": "STRUCT",
        "nested": "INTEGER[][]",
        "names": "VARCHAR[]",
        "by_number": "MAP(INTEGER, VARCHAR)",
        "by_maybe": "STRUCT(key VARCHAR, value INTEGER)[]",
        "cube": "STRUCT(shape BIGINT[], data INTEGER[])",
        "AF": "DOUBLE",
        "af_1": "STRUCT(x`y INTEGER, X`Y_1 INTEGER)",
    }


def test_fields_of_a_missing_struct_are_null(con):
    query = f"SELECT span.includes_end, call.alleles, call.phased, cube.shape FROM {TYPES} WHERE idx IN (6, 7, 14)"
    assert [[value is None for value in row] for row in con.sql(query).fetchall()] == [
        [False, True, True, False],
        [True, False, False, False],
        [False, False, False, True],
    ]


@pytest.mark.parametrize(
    ("alleles", "phased", "expected"),
    [
        ([0, 0], False, (2, 0, "hom_ref", True, False, False, False, "0/0")),
        ([1, 0], True, (2, 1, "het", False, True, False, True, "1|0")),
        ([1, 2], False, (2, 2, "het", False, True, False, True, "1/2")),
        ([2, 2], False, (2, 2, "hom_var", False, False, True, True, "2/2")),
        ([0], False, (1, 0, "hom_ref", True, False, False, False, "0")),
        ([3], True, (1, 1, "hom_var", False, False, True, True, "|3")),
        ([], False, (0, 0, None, False, False, False, False, "-")),
        (None, None, (None,) * 8),
    ],
)
def test_call_helpers(con, alleles, phased, expected):
    names = ["ploidy", "n_alt_alleles", "zygosity", "is_hom_ref", "is_het", "is_hom_var", "is_non_ref", "call_text"]
    call = None if alleles is None else {"alleles": alleles, "phased": phased}
    items = ", ".join(f"hail_{name}(c)" for name in names)
    query = f"SELECT {items} FROM (SELECT $1::STRUCT(alleles INT[], phased BOOL) c)"
    assert con.sql(query, [call]).fetchall() == [expected]


def test_dict_get_takes_either_form(con):
    items = "hail_dict_get(by_number, 1), hail_dict_get(by_number, 9), hail_dict_get(by_maybe, 'a')"
    query = f"SELECT {items}, hail_dict_get(by_maybe, NULL) FROM {TYPES} WHERE idx = 2"
    assert con.sql(query).fetchall() == [("3", None, 3, 2)]


def test_a_frequency_by_the_index_in_the_globals(con):
    store = HAIL / "variants.ht"
    query = f"SELECT freq[hail_dict_get(groups, 'eas') + 1].AC FROM '{store}', hail_globals('{store}') ORDER BY idx"
    rows = sorted(expected_of(store)["rows"], key=lambda row: row["idx"])
    assert con.sql(query).fetchall() == [(row["freq"][2] and row["freq"][2]["AC"],) for row in rows]


def test_the_tables_inside_a_matrix_open_alone(con):
    store = HAIL / "cohort.mt"
    con.register("m", store)
    for name in ("rows", "cols"):
        mounted = con.sql(f"FROM m.{name}").fetchall()
        assert con.sql(f"FROM hail_scan_table('{store}/{name}/')").fetchall() == mounted
        assert con.sql(f"FROM '{store}/{name}'").fetchall() == mounted
        assert con.sql(f"FROM hail_globals('{store}/{name}')").fetchall() == [("generated",)]
    entries = con.sql("FROM m.entries").fetchall()
    assert con.sql(f"FROM hail_scan_matrixtable('{store}')").fetchall() == entries == con.sql("FROM m").fetchall()


def test_leftovers_and_suffixes_mean_nothing(con, tmp_path):
    store = shutil.copytree(HAIL / "genes.ht", tmp_path / "genes.mt")
    shutil.copy(HAIL / "genes.ht.expected.json.gz", tmp_path / "genes.mt.expected.json.gz")
    (store / "metadata.json").write_text("{}")
    (store / "rows" / "parts" / "part-9").write_text("left over")
    check_store(con, store)


def test_over_http(con):
    query = "SELECT rsid, s, DP FROM '{}/cohort.mt' WHERE locus.contig = 'chr3' AND locus.position < 130"
    with WebServer(HAIL) as server:
        rows = con.sql(query.format(server.url)).fetchall()
        parts = {
            request.path.rpartition("/")[2][:6] for request in server.requests if "/entries/rows/parts" in request.path
        }
        assert con.sql(f"SELECT count(*) FROM '{server.url}/cohort.vds/variant_data'").fetchall() > [(0,)]
    assert rows == con.sql(query.format(HAIL)).fetchall() != []
    assert parts == {"part-1"}
