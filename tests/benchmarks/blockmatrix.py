"""Scans, aggregates and look-ups of an 8192 x 8192 BlockMatrix, against warm Hail.

HAIL_PYTHON=... python -m tests.benchmarks.blockmatrix
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import sciduck_nb
from sciduck_nb.hail import read_blockmatrix
from tests.benchmarks.hail_peer import run_in_hail
from tests.benchmarks.harness import DATA, REPEATS, Report, timed
from tests.blockmatrix_format.writer import add_checksums, write_matrix
from tests.conftest import OFFLINE

PEER = Path(__file__).with_name("ld_in_hail.py")
SCANS = {
    "sum": "SELECT sum(value) FROM m",
    "row sums": "SELECT sum(value) FROM m GROUP BY row_idx ORDER BY row_idx",
    "column sums": "SELECT sum(value) FROM m GROUP BY col_idx ORDER BY col_idx",
    "sum of squares": "SELECT sum(value * value) FROM m",
    "cells over a threshold": "SELECT value FROM m WHERE value > 4.5 ORDER BY row_idx, col_idx",
}
LOOKUPS = {
    "one cell": "SELECT value FROM m WHERE row_idx = 5000 AND col_idx = 6000",
    "100 x 100 window": """
        SELECT value FROM m WHERE row_idx BETWEEN 5000 AND 5099 AND col_idx BETWEEN 6000 AND 6099
        ORDER BY row_idx, col_idx""",
}


def matrix():
    """Normal values, which do not compress, in Hail's default column-major order."""
    path = DATA / "square.bm"
    if not (path / "parts/part-3").exists():
        write_matrix(path, np.random.default_rng(0).normal(size=(8192, 8192)), 4096)
    add_checksums(path)
    return path


def measure(path):
    with sciduck_nb.connect(**OFFLINE) as con:
        con.register("m", path)
        runs = {
            name: timed(lambda: con.sql(query).to_arrow()[0].to_numpy()) for name, query in (SCANS | LOOKUPS).items()
        }
    runs["diagonal, through dask"] = timed(lambda: np.diagonal(read_blockmatrix(path)).compute())
    start = time.perf_counter()
    program = "import sys, sciduck_nb; print(sciduck_nb.sql(sys.argv[1], tables={'m': sys.argv[2]}).fetchall()[0][0])"
    answer = float(subprocess.check_output([sys.executable, "-c", program, SCANS["sum"], path]))
    return runs | {"first answer": (time.perf_counter() - start, [answer])}


def main():
    path = matrix()
    ours = measure(path)
    hail = json.loads(run_in_hail(PEER, "scan", path, REPEATS, time.time()).splitlines()[-1])
    for title, names, goal in (
        ("Scan", [*SCANS, "diagonal, through dask"], 2),
        ("Look-up", LOOKUPS, 10),
        ("New process", ["first answer"], 5),
    ):
        report = Report(title, ["sciduck_nb", "Hail"])
        for name in names:
            np.testing.assert_allclose(ours[name][1], hail[name][1], 1e-9, 1e-7)
            report.add(name, {"sciduck_nb": ours[name][0], "Hail": hail[name][0]})
        report.ratio("sciduck_nb", "Hail", goal)


if __name__ == "__main__":
    main()
