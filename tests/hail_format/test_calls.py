"""Functions of calls give the same rows when the scan looks their answers up."""

import numpy as np
import pytest

import sciduck_nb
from sciduck_nb.formats.hail import calls
from sciduck_nb.plan import tabulate
from tests.conftest import OFFLINE
from tests.hail_format.expected import HAIL, rows_in

COHORT = HAIL / "cohort.mt"
NAMES = ["ploidy", "n_alt_alleles", "zygosity", "is_hom_ref", "is_het", "is_hom_var", "is_non_ref"]


@pytest.fixture(scope="module")
def plain():
    with sciduck_nb.connect(optimize=False, **OFFLINE) as connection:
        yield connection


@pytest.fixture
def unpacked(monkeypatch):
    """Grows whenever calls are built as lists of alleles."""
    monkeypatch.setattr(tabulate, "FEWEST_ROWS", 0)
    runs, unpack = [], calls.unpack
    monkeypatch.setattr(calls, "unpack", lambda packed: runs.append(1) or unpack(packed))
    return runs


@pytest.mark.parametrize(
    ("query", "unpacks"),
    [
        (f"SELECT s, {', '.join(f'hail_{name}(GT)' for name in NAMES)} FROM m", False),
        ("SELECT s, count_if(hail_is_het(m.gt)), sum(hail_n_alt_alleles(GT)) FROM m WHERE s <> 'S2' GROUP BY s", False),
        ("SELECT hail_zygosity(GT), avg(DP) FROM m WHERE hail_is_non_ref(GT) GROUP BY hail_zygosity(m.GT)", False),
        ("SELECT hail_zygosity(GT) AS z, count(*) FROM m GROUP BY ALL HAVING z IS NOT NULL", False),
        ("WITH d AS (SELECT s, hail_n_alt_alleles(GT) AS n FROM m) SELECT s, sum(n) FROM d GROUP BY s", False),
        ("SELECT s, hail_ploidy(GT) FROM (VALUES ('S3'), ('nobody')) v(s) LEFT JOIN m USING (s)", False),
        ("SELECT count(*) FROM m a JOIN m b USING (DP) WHERE hail_is_het(a.GT) AND hail_is_hom_var(b.GT)", False),
        ("SELECT GT, hail_is_het(GT), count_if(hail_is_het(GT)) FROM m GROUP BY 1", True),
        ("SELECT GT, count(*) FROM m GROUP BY ALL HAVING hail_is_het(GT)", True),
        ("SELECT hail_call_text(GT), hail_is_het(GT) FROM m", True),
        ("SELECT *, hail_is_het(GT) FROM m", True),
        ("SELECT m, hail_is_het(GT) FROM m", True),
        ("SELECT count(z) FROM (SELECT * EXCLUDE (s), hail_is_het(GT) AS z FROM m)", True),
        ("SELECT list_transform([{alleles: [0, 1]}], lambda GT: hail_is_het(GT)), hail_is_het(GT) FROM m", True),
    ],
)
def test_queries(con, plain, unpacked, query, unpacks):
    result = con.sql(query, tables={"m": COHORT})
    rows, names = rows_in(result), result.to_pandas().columns.tolist()
    assert bool(unpacked) == unpacks
    expected = plain.sql(query, tables={"m": COHORT})
    assert sorted(rows, key=repr) == sorted(rows_in(expected), key=repr)
    assert (names, result.to_arrow().schema) == (expected.columns, expected.to_arrow().schema)


@pytest.mark.parametrize("body", ["gt.phased", "gt.alleles[2] = 1", "gt IS NULL", "gt.alleles[1] = gt.alleles[2]"])
def test_a_redefined_function(con, unpacked, body):
    con.register("m", COHORT)
    con.sql(f"CREATE OR REPLACE TEMP MACRO hail_is_het(gt) AS {body}")
    assert con.sql("SELECT hail_is_het(GT) FROM m").fetchall() == con.sql(f"SELECT {body} FROM m").fetchall()


def test_the_kind_of_every_call():
    packed = np.array([n for n in (*range(4000), *range(2**30, 2**30 + 99)) if n & 6 != 6], np.int32)
    shapes = [(len(a), np.count_nonzero(a), len(set(a))) for a in calls.unpack(packed)[0].to_pylist()]
    kinds = [(0, 0, 0), (1, 0, 1), (1, 1, 1), (2, 0, 1), (2, 1, 2), (2, 2, 2), (2, 2, 1)]
    assert calls.kinds_of(packed).tolist() == list(map(kinds.index, shapes))
