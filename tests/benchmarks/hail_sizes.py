"""Tables of 500 and 5,000 partitions, and BlockMatrices of Pan-UKB's shape and a tenth of its side. Hail is not needed.

The peer of a table is DuckDB on the same rows, in as many Parquet files. That of a matrix is parsing its metadata.
Each size runs in a process of its own, and takes its peak memory before its peer runs.
"""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import sciduck_nb
from sciduck_nb.formats.hail import metadata
from tests.benchmarks.hail_writer import write_table
from tests.benchmarks.harness import DATA, peak_megabytes, timed
from tests.blockmatrix_format.writer import add_checksums, block_bytes, write_metadata
from tests.conftest import OFFLINE

FOLDER = DATA / "hail-sizes"
ROWS, BLOCK, BAND, PAN_UKB_SIDE = 1000, 4096, 18, 23_960_350
ON_TABLE = {
    "open": "SELECT count(*) FROM (DESCRIBE FROM {})",
    "count": "SELECT count(*) FROM {}",
    "look-up": "SELECT sum(AF) FROM {} WHERE locus.contig = 'chr1' AND locus.position BETWEEN 7000000 AND 7010000",
    "scan": "SELECT sum(AF) FROM {}",
}


def make_table(partitions):
    positions = np.arange(1, 40 * ROWS * partitions, 40, dtype=np.int32).reshape(partitions, ROWS)
    values = np.random.default_rng(0).random(positions.shape)
    (folder := FOLDER / f"{partitions}.parquet").mkdir(parents=True, exist_ok=True)
    for number, (along, frequencies) in enumerate(zip(positions, values, strict=True)):
        loci = pa.StructArray.from_arrays([pa.repeat("chr1", ROWS), along], ["contig", "position"])
        pq.write_table(pa.table({"locus": loci, "AF": frequencies}), folder / f"{number}.parquet")
    write_table(FOLDER / f"{partitions}.ht", positions, values)


def on_table(partitions):
    con, plain = sciduck_nb.connect(**OFFLINE), duckdb.connect(config=OFFLINE)
    plain.execute("SET enable_progress_bar = false")

    def ask(name):
        if name == "open":
            metadata._parse_once.cache_clear()
        return con.sql(ON_TABLE[name].format(f"'{FOLDER}/{partitions}.ht'")).fetchall()

    ours, peak, seconds = {name: timed(lambda: ask(name)) for name in ON_TABLE}, peak_megabytes(), {}
    for name, query in ON_TABLE.items():
        peer, answer = timed(lambda: plain.sql(query.format(f"'{FOLDER}/{partitions}.parquet/*.parquet'")).fetchall())
        np.testing.assert_allclose(ours[name][1], answer)
        seconds[name] = ours[name][0], peer
    return seconds, peak


def make_matrix(side):
    """A band of blocks, of which only the last is written."""
    down = -(-side // BLOCK)
    numbers = [column * down + row for column in range(down) for row in range(max(0, column + 1 - BAND), column + 1)]
    names = [f"part-{place:06}-{place}-0-0-{number:036}" for place, number in enumerate(numbers)]
    write_metadata(path := FOLDER / f"{side}.bm", (side, side), BLOCK, numbers, names)
    (path / "parts" / names[-1]).write_bytes(block_bytes(np.eye(side - (down - 1) * BLOCK), True))


def on_matrix(side):
    con, path = sciduck_nb.connect(**OFFLINE), FOLDER / f"{side}.bm"
    queries = {
        "open": (f"SELECT count(*) FROM (DESCRIBE FROM '{path}')", 3),
        "one cell": (f"SELECT value FROM '{path}' WHERE row_idx = {side - 5} AND col_idx = {side - 5}", 1),
    }
    ours = {name: timed(lambda: con.sql(query).fetchall()[0][0]) for name, (query, _) in queries.items()}
    assert all(ours[name][1] == answer for name, (_, answer) in queries.items())
    peak, peer = peak_megabytes(), timed(lambda: json.loads((path / "metadata.json").read_bytes()))[0]
    return {name: (seconds, peer) for name, (seconds, _) in ours.items()}, peak


def main():
    suites = [
        ("partitions", "ht", (500, 5000), make_table, on_table),
        ("a side", "bm", (PAN_UKB_SIDE // 10, PAN_UKB_SIDE), make_matrix, on_matrix),
    ]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for unit, suffix, sizes, make, measure in suites:
            for size in sizes:
                if not (FOLDER / f"{size}.{suffix}" / "_SUCCESS").exists():
                    pool.submit(make, size).result()
                add_checksums(FOLDER / f"{size}.{suffix}")
            (small, small_peak), (large, large_peak) = pool.map(measure, sizes)
            print(f"\n| | {sizes[0]:,} {unit} | peer | {sizes[1]:,} {unit} | peer | growth |\n{'|---' * 6}|")
            for name in small:
                cells = " | ".join(f"{seconds:.3f}" for seconds in (*small[name], *large[name]))
                print(f"| {name} | {cells} | {large[name][0] / small[name][0]:.1f}x |")
            print(f"| peak MB | {small_peak} | | {large_peak} | | {large_peak / small_peak:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
