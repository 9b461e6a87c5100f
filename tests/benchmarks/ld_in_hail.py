"""Hail's side of the `blockmatrix` and `ld` benchmarks. It runs in Hail's environment, which also needs pyarrow."""

import json
import statistics
import sys
import time

import hail as hl
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hail.linalg import BlockMatrix


def timed(run, repeats):
    seconds = []
    for _ in range(int(repeats)):
        start = time.perf_counter()
        answer = run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), np.ravel(answer).tolist()


def scan(path, repeats, started):
    def over_threshold(m):
        cells = m.entries(keyed=False)
        return [cell.entry for cell in sorted(cells.filter(cells.entry > 4.5).collect(), key=lambda c: (c.i, c.j))]

    jobs = {
        "sum": lambda m: m.sum(),
        "row sums": lambda m: m.sum(axis=1).to_numpy(),
        "column sums": lambda m: m.sum(axis=0).to_numpy(),
        "sum of squares": lambda m: (m**2).sum(),
        "cells over a threshold": over_threshold,
        "diagonal, through dask": lambda m: m.diagonal().to_numpy(),
        "one cell": lambda m: m[5000, 6000],
        "100 x 100 window": lambda m: m[5000:5100, 6000:6100].to_numpy(),
    }
    first = BlockMatrix.read(path).sum()
    found = {"first answer": (time.time() - float(started), [first])}
    for name, job in jobs.items():
        # Listing entries takes so long that a warm-up on a corner, and one run, will do.
        slow = job is over_threshold
        job(BlockMatrix.read(path)[:500, :500] if slow else BlockMatrix.read(path))
        found[name] = timed(lambda: job(BlockMatrix.read(path)), 1 if slow else repeats)
    return found


def write_table(path, count, spacing):
    table = hl.utils.range_table(int(count), 16).key_by()
    locus = hl.locus("chr1", (table.idx + 1) * int(spacing), "GRCh38")
    alleles = [hl.literal(list("ACGT"))[(table.idx + shift) % 4] for shift in (0, 1)]
    table = table.select(locus=locus, alleles=alleles, idx=hl.int64(table.idx))
    table.key_by("locus", "alleles").write(path, overwrite=True)


def materialize(ht_path, bm_path, requests_path, output, encoding):
    """The table is filtered once for all loci, which is Hail's quicker way."""
    requests = sorted(pq.read_table(requests_path).to_pylist(), key=lambda request: request["locus_id"])
    intervals = [hl.parse_locus_interval(f"[{request['locus']}]", "GRCh38") for request in requests]
    table = hl.filter_intervals(hl.read_table(ht_path), intervals)
    ids = hl.delimit([table.locus.contig, hl.str(table.locus.position), table.alleles[0], table.alleles[1]], "_")
    index = dict(table.aggregate(hl.agg.collect((ids, table.idx))))
    matrix, statuses, written = BlockMatrix.read(bm_path), [], 0
    label = pa.dictionary(pa.int32(), pa.string())
    schema = pa.schema([("locus_id", label), ("idx_i", pa.int64()), ("idx_j", pa.int64()), ("r", pa.float64())])
    with pq.ParquetWriter(f"{output}.ld.parquet", schema, **json.loads(encoding)) as writer:
        for request in requests:
            found = []
            for id in sorted(request["variant_ids"]):
                contig, position, ref, alt = id.split("_")
                matched, sign = (id, 1) if id in index else (f"{contig}_{position}_{alt}_{ref}", -1)
                found.append((index[matched], sign))
                statuses.append((request["locus_id"], id, matched, index[matched], sign, "variant", int(sign < 0)))
            idx, signs = np.array(sorted(found)).T
            values = matrix.filter(idx.tolist(), idx.tolist()).to_numpy() * signs * signs[:, None]
            i, j = np.triu_indices(len(idx), 1)
            names = pa.DictionaryArray.from_arrays(np.zeros(len(i), np.int32), [request["locus_id"]])
            writer.write_table(pa.table([names, idx[i], idx[j], values[i, j]], schema=schema))
            written += len(i)
    types = ["string", "string", "string", "int64", "int32", "string", "int32"]
    columns = [pa.array(column, type) for column, type in zip(zip(*statuses, strict=True), types, strict=True)]
    pq.write_table(pa.table(columns, list("abcdefg")), f"{output}.status.parquet")
    return written


def ld(ht_path, bm_path, folder, repeats, encoding):
    def job(name):
        return lambda: materialize(ht_path, bm_path, f"{folder}/{name}.parquet", f"{folder}/hail-{name}", encoding)

    timed(job("one"), 2)
    return {"one": timed(job("one"), repeats), "all": timed(job("all"), 1)}


hl.init(master="local[*]", quiet=True, log="/dev/null")
print(json.dumps({"scan": scan, "table": write_table, "ld": ld}[sys.argv[1]](*sys.argv[2:])))
