"""Aggregates on a LocalCluster of two worker processes, against xarray + flox on the same cluster.

python -m tests.benchmarks.cluster
"""

import time

import distributed
import xarray as xr

import sciduck_nb
from tests.benchmarks import grids
from tests.benchmarks.harness import Report, check_frames, timed
from tests.cluster.conftest import local_cluster
from tests.conftest import OFFLINE

QUERIES = ["monthly climatology", "monthly zonal maximum", "global mean"]


def main():
    path, con = grids.store(), sciduck_nb.connect(**OFFLINE)
    dataset, traffic = xr.open_zarr(path, consolidated=False)[["t"]], []
    report = Report("Cluster", ["by path", "persisted", "xarray + flox", "xarray + flox, persisted"])
    with local_cluster() as cluster, distributed.Client(cluster):
        persisted = dataset.persist()
        distributed.wait(persisted)
        for name in QUERIES:
            seconds, query = {}, grids.AGGREGATES[name]
            for ours, source, theirs, peer in (
                ("by path", path, "xarray + flox", dataset),
                ("persisted", persisted, "xarray + flox, persisted", persisted),
            ):
                seconds[ours], answer = timed(lambda: con.sql(query, tables={"ds": source}).to_pandas())
                seconds[theirs], array = timed(lambda: grids.BY_HAND[name](peer).compute())
                check_frames(answer, array.to_dataframe().reset_index()[answer.columns], rtol=1e-3)
            report.add(name, seconds)
        for name in [*QUERIES, "over a threshold"]:
            started = time.process_time()
            result = con.sql((grids.AGGREGATES | grids.ROWS)[name], tables={"ds": path})
            result.to_arrow()
            traffic.append((name, result.stats, time.process_time() - started))
    report.ratio("by path", "xarray + flox", 1)
    report.ratio("persisted", "xarray + flox, persisted", 1)
    report = Report("Traffic", ["MB scanned", "MB to the client", "tasks", "CPU seconds of client and scheduler"])
    for name, stats, cpu in traffic:
        figures = stats.bytes_read / 1e6, stats.cluster_bytes / 1e6, stats.cluster_tasks, cpu
        report.add(name, dict(zip(report.columns, figures, strict=True)))


if __name__ == "__main__":
    main()
