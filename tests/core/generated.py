"""Seeded grids, and queries over them."""

import numpy as np
import pandas as pd
import xarray as xr


def grid(rng):
    sizes = {"time": rng.integers(1, 14), "lat": rng.integers(1, 8), "lon": rng.integers(1, 90)}
    order = {"up": lambda a: a, "down": lambda a: a[::-1], "shuffled": rng.permutation}
    dims = tuple(rng.permutation(list(sizes)).tolist())
    shape = tuple(sizes[dim] for dim in dims)

    def arranged(values):
        return order[rng.choice(list(order))](np.asarray(values))

    floats = rng.normal(rng.choice([0, 1e6]), 1, shape).astype(rng.choice(["f4", "f8"]))
    floats[rng.random(shape) < rng.choice([0, 0.3, 1], p=[0.3, 0.6, 0.1])] = np.nan
    kind = np.iinfo(rng.choice(["i1", "u1", "i2", "i4", "i8", "u8"]))
    dataset = xr.Dataset(
        {
            "v": (dims, floats),
            "u": (dims[::-1], rng.normal(0, 5, shape[::-1]).astype("f4")),
            "n": (dims, rng.integers(kind.min, kind.max, shape, dtype=kind.dtype, endpoint=True)),
            "k": (dims, rng.integers(-3, 4, shape).astype("i2")),
            "flag": (dims, rng.random(shape) < 0.7),
            "w": (("lat", "lon"), rng.random((sizes["lat"], sizes["lon"]))),
        },
        {
            "time": arranged(pd.date_range("2000-11-01", periods=sizes["time"], freq="20D")),
            "lat": arranged(np.arange(sizes["lat"]) * 10.5 - 31.5).astype(rng.choice(["f4", "f8"])),
            "lon": arranged(np.arange(sizes["lon"]) * 4),
            "zone": ("lat", rng.choice(["a", "b", "c"], sizes["lat"])),
            "depth": (("lat", "lon"), rng.integers(0, 5, (sizes["lat"], sizes["lon"]))),
        },
    )
    chunked = dataset.copy()
    for name in dataset.data_vars:
        if rng.random() < 0.7:
            chunks = {dim: int(rng.integers(max(1, sizes[dim] // 4), sizes[dim] + 1)) for dim in dataset[name].dims}
            chunked[name] = dataset[name].variable.chunk(chunks)
    return dataset, chunked


def small_tables(rng):
    places = {"lat": rng.integers(0, 7, 6) * 10.5 - 31.5, "lon": rng.integers(0, 12, 6) * 4, "name": list("ppqrst")}
    boxes = {"south": [-40, -15, 0, 500], "north": [0, 25, 60, 600], "west": [0, 10, 30, 0], "box": list("xyzy")}
    return {"places": pd.DataFrame(places), "boxes": pd.DataFrame(boxes)}


FILTERS = [
    "month(time) = 12", "time >= '2001-01-15'", "abs(lat) < 15", "lat BETWEEN -21 AND 10.5", "lon IN (0, 8, 40, 300)",
    "zone = 'a'", "zone <> 'b' OR lat > 0", "lon % 8 = 0", "lat > 1000", "lat + lon > 20", "depth = 2", "v > 0",
    "v IS NOT NULL", "v <> 0.5", "u BETWEEN -2 AND 3.5", "k = 1", "k > 0.5", "0 <= k", "flag", "NOT flag", "v IS NULL",
    "u * u > k", "u > lat", "w < 0.5 AND k < 9", "u > 100", "lon IN (SELECT lon FROM places)", "n > -1",
    "lat = (SELECT max(lat) FROM places)", "lon NOT IN (SELECT lon FROM places)", "u > (SELECT avg(lat) FROM places)",
]  # fmt: skip
KEYS = ["lat", "lon", "time", "month(time)", "floor(lat / 20)", "zone", "lon // 30", "lat > 0", "depth", "lat + lon"]
FOLDED = [
    "count(*)", "count(v)", "sum(v)", "avg(v)", "min(v)", "max(v)", "stddev(v)", "var_pop(v)", "var_samp(k)", "sum(n)",
    "avg(n)", "min(n)", "max(n)", "sum(k)", "bool_and(flag)", "bool_or(u > 9)", "count_if(flag)", "sum(k * 1.5)",
    "avg(k * 0.25)", "weighted_avg(v, cos(radians(lat)))", "weighted_avg(u, w)", "avg(sqrt(u * u + v * v))",
    "sum(u * cos(lat))", "avg(u) FILTER (WHERE lat > 0)", "count(*) FILTER (WHERE u > 0)", "max(time)", "avg(lat)",
    "sum(v) FILTER (WHERE flag AND lon < 20)", "max(time) FILTER (WHERE k = 3)", "sum(lon)", "stddev_pop(lon)",
    "min(zone)", "count(DISTINCT zone)", "avg(lat * lon)", "max(u) - min(u)", "avg((u > 0)::INT)",
    "max(k / k)", "sum(cos(lat)) FILTER (WHERE v IS NOT NULL)", "sum(CASE WHEN u > 1 THEN lat ELSE 0 END)",
    "avg(CASE WHEN v > 0 AND flag THEN lon END)", "count_if(v > 0)", "avg(v) FILTER (WHERE u BETWEEN -1 AND 4)",
    "stddev(lon) FILTER (WHERE k < 0)", "sum(CASE WHEN u > 8 THEN 1 ELSE 0 END)", "avg((v <= 0.5)::DOUBLE)",
    "count(zone)", "avg(u * nullif(sin(lon), 0))", "avg(w) + 0 * max(k)",
]  # fmt: skip
STREAMED = ["median(u)", "count(DISTINCT k)", "arg_max(lon, u)"]
JOINS = [
    ("JOIN places USING (lat, lon)", "name"),
    ("LEFT JOIN places USING (lat, lon)", "name"),
    ("JOIN boxes ON lat BETWEEN south AND north AND lon >= west", "box"),
    ("LEFT JOIN boxes ON lat BETWEEN south AND north", "box"),
    ("JOIN (SELECT lon, count(*) AS times FROM places GROUP BY lon) USING (lon)", "times"),
    ("SEMI JOIN places USING (lon)", "zone"),
    ("ANTI JOIN places USING (lon)", "zone"),
    ("CROSS JOIN (SELECT DISTINCT box FROM boxes)", "box"),
]
OUTER_JOINS = [("RIGHT JOIN boxes ON lat BETWEEN south AND north", "box"), ("FULL JOIN boxes ON lat = south", "box")]
SOURCES = [
    "ds",
    "ds",
    "ds",
    "(SELECT * FROM ds WHERE lon > 4) AS ds",
    "(SELECT * REPLACE (u + 1 AS u) FROM ds WHERE flag)",
]


def _some(rng, options, most, least=0):
    return rng.choice(options, rng.integers(least, most + 1), replace=False).tolist()


def _from_where(rng, joins):
    join, key = joins[rng.integers(len(joins))] if rng.random() < 0.35 else ("", None)
    filters = " AND ".join(f"({test})" for test in _some(rng, FILTERS, 2))
    return f"FROM {rng.choice(SOURCES)} {join} {'WHERE ' * bool(filters)}{filters}", key


def folded_query(rng, aggregates=FOLDED, joins=JOINS):
    source, joined = _from_where(rng, joins)
    keys = _some(rng, KEYS, 2) + [joined] * (joined is not None and rng.random() < 0.8)
    keys = list(dict.fromkeys(keys))
    calls = _some(rng, aggregates, 3, 1)
    items = [f"{key} AS g{number}" for number, key in enumerate(keys)] + calls
    ordinals = ", ".join(str(number + 1) for number in range(len(keys)))
    aliases = ", ".join(f"g{number}" for number in range(len(keys)))
    grouping = rng.choice(["ALL", ordinals, aliases, ", ".join(keys), f"ROLLUP ({aliases})"])
    if rng.random() < 0.15:
        items.append("sum(count(v)) OVER ()")
    having = " HAVING count(v) > 2" * (rng.random() < 0.15)
    query = f"SELECT {', '.join(items)} {source}" + (f" GROUP BY {grouping}" if keys else "") + having
    return rng.choice([query, query, f"WITH c AS ({query}) FROM c"])


def row_query(rng):
    source, _ = _from_where(rng, JOINS + OUTER_JOINS)
    columns = ", ".join(["time", "lat", "lon", *_some(rng, ["v", "u", "n", "flag", "w", "zone", "depth"], 3, 1)])
    ranking = f"{rng.choice(['v', 'k', 'u'])} {rng.choice(['', 'DESC'])}"
    return rng.choice(
        [
            f"SELECT {columns} {source}",
            f"SELECT {columns} {source} ORDER BY {ranking}, 1, 2, 3 LIMIT 7",
            f"SELECT DISTINCT zone, month(time) {source}",
            f"FROM (SELECT {columns}, rank() OVER (PARTITION BY lat ORDER BY lon) {source}) WHERE lat > 0 AND lon > 8",
            f"SELECT * FROM (SELECT lat, zone, avg(u) {source} GROUP BY ALL) WHERE lat >= 0",
            f"WITH c AS (SELECT {columns} {source}) FROM c WHERE lat > 0 UNION ALL FROM c WHERE lon < 9",
            f"WITH c AS (SELECT DISTINCT time, lat, lon, u {source}) "
            "SELECT a.lat, a.u - b.u FROM c a JOIN c b USING (time, lon) WHERE a.lat > 0 AND b.lat = -31.5",
        ]
    )
