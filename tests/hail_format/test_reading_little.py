"""Pruning, seeking and skipping never change an answer, and do save work."""

import pickle
import random
import shutil

import pandas as pd
import pyarrow as pa
import pytest

import sciduck_nb
from sciduck_nb.formats.hail import partition, table
from sciduck_nb.formats.hail.keys import KeyLine
from sciduck_nb.formats.hail.store import open_table
from sciduck_nb.storage import LocalLocation
from sciduck_nb.tables import Shared
from tests.conftest import OFFLINE, shared
from tests.hail_format.expected import HAIL, expected_of, rows_in

VARIANTS, COHORT = HAIL / "variants.ht", HAIL / "cohort.mt"


@pytest.fixture
def compare(con, monkeypatch):
    """Runs a query on a store as `t`, and checks it against DuckDB's own copy of the rows."""
    monkeypatch.setattr(partition, "NEAR_BYTES", 0)
    with sciduck_nb.connect(optimize=False, **OFFLINE) as plain:
        copies = {}

        def run(store, query, params=None, **tables):
            if store not in copies:
                copies[store] = plain.sql(f"FROM '{store}'").to_arrow()
            result = con.sql(query, params, {"t": store, **tables})
            expected = rows_in(plain.sql(query, params, {"t": copies[store], **tables}))
            assert sorted(rows_in(result), key=repr) == sorted(expected, key=repr), query
            return result.stats

        yield run


@pytest.mark.parametrize(
    ("condition", "partitions"),
    [
        ("locus.contig = 'chr10' AND locus.position BETWEEN 500 AND 600", 1),
        ("'chr2' = locus['contig'] AND 300 >= locus.position", 1),
        ("locus.contig = 'chr3' AND locus.position > 499.5 AND locus.position < 6e2", 1),
        ("locus.contig IN ('chr1', 'chrM') AND locus.position IN (100, 126, NULL)", 2),
        ("locus.contig IN ['chrX'] AND locus.position = 50 + 50", 1),
        ("locus = {'contig': 'chrX', 'position': 100}", 1),
        ("locus IN ({'contig': 'chrX', 'position': 100}, {'contig': 'chr1', 'position': 126})", 2),
        ("(locus.contig, locus.position) IN (('chr1', 100), ('chr2', 126))", 1),
        ("(locus.contig, locus.position) IN (SELECT 'chr3', 126)", 1),
        ("locus.contig = 'chr1' AND locus.position < 200 OR locus.contig = 'chrM' AND locus.position > 1900", 2),
        ("locus.contig = (SELECT 'chr' || 1) AND locus.position = (SELECT 100)", 1),
        ("locus.contig = 'nowhere'", 0),
        ("locus.contig = 'chr1' AND locus.position BETWEEN 9 AND 8", 0),
    ],
)
def test_key_filters_prune_and_seek(compare, condition, partitions):
    stats = compare(VARIANTS, f"FROM t WHERE {condition}")
    assert stats.chunks_read == partitions
    assert stats.bytes_read < compare(VARIANTS, "FROM t").bytes_read / 10


@pytest.mark.parametrize(
    "query",
    [
        "FROM t WHERE locus.contig = 'chr1' OR idx = 800",
        "FROM t WHERE NOT (locus.contig = 'chr1')",
        "FROM t WHERE locus.contig > 'chr10' AND locus.contig <= 'chr3'",
        "FROM t WHERE locus > {'contig': 'chr2', 'position': 1000}",
        "FROM t WHERE locus.contig = 'CHRx' COLLATE NOCASE",
        "FROM t WHERE locus.contig IN (SELECT 'CHRx' COLLATE NOCASE)",
        "FROM t WHERE locus.position = '126' AND locus.contig NOT IN ('chr1')",
        "FROM t WHERE locus.position < 'nan'::DOUBLE AND locus.position > -1e300",
        "FROM t WHERE locus.position < 100000000000000000000 AND locus.position < idx",
        "FROM t WHERE contains('chr10', locus.contig)",
        "FROM t LEFT JOIN (SELECT 'chr1' AS c) ON locus.contig = c",
        "FROM t ANTI JOIN (SELECT 'chr1' AS c) ON locus.contig = c",
        "FROM (FROM t ORDER BY idx LIMIT 200) WHERE locus.contig = 'chr2'",
        "SELECT a.idx, b.idx FROM t a JOIN t b ON a.idx = b.idx - 300 WHERE a.locus.contig = 'chr1'",
        "SELECT count(*) FROM t WHERE locus.contig = 'chr3'",
    ],
)
def test_awkward_filters(compare, query):
    compare(VARIANTS, query)


def test_a_row_of_nulls_finds_a_partition_of_missing_loci():
    line = KeyLine("Locus", ("locus",), ("locus",), ("chr1", "chr2"))
    boxes = pa.table([["chr1", None], ["chr1", None], [5, None], [5, None]], list("abcd"))
    missing = line.bounds([{"start": {"locus": None}, "end": {"locus": None}}])
    first, stop = line.ranges(boxes[:1]).meeting(*missing)
    assert first == stop
    assert line.ranges(boxes) is None


def test_collations_turn_pruning_off(con):
    con.register("t", VARIANTS)
    con.sql("CREATE TABLE c (name VARCHAR COLLATE NOCASE); INSERT INTO c VALUES ('CHRX')")
    assert con.sql("SELECT count(*) FROM t JOIN c ON locus.contig = name").fetchall() == [(150,)]
    con.sql("SET default_collation = 'nocase'")
    assert con.sql("SELECT count(*) FROM t WHERE locus.contig = 'CHRX'").fetchall() == [(150,)]


@pytest.mark.parametrize("contig_dtype", ["object", "category"])
@pytest.mark.parametrize(
    "join",
    [
        "JOIN genes ON locus.contig = chrom AND locus.position BETWEEN low AND high",
        "JOIN genes ON locus.position = low AND chrom = locus.contig",
        "SEMI JOIN (SELECT {contig: chrom::TEXT, position: low::INT} locus FROM genes WHERE low > 5) USING (locus)",
        ", genes WHERE locus.contig = chrom AND locus.position >= low - 20 AND locus.position < high",
    ],
)
def test_joins_with_a_small_table_seek(compare, join, contig_dtype):
    genes = pd.DataFrame({"chrom": ["chr3", "chr10", None], "low": [126, 1400, 5], "high": [300, 1500, 9]})
    stats = compare(VARIANTS, f"SELECT idx FROM t {join}", genes=genes.astype({"chrom": contig_dtype}))
    assert stats.chunks_read == 1
    assert stats.bytes_read < compare(VARIANTS, "FROM t").bytes_read / 10


def test_parameters_and_views_prune(compare):
    query = "WITH v AS (SELECT locus.contig AS c, locus.position AS p, rsid FROM t) FROM v WHERE c = $c AND p IN $p"
    assert compare(VARIANTS, query, {"c": "chrX", "p": [100, 126]}).chunks_read == 1


@pytest.mark.parametrize("count", [40, 3000])
def test_many_positions(compare, count):
    positions = ", ".join(str(100 + 39 * n) for n in range(count))
    stats = compare(VARIANTS, f"SELECT idx FROM t WHERE locus.contig = 'chr10' AND locus.position IN ({positions})")
    assert stats.chunks_read == 1
    assert stats.bytes_read < compare(VARIANTS, "FROM t").bytes_read / 4


def literal(value):
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else repr(value)


KEYED = {
    "variants.ht": "locus",
    "cohort.mt": "locus",
    "custom_genome.ht": "locus",
    "genes.ht": "gene",
    "types.ht": "idx",
    "hail/loci.ht": "locus",
    "hail/v17_loci.ht": "locus",
    "hail/v17_genotypes.mt": "locus",
    "hail/deep_index.ht": None,
    "hail/prefix_bounds.ht": None,
    "hail/ld_lifted.ht": None,
    "hail/float_key.ht": None,
    "hail/unicode_key.ht": None,
    "hail/interval_key.ht": None,
    "hail/v17_codec_stream.ht": None,
    "hail/empty_partitions.ht": None,
    "hail/old/v1_1_0.mt": "row_idx",
    "hail/old/v1_2_0.mt": "row_idx",
    "hail/old/v1_0_0.mt": "row_idx",
}


@pytest.mark.parametrize("name", KEYED)
def test_random_key_ranges(compare, name, monkeypatch):
    monkeypatch.setattr(table, "TASK_BYTES", 8000)
    store, rng = shared(name) if "/" in name else HAIL / name, random.Random(name)
    expected = expected_of(store)
    key = KEYED[name] or expected["key"][0]
    values = [row[key] for row in expected["rows"] if row[key] is not None]
    if isinstance(values[0], dict) and "start" in values[0]:
        key, values = f"{key}.start", [value["start"] for value in values if value["start"] is not None]

    def condition():
        one, other = rng.choice(values), rng.choice(values)
        operator = rng.choice(["=", "=", "<", "<=", ">", ">="])
        if isinstance(one, dict):
            position = rng.choice(
                [f"{operator} {one['position']}", f"BETWEEN {one['position']} AND {other['position']}"]
            )
            return f"{key}.contig = {literal(one['contig'])} AND {key}.position {position}"
        cast = "::DOUBLE" if name == "hail/float_key.ht" else ""
        return f"{key} {operator} {literal(one)}{cast}"

    columns = key if "loci" in name else "*"
    for _ in range(6):
        compare(store, f"SELECT {columns} FROM t WHERE {' OR '.join(condition() for _ in range(rng.randint(1, 3)))}")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT info.MQ, freq[2].AF FROM t",
        "SELECT INFO.dp, t.info['gene'] FROM t WHERE info IS NOT NULL AND len(freq) = 3",
        "SELECT info IS NULL, freq[1] IS NULL, locus.position FROM t",
        "SELECT info.MQ FROM t ORDER BY info.DP, idx LIMIT 5",
        "SELECT info.MQ, info.* FROM t",
        "SELECT info.MQ, unnest(info) FROM t",
        "SELECT info.MQ, t FROM t",
        "SELECT info.MQ, COLUMNS('inf.') FROM t",
        "SELECT info.MQ, info.gene.lower() FROM t",
        "SELECT info.MQ, list_transform([1], lambda x: x + info.DP) FROM t",
        "SELECT freq[1].AC, list_transform(freq, lambda f: f.AF) FROM t",
        "SELECT freq[info.DP % 3 + 1].AC, info.MQ, freq[2:3][1].AF FROM t",
        "SELECT freq[1].AC, u.f.AF FROM t, unnest(freq) u(f)",
        "SELECT info.MQ, x FROM t, LATERAL (SELECT info.DP + 1 AS x)",
        "SELECT info.MQ, (SELECT info.DP) FROM t",
        "SELECT a.info.MQ, z FROM t a, (SELECT idx AS z FROM t WHERE idx < 3 AND (SELECT a.info.DP) > 5)",
        "SELECT info.MQ FROM t WHERE EXISTS (FROM range(9) r(n) WHERE n = info.DP)",
        "SELECT i.MQ FROM (SELECT info AS i FROM t WHERE info.DP > 5) WHERE i.gene = 'G1'",
        "SELECT i.MQ FROM (SELECT info AS i FROM t WHERE (SELECT info.DP) > 5)",
        "SELECT info AS i, (i).DP, info.MQ FROM t",
        "SELECT a.info.MQ, b.info.DP FROM t a JOIN t b USING (info)",
        "SELECT a.info.MQ FROM t a JOIN t b ON a.info.DP = b.idx",
        "SELECT max(info.MQ) FILTER (info.DP > 3), arg_min(info.gene, idx) FROM t GROUP BY locus.contig",
        "SELECT sum(info.MQ) OVER (PARTITION BY info.gene) FROM t QUALIFY rank() OVER (ORDER BY info.DP) < 30",
        "SELECT DISTINCT ON (info.gene) info.MQ FROM t ORDER BY idx",
        "SELECT info.MQ, #7 FROM t",
    ],
)
def test_nested_fields(compare, query):
    compare(VARIANTS, query)


def test_each_field_of_every_type_alone(compare, con):
    store = HAIL / "types_lz4.ht"
    for name in con.sql(f"FROM '{store}'").to_arrow().column_names:
        compare(store, f'SELECT "{name}" FROM t')
    compare(store, "SELECT span.start, cube.shape, call.phased, pair['1'], by_maybe[1].value, by_number[1] FROM t")
    compare(HAIL / "struct_of_arrays.ht", "SELECT points[1].y FROM t")


def test_unused_nested_fields_are_not_built(con, monkeypatch):
    built = set()
    array = partition.columns.array
    monkeypatch.setattr(partition.columns, "array", lambda d, step, n: built.add(step.type.kind) or array(d, step, n))
    con.register("m", VARIANTS)
    assert con.sql("SELECT max(info.MQ), max(freq[1].AF) FROM m").fetchall() == [(49.5, 0.49)]
    assert built == {"Struct", "Array", "Float64"}


@pytest.mark.parametrize(
    "query",
    [
        "FROM t WHERE s = 'S3'",
        "SELECT rsid, DP FROM t WHERE pheno.age > 35 AND s <> 'S2' AND locus.contig = 'chr2'",
        "SELECT count(*) FROM t WHERE s IN ('S1', 'nobody')",
        "SELECT count(*) FROM t WHERE s = 'nobody'",
        "SELECT s, AD[1] FROM t JOIN (VALUES ('S4'), ('S5')) v(s) USING (s)",
        "SELECT locus.position FROM t",
    ],
)
def test_entries(compare, query):
    compare(COHORT, query)


def test_counts_and_row_fields_need_few_files(con, tmp_path):
    store = shutil.copytree(COHORT, tmp_path / "c.mt")
    con.register("m", store)
    shutil.rmtree(store / "entries")
    assert con.sql("SELECT count(rsid), max(locus.position) FROM m.rows").fetchall() == [(120, 347)]
    shutil.rmtree(store / "rows" / "rows" / "parts")
    shutil.rmtree(store / "cols" / "rows" / "parts")
    assert con.sql("SELECT (SELECT count(*) FROM m.rows), (SELECT count(*) FROM m.cols)").fetchall() == [(120, 11)]


@pytest.mark.parametrize(
    "tail", ["", "GROUP BY ALL", "HAVING count(*) > 5", "USING SAMPLE 7 ROWS", ", range(2)", "LIMIT 0"]
)
def test_counts(compare, tail):
    compare(VARIANTS, f"SELECT count(*), count() AS n FROM t {tail}")


def test_a_count_keeps_its_name_and_type(con):
    result = con.sql("SELECT count(*) FROM t", tables={"t": VARIANTS})
    assert result.to_arrow().equals(con.sql("SELECT count(*) FROM range(900)").to_arrow())
    assert "counted from metadata" in result.explain()


def test_a_store_copied_without_its_index(compare, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "TASK_BYTES", 1000)
    store = shutil.copytree(VARIANTS, tmp_path / "v.ht", ignore=shutil.ignore_patterns("index"))
    assert compare(store, "FROM t WHERE locus.contig = 'chr10'").chunks_read == 1
    assert len(open_table(LocalLocation(str(store))).read(["idx"])) == 900


def test_an_index_that_goes_missing_loses_no_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "TASK_BYTES", 1000)
    store = shutil.copytree(VARIANTS, tmp_path / "v.ht")
    tasks = list(open_table(LocalLocation(str(store))).work(["idx"]).tasks)
    shutil.rmtree(store / "index")
    with pytest.raises(sciduck_nb.ReadError, match="idx is missing"):
        tasks[1](Shared())


def test_a_partition_comes_in_pieces_that_pickle(monkeypatch):
    monkeypatch.setattr(partition, "PIECE_BYTES", 1)
    monkeypatch.setattr("sciduck_nb.formats.hail.stream.WINDOW_BYTES", 2000)
    task, pieces = next(iter(open_table(LocalLocation(str(VARIANTS))).work(["idx"]).tasks)), []
    while task is not None:
        piece = pickle.loads(pickle.dumps(task))(Shared())
        pieces.append([value for batch in piece.batches for value in batch["idx"].to_pylist()])
        task = piece.rest
    assert len(pieces) > 5
    assert [value for piece in pieces for value in piece] == [r["idx"] for r in expected_of(VARIANTS)["rows"][:300]]
