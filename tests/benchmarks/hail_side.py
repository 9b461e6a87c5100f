"""Hail's half of `hail_tables`. It runs in Hail's environment: `make FOLDER`, `first FOLDER` or `warm FOLDER`."""

import json
import os
import statistics
import sys
import tempfile
import time

import hail as hl

CONTIGS = [f"chr{number}" for number in range(1, 11)]


def keyed_variants(count):
    t = hl.utils.range_table(count).key_by()
    bases, each = hl.literal(["A", "C", "G", "T"]), count // len(CONTIGS)
    locus = hl.locus(hl.literal(CONTIGS)[t.idx // each], 1 + t.idx % each * 200 + hl.rand_int32(200), "GRCh38")
    t = t.annotate(locus=locus, base=hl.rand_int32(4))
    return t.annotate(alleles=[bases[t.base], bases[(t.base + 1) % 4]]).drop("base")


def write(data, path, partitions):
    """Rows keyed without a shuffle come out as one partition, which would leave Hail a single core."""
    read = hl.read_table if isinstance(data, hl.Table) else hl.read_matrix_table
    with tempfile.TemporaryDirectory() as folder:
        data.write(f"{folder}/whole")
        read(f"{folder}/whole", _n_partitions=partitions).write(path, overwrite=True)
    assert read(path).n_partitions() == partitions


def make(folder):
    t = keyed_variants(5_000_000)
    rsid = hl.or_missing(hl.rand_bool(0.7), "rs" + hl.str(hl.rand_int32(10**9)))
    t = t.annotate(rsid=rsid, AF=hl.rand_unif(0, 1) ** 4, idx=hl.int64(t.idx))
    write(t._key_by_assert_sorted("locus", "alleles"), f"{folder}/variants.ht", 16)

    def maybe(value):
        return hl.or_missing(hl.rand_bool(0.9), value)

    def frequency(_):
        return hl.bind(lambda n: hl.struct(AC=n, AF=maybe(n / 3e4), AN=29000 + hl.rand_int32(999), hom=n // 9), count())

    def count():
        return hl.int(hl.rand_unif(0, 1) ** 8 * 3000)

    def consequence(_):
        terms = hl.literal(["intron_variant", "missense_variant", "synonymous_variant", "stop_gained"])
        gene = "GENE" + hl.str(t.idx // 50)
        return hl.struct(gene_symbol=gene, terms=[terms[hl.rand_int32(4)]], score=maybe(hl.rand_unif(0, 1)))

    t = keyed_variants(300_000)
    histogram = hl.struct(
        edges=hl.range(21).map(lambda e: e * 5.0), counts=hl.range(20).map(lambda _: hl.int64(count()))
    )
    t = t.annotate(
        freq=hl.range(40).map(frequency),
        filters=hl.if_else(hl.rand_bool(0.2), hl.set(["AC0"]), hl.empty_set(hl.tstr)),
        info=hl.struct(**{name: maybe(hl.rand_norm(40, 9)) for name in ["MQ", "QD", "FS", "SOR", "VQSLOD", "RankSum"]}),
        vep=hl.struct(worst=consequence(0).terms[0], transcripts=hl.range(1 + hl.rand_int32(6)).map(consequence)),
        depth_histogram=histogram,
    )
    write(t._key_by_assert_sorted("locus", "alleles"), f"{folder}/sites.ht", 8)

    t = keyed_variants(20_000).annotate(p=hl.rand_unif(0, 0.7) ** 2)

    def entry(_):
        call = hl.call(hl.int(hl.rand_bool(t.p)), hl.int(hl.rand_bool(t.p)))
        fields = hl.struct(GT=maybe(call), AD=[hl.rand_int32(30), hl.rand_int32(30)], DP=hl.rand_int32(60))
        return hl.or_missing(hl.rand_bool(0.98), fields.annotate(GQ=hl.rand_int32(100)))

    t = t.annotate(entries=hl.range(1000).map(entry))._key_by_assert_sorted("locus", "alleles")
    t = t.annotate_globals(cols=hl.range(1000).map(lambda c: hl.struct(s="S" + hl.str(c))))
    write(t._unlocalize_entries("entries", "cols", ["s"]), f"{folder}/genotypes.mt", 8)


def queries(folder):
    """Each gives one number. The stores are opened outside the timing, which favours Hail."""
    v, g = hl.read_table(f"{folder}/variants.ht"), hl.read_table(f"{folder}/sites.ht")
    m, agg = hl.read_matrix_table(f"{folder}/genotypes.mt"), hl.agg

    def within(data, *spans):
        intervals = [hl.Interval(hl.Locus(c, a, "GRCh38"), hl.Locus(c, b, "GRCh38"), True, True) for c, a, b in spans]
        return hl.filter_intervals(data, intervals)

    def total(table, value):
        return table.aggregate(agg.sum(value(table)))

    def alt_alleles(matrix):
        return matrix.aggregate_entries(agg.sum(matrix.GT.n_alt_alleles()))

    def busiest_sample():
        cols = m.annotate_cols(n=agg.count_where(m.GT.is_het())).cols()
        return cols.aggregate(agg.max(cols.n))

    def depth_by_variant():
        rows = m.annotate_rows(depth=agg.mean(m.DP)).rows()
        return rows.aggregate(agg.max(rows.depth))

    windows = [(CONTIGS[n % 10], 900_000 * n + 1, 900_000 * n + 20_000) for n in range(100)]
    return {
        "scans": {
            "variants: sum of a field": lambda: total(v, lambda t: t.AF),
            "variants: filter on three fields": lambda: v.aggregate(
                agg.count_where((v.AF > 0.05) & (v.alleles[0] == "A") & hl.is_defined(v.rsid))
            ),
            "variants: mean by contig": lambda: max(v.aggregate(agg.group_by(v.locus.contig, agg.mean(v.AF))).values()),
            "sites: one nested field": lambda: total(g, lambda t: t.info.MQ),
            "sites: first frequency of passing": lambda: g.aggregate(
                agg.filter(hl.len(g.filters) == 0, agg.sum(g.freq[0].AF))
            ),
            "sites: count by consequence": lambda: max(g.aggregate(agg.counter(g.vep.worst)).values()),
            "genotypes: mean depth": lambda: m.aggregate_entries(agg.mean(m.DP)),
            "genotypes: alternate alleles": lambda: alt_alleles(m),
            "genotypes: hets by sample": busiest_sample,
            "genotypes: depth by variant": depth_by_variant,
        },
        "lookups": {
            "variants: 100 kb": lambda: total(within(v, ("chr7", 55_000_000, 55_100_000)), lambda t: t.AF),
            "variants: 100 windows": lambda: total(within(v, *windows), lambda t: t.AF),
            "sites: 100 kb": lambda: total(within(g, ("chr3", 2_000_000, 2_100_000)), lambda t: t.freq[0].AF),
            "genotypes: 10 kb": lambda: alt_alleles(within(m, ("chr5", 200_000, 210_000))),
        },
    }


def timed(run):
    run()
    seconds = []
    for _ in range(int(os.environ.get("SCIDUCK_BENCH_REPEATS", 3))):
        start = time.perf_counter()
        answer = run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), answer


def main(action, folder):
    hl.init(master=f"local[{os.cpu_count()}]", quiet=True, log=os.devnull, global_seed=0)
    if action == "make":
        make(folder)
    elif action == "first":
        table = hl.read_table(f"{folder}/variants.ht")
        print("ANSWER", table.aggregate(hl.agg.sum(table.AF)))
    else:
        timings = {suite: {name: timed(run) for name, run in runs.items()} for suite, runs in queries(folder).items()}
        print("ANSWER", json.dumps(timings))


main(*sys.argv[1:])
