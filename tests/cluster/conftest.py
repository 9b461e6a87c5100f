from contextlib import suppress

import dask
import pytest

distributed = pytest.importorskip("distributed")


def local_cluster(**options):
    """Two worker processes that listen on loopback alone."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    return distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **loopback, **options
    )


@pytest.fixture(scope="package")
def cluster():
    # By default, a killed worker that takes over 15 seconds to come back is given up for good.
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}):
        yield (running := local_cluster())
    with suppress(TimeoutError):  # dask gives a worker five seconds to end, and has killed it by then.
        running.close()


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as active:
        active.wait_for_workers(2, timeout=120)
        yield active
