"""`hail_ld_materialize` on 24 loci with 38.5M pairs, and on one locus of 200 variants, against warm Hail.

HAIL_PYTHON=... python -m tests.benchmarks.ld
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import sciduck_nb
from sciduck_nb.formats.ld.outputs import LD_ENCODING
from tests.benchmarks.hail_peer import run_in_hail
from tests.benchmarks.harness import DATA, REPEATS, Report, timed
from tests.blockmatrix_format.writer import add_checksums, block_bytes, write_metadata
from tests.conftest import OFFLINE

PEER = Path(__file__).with_name("ld_in_hail.py")
FOLDER = DATA / "ld"
TABLE, MATRIX = FOLDER / "variants.ht", FOLDER / "band.bm"
#: The band is as wide as a block. To spare the disk it is stored only for the first variants, where the loci are.
VARIANTS, SPACING, BLOCK, BLOCKS_STORED = 1_000_000, 100, 4096, 8
LOCUS_SIZES = [3131, *np.linspace(900, 2400, 23).astype(int)]
#: In a new process, printing its peak resident memory.
PEAK = """
import sys, sciduck_nb
sciduck_nb.sql(sys.argv[1], sys.argv[2:])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
QUERY = "FROM hail_ld_materialize(?, ?, ?, ?, ?)"


def write_band(rng):
    down = -(-VARIANTS // BLOCK)
    blocks = [(row, column) for column in range(BLOCKS_STORED) for row in (column - 1, column) if row >= 0]
    names = [f"part-{place}" for place in range(len(blocks))]
    write_metadata(MATRIX, (VARIANTS, VARIANTS), BLOCK, [column * down + row for row, column in blocks], names)
    for name, (row, column) in zip(names, blocks, strict=True):
        values = (np.triu if row == column else np.tril)(rng.uniform(-1, 1, (BLOCK, BLOCK)))
        (MATRIX / "parts" / name).write_bytes(block_bytes(values, row_major=True))


def request(name, first, count, rng):
    """Four in five variants of a window, a tenth of them with their alleles swapped."""
    width = count * 5 // 4
    ids = []
    for idx in first + rng.choice(width, count, replace=False):
        alleles = ["ACGT"[idx % 4], "ACGT"[(idx + 1) % 4]][:: -1 if rng.random() < 0.1 else 1]
        ids.append("_".join(["chr1", str((idx + 1) * SPACING), *alleles]))
    return {"locus_id": name, "locus": f"chr1:{first * SPACING}-{(first + width) * SPACING}", "variant_ids": ids}


def generate():
    if (FOLDER / "all.parquet").exists():
        return
    rng = np.random.default_rng(0)
    write_band(rng)
    run_in_hail(PEER, "table", TABLE, VARIANTS, SPACING)
    pq.write_table(pa.Table.from_pylist([request("one", 10_000, 200, rng)]), FOLDER / "one.parquet")
    loci = [request(f"locus_{n:02}", 1 + 1220 * n, size, rng) for n, size in enumerate(rng.permutation(LOCUS_SIZES))]
    pq.write_table(pa.Table.from_pylist(loci), FOLDER / "all.parquet")


def arguments(name):
    outputs = (FOLDER / f"ours-{name}.{kind}.parquet" for kind in ("ld", "status"))
    return list(map(str, [TABLE, MATRIX, FOLDER / f"{name}.parquet", *outputs]))


def digest(path):
    """Depends on the rows and on their order."""
    query = "SELECT count(*), bit_xor(hash(*COLUMNS(*))) FROM read_parquet(?, file_row_number = true)"
    return duckdb.connect(config=OFFLINE).execute(query, [str(path)]).fetchall()


def main():
    generate()
    add_checksums(MATRIX)
    with sciduck_nb.connect(**OFFLINE) as con:
        ours = {name: timed(lambda: con.sql(QUERY, arguments(name)).fetchall()[0][0]) for name in ("one", "all")}
    start = time.perf_counter()
    peak = int(subprocess.check_output([sys.executable, "-c", PEAK, QUERY, *arguments("all")])) * 1024
    print(f"In a new process: {time.perf_counter() - start:.1f} s, peak {peak / 1e6:.0f} MB (goal 1000 MB)")
    hail = json.loads(run_in_hail(PEER, "ld", TABLE, MATRIX, FOLDER, REPEATS, json.dumps(LD_ENCODING)).splitlines()[-1])
    for name, goal in (("all", 2), ("one", 10)):
        for kind in ("ld", "status"):
            assert digest(FOLDER / f"ours-{name}.{kind}.parquet") == digest(FOLDER / f"hail-{name}.{kind}.parquet")
        report = Report("Request", ["sciduck_nb", "Hail"])
        report.add(f"{ours[name][1]:,} pairs", {"sciduck_nb": ours[name][0], "Hail": hail[name][0]})
        report.ratio("sciduck_nb", "Hail", goal)


if __name__ == "__main__":
    main()
