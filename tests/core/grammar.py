"""Seeded queries of many kinds, nested at random, with constants drawn from the table `ds` itself.

No answer depends on the order of rows, or on the last digits of a sum.
"""

import string

import pandas as pd

from tests.core.generated import FOLDED, JOINS, KEYS, OUTER_JOINS, STREAMED

COLUMNS = ["time", "lat", "lon", "zone", "depth", "v", "u", "n", "k", "flag", "w"]
#: `w` is broadcast, so a query of it alone would mean a smaller table.
COMPARED = ["time", "lat", "lat", "lon", "lon", "lon", "zone", "zone", "depth", "v", "u", "n", "k"]

# In a template, $lat and the like are values of that column, $x is a column, $c is a value of $x, and the other
# names are rules. Each is drawn afresh wherever it stands.
RULES = {
    "op": ["=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"],
    "maybe_not": ["", "", "NOT"],
    "order": ["", "DESC", "NULLS FIRST", "DESC NULLS FIRST"],
    "count": ["0", "1", "3", "7", "40", "5 OFFSET 4"],
    "axis": ["time", "lat", "lon", "zone"],
    "value": ["v", "u", "k", "n"],
    "key": [*KEYS, "nullif(lon, $lon)", "lon > $lon", "date_trunc('month', time)", "if(lat > $lat, zone, NULL)"],
    "test": [
        *["$x $op $c"] * 6, "$c $op $x", "$x $maybe_not BETWEEN $c AND $c", "$x $maybe_not IN ($c, $c, $c)",
        "$x $maybe_not IN ($c, NULL)", "$x IS $maybe_not NULL", "$x $op NULL", "($test OR $test)", "($test AND $test)",
        "NOT ($test)", "($test) IS NOT TRUE", "coalesce($x, $c) $op $c", "$maybe_not flag", "false", "lon > 1e9",
        "zone = $zone AND lon BETWEEN $lon AND $lon", "(zone, lon) $op ($zone, $lon)", "lon $op $lon + 0.5",
        "month(time) $op 12", "lat + lon $op $lat + $lon", "u $op k", "v $op 'nan'::DOUBLE", "u $op '-inf'::FLOAT",
        "isnan(k / k)", "k / k $op 1", "$value $op 0", "abs(u) $op 2", "lon::VARCHAR LIKE '%2%'", "w < 0.5 AND k < 9",
        "lon $maybe_not IN (SELECT lon FROM places)", "(lat, lon) IN (SELECT lat, lon FROM places)",
        "lon $maybe_not IN (SELECT lon FROM ds WHERE $test)", "$x $op (SELECT max($x) FROM ds WHERE $test)",
        "lat > ALL (SELECT south FROM boxes WHERE box = 'y')", "lon < ANY (SELECT lon FROM places)",
        "$maybe_not EXISTS (FROM (SELECT lon AS there FROM places) WHERE there = lon)",
        "$maybe_not EXISTS (FROM ds WHERE $test)",
    ],
    "where": ["", "WHERE $test", "WHERE $test", "WHERE $test AND $test"],
    "aggregate": [
        *FOLDED, *STREAMED[:2], "median(lat)", "quantile_disc(lon, 0.3)", "count(DISTINCT lon)", "count(DISTINCT time)",
        *["count(*) FILTER ($test)", "avg($value) FILTER ($test)", "max($x)", "min($x) FILTER ($test)"] * 3,
        "sum(CASE WHEN $test THEN k END)", "sum(coalesce(v, 1))", "count($x)", "min(k / k)", "avg(k / k)",
        "count(k / k)", "list(DISTINCT zone ORDER BY zone)", "sum(DISTINCT lon)", "count(*) - count(v)",
        "bool_or($test)",
    ],
    "exact": ["count(*)", "count(v)", "max(u)", "min(v)", "sum(k)", "max(lon)", "count(*) FILTER ($test)"],
    # Each of these has the columns of `ds`.
    "table": [
        *["ds"] * 14,
        *["(SELECT $all FROM $table $where)"] * 3,
        "(SELECT * REPLACE (-u AS u, lon + 4 AS lon) FROM $listed $where)",
        "(SELECT * REPLACE (nullif(lat, $lat) AS lat, coalesce(v, 0) AS v) FROM $listed)",
        "(SELECT * REPLACE (lag(u) OVER (PARTITION BY lat, lon ORDER BY $all) AS u) FROM $listed)",
        "(SELECT $all FROM $table $where QUALIFY rank() OVER (PARTITION BY $axis ORDER BY $x $order) < 3)",
        "(SELECT $all FROM $table $where ORDER BY $x $order, $all LIMIT $count)",
        "(SELECT DISTINCT $all FROM $table $where)",
        "(SELECT DISTINCT ON ($axis) $all FROM $table ORDER BY $all)",
        "(SELECT $all FROM $table $where $combine SELECT $all FROM $table $where)",
        "(WITH c AS $kept (SELECT $all FROM $table $where) FROM c $where)",
        "(SELECT $all FROM $table SEMI JOIN places USING (lon))",
        "(SELECT $all FROM places $side JOIN $listed USING (lat, lon))",
        "(SELECT t.* FROM $listed t JOIN places p ON t.lon = p.lon AND p.name <> 'q')",
        "(SELECT * EXCLUDE (top) REPLACE (u - top AS u) FROM $listed "
        "JOIN (SELECT lat, max(u) AS top FROM $table $where GROUP BY lat) USING (lat))",
    ],
    "listed": ["(SELECT $all FROM $table)"],
    "all": [", ".join(COLUMNS)],
    "combine": ["UNION ALL", "UNION ALL", "UNION", "INTERSECT", "EXCEPT", "EXCEPT ALL", "INTERSECT ALL"],
    "kept": ["", "", "MATERIALIZED", "NOT MATERIALIZED"],
    "side": ["", "", "LEFT", "RIGHT", "FULL"],
    "grouping": ["ALL", "a, b", "ROLLUP (a, b)", "CUBE (a, b)", "GROUPING SETS ((a), (b), ())"],
    "joined": [f"$table {join} $where" for join, _ in JOINS + OUTER_JOINS],
    "labelled": [
        *(f"{key} AS a, $key AS b, $aggregate, $aggregate FROM $table {join}" for join, key in JOINS + OUTER_JOINS),
        "name AS a, $key AS b, $aggregate FROM places $side JOIN $table USING (lat, lon)",
        "name AS a, lon AS b, count(v), max(u), count(*) FROM places LEFT JOIN $table USING (lon)",
        "name AS a, box AS b, $aggregate FROM $table JOIN places USING (lat, lon) $side JOIN boxes ON lat >= south",
    ],
    "query": [
        "SELECT $aggregate, $aggregate FROM $table $where",
        "SELECT $aggregate FROM $joined",
        *["SELECT $key AS a, $key AS b, $aggregate, $aggregate FROM $table $where GROUP BY $grouping"] * 2,
        "SELECT $key AS a, median(lon), count(DISTINCT lat), approx_count_distinct(time), $exact "
        "FROM $joined GROUP BY a",
        "WITH j AS (FROM $listed t $side JOIN places p ON t.lon = p.lon) "
        "SELECT name, lat_1, $exact FROM j $where GROUP BY ALL",
        *["SELECT $labelled $where GROUP BY $grouping"] * 3,
        "SELECT $key AS a, $exact AS e FROM $table $where GROUP BY a HAVING $exact > 1 "
        "ORDER BY e $order, a LIMIT $count",
        "SELECT $key AS a, $exact AS e, lag(e) OVER (ORDER BY a) FROM $table $where GROUP BY a",
        "SELECT $key AS a, $key AS b, $aggregate FROM $table GROUP BY a, b "
        "QUALIFY rank() OVER (PARTITION BY a ORDER BY $exact) = 1",
        "SELECT $value AS a, $aggregate FROM $table $where GROUP BY a",
        "FROM (SELECT lat, lon, zone, $aggregate FROM $table GROUP BY ROLLUP (lat, lon, zone)) WHERE lon $op $lon",
        "SELECT max(e), count(*) FROM (SELECT $key, $exact AS e FROM $table $where GROUP BY 1)",
        "WITH c AS $kept (SELECT $all, name FROM $table $side JOIN places USING (lat, lon) $where) "
        "SELECT name, $key, $aggregate FROM c $where GROUP BY ALL",
        "SELECT b, $aggregate FROM (SELECT t.*, upper(box) AS b FROM $listed t $side JOIN boxes "
        "ON t.lat BETWEEN south AND north $where) $where GROUP BY b",
        "WITH j AS (SELECT t.*, box, u * 2 AS twice FROM $listed t $side JOIN boxes ON lat < north), "
        "c AS (SELECT $all, box AS a, twice AS u2 FROM j $where) "
        "SELECT a, $key AS b, max(u2) AS u, $exact AS box FROM c $where GROUP BY $grouping HAVING $exact > 0",
        "SELECT lon, max(u) AS u, $exact AS lat FROM (SELECT -lon AS lon, -u AS u, lat, zone, time, depth, v, n, k, "
        "flag, w FROM $table JOIN boxes ON lon >= west) $where GROUP BY lon ORDER BY u, lat, lon LIMIT $count",
        "SELECT $x, $axis, k FROM $table $where",
        "SELECT lon, $x, k FROM $joined",
        "SELECT $x AS a, $x AS b FROM $table $where ORDER BY a $order, b LIMIT $count",
        "SELECT count(*) FROM (SELECT k FROM $table $where LIMIT $count)",
        "SELECT DISTINCT $key, $key FROM $table $where",
        "SELECT DISTINCT ON (a) $key AS a, $axis AS b FROM $table $where ORDER BY a, b $order",
        "SELECT $axis, sum(k) OVER (PARTITION BY $key ORDER BY $axis) FROM $table $where",
        "SELECT lat, lon FROM $table $where $combine SELECT lat, lon FROM places",
        "SELECT $x FROM $table $where $combine SELECT $x FROM $table $where",
        "SELECT name, (SELECT $exact FROM $table t WHERE t.lon = places.lon) AS e FROM places",
        "SELECT name, e FROM places, LATERAL (SELECT $exact AS e FROM $table t WHERE t.lat <= places.lat)",
        "SELECT name, e FROM places ASOF JOIN (SELECT lon, $exact AS e FROM $table $where GROUP BY lon) USING (lon)",
        "SELECT a.zone, count(*), avg(a.u - b.u) FROM (FROM $listed $where) a $side JOIN (FROM $listed $where) b "
        "USING (time, lat, lon) GROUP BY 1",
        "PIVOT (SELECT zone, lat, lon, u FROM $table $where) ON zone IN ($zone AS z, 'none') "
        "USING max(u), count(*) GROUP BY lat",
        "PIVOT (SELECT lon % 3 AS third, $key AS a, $value AS e FROM $table $where) ON third IN (0, 1, 2) USING avg(e)",
        "PIVOT $table ON (lat > $lat) IN (true, false) USING sum(k) AS total, min(v) GROUP BY lon",
        "UNPIVOT (SELECT lon, v::DOUBLE AS v, u::DOUBLE AS u FROM $table $where) ON v, u",
    ],
}  # fmt: skip
#: Past this depth a rule takes its first choice, which ends the recursion.
DEEPEST = 4


class Grammar:
    def __init__(self, rng, reference):
        self.rng, self.values = rng, {}
        self.types = {name: type for name, type, *_ in reference.execute("DESCRIBE ds").fetchall()}
        for name in COLUMNS:
            found = reference.execute(f"SELECT DISTINCT {name}::VARCHAR FROM ds WHERE {name} IS NOT NULL ORDER BY 1")
            self.values[name] = [text for (text,) in found.fetchall()] or ["2000-01-01" if name == "time" else "0"]

    def _pick(self, options):
        return options[self.rng.integers(len(options))]

    def _constant(self, name):
        text, type = self._pick(self.values[name]), self.types[name]
        # A DOUBLE meets a float32 coordinate by a rule of our own, so short numbers are left as DECIMAL.
        plain = type.endswith(("INT", "INTEGER")) or (text[-1].isdigit() and len(text) < 8 and "e" not in text)
        return f"({text})" if plain and type != "VARCHAR" else f"'{text}'::{type}"

    def expand(self, template="$query", depth=0):
        column = self._pick(COMPARED)

        def replace(match):
            name = match["named"]
            if name in RULES:
                ends = depth >= DEEPEST and name in ("test", "table", "where")
                return self.expand(RULES[name][0] if ends else self._pick(RULES[name]), depth + 1)
            return column if name == "x" else self._constant(column if name == "c" else name)

        return string.Template.pattern.sub(replace, template)

    def small_tables(self):
        def drawn(name, count):
            return [float(self._pick(self.values[name])) for _ in range(count)]

        lons = pd.array([*drawn("lon", 5), 9999, None], "Int64")
        lats = pd.array(drawn("lat", 7), "f4" if self.types["lat"] == "FLOAT" else "f8")
        places = {"lat": lats, "lon": lons, "name": list("ppqrstu")}
        boxes = {"south": [*drawn("lat", 3), 500], "north": [*drawn("lat", 3), 600], "west": drawn("lon", 4)}
        return {"places": pd.DataFrame(places), "boxes": pd.DataFrame(boxes | {"box": list("xyzy")})}
