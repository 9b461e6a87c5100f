"""Tables and a MatrixTable against warm Hail: HAIL_PYTHON=... python -m tests.benchmarks.hail_tables"""

import json
import math
import subprocess
import sys
import time
from pathlib import Path

import sciduck_nb
from tests.benchmarks.hail_peer import run_in_hail
from tests.benchmarks.harness import DATA, Report, timed
from tests.conftest import OFFLINE

FOLDER = DATA / "hail-partitioned"
SIDE = Path(__file__).with_name("hail_side.py")
V, G, M = (f"'{FOLDER / name}'" for name in ("variants.ht", "sites.ht", "genotypes.mt"))
GOALS = {"scans": 2, "lookups": 10, "first answer": 5}


def within(contig, start, end):
    return f"locus.contig = '{contig}' AND locus.position BETWEEN {start} AND {end}"


QUERIES = {
    "variants: sum of a field": f"SELECT sum(AF) FROM {V}",
    "variants: filter on three fields": f"SELECT count(rsid) FROM {V} WHERE AF > 0.05 AND alleles[1] = 'A'",
    "variants: mean by contig": f"SELECT max(af) FROM (SELECT avg(AF) AS af FROM {V} GROUP BY locus.contig)",
    "sites: one nested field": f"SELECT sum(info.MQ) FROM {G}",
    "sites: first frequency of passing": f"SELECT sum(freq[1].AF) FROM {G} WHERE len(filters) = 0",
    "sites: count by consequence": f"SELECT max(n) FROM (SELECT count(*) AS n FROM {G} GROUP BY vep.worst)",
    "genotypes: mean depth": f"SELECT avg(DP) FROM {M}",
    "genotypes: alternate alleles": f"SELECT sum(hail_n_alt_alleles(GT)) FROM {M}",
    "genotypes: hets by sample": f"SELECT max(n) FROM (SELECT count_if(hail_is_het(GT)) AS n FROM {M} GROUP BY s)",
    "genotypes: depth by variant": f"SELECT max(dp) FROM (SELECT avg(DP) AS dp FROM {M} GROUP BY idx)",
    "variants: 100 kb": f"SELECT sum(AF) FROM {V} WHERE {within('chr7', 55_000_000, 55_100_000)}",
    "variants: 100 windows": f"""SELECT sum(AF) FROM {V}
        JOIN (SELECT 'chr' || (n % 10 + 1) AS chrom, 900000 * n AS low FROM range(100) r(n))
        ON locus.contig = chrom AND locus.position BETWEEN low + 1 AND low + 20000""",
    "sites: 100 kb": f"SELECT sum(freq[1].AF) FROM {G} WHERE {within('chr3', 2_000_000, 2_100_000)}",
    "genotypes: 10 kb": f"SELECT sum(hail_n_alt_alleles(GT)) FROM {M} WHERE {within('chr5', 200_000, 210_000)}",
}


def ask_hail(action):
    """Hail logs to standard output too, so the answer is on a marked line."""
    return json.loads(run_in_hail(SIDE, action, FOLDER).partition("ANSWER ")[2].splitlines()[0])


def first_answers():
    """Seconds from starting Python to its exit after one sum, with numba's cache already written."""
    script = "import sys, sciduck_nb; print(sciduck_nb.sql(sys.argv[1]).fetchall()[0][0])"
    command = [sys.executable, "-c", script, QUERIES["variants: sum of a field"]]
    ours = timed(lambda: float(subprocess.check_output(command)))
    start = time.perf_counter()
    answer = ask_hail("first")
    return ours, (time.perf_counter() - start, answer)


def report(suite, timings):
    table = Report(suite, ["sciduck_nb", "Hail"])
    for name, (ours, answer), (theirs, expected) in timings:
        assert math.isclose(answer, expected, rel_tol=1e-9), (name, answer, expected)
        table.add(name, {"sciduck_nb": ours, "Hail": theirs})
    table.ratio("sciduck_nb", "Hail", GOALS[suite])


def main():
    if not (FOLDER / "genotypes.mt" / "_SUCCESS").exists():
        run_in_hail(SIDE, "make", FOLDER)
    with sciduck_nb.connect(**OFFLINE) as con:

        def ours(name):
            return timed(lambda: con.sql(QUERIES[name]).fetchall()[0][0])

        for suite, theirs in ask_hail("warm").items():
            report(suite, [(name, ours(name), timing) for name, timing in theirs.items()])
    report("first answer", [("new process", *first_answers())])


if __name__ == "__main__":
    main()
