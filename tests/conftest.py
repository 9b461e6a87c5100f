import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sciduck_nb
from sciduck_nb.plan import fold

# Tests reach loopback only.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")
OFFLINE = {"autoinstall_known_extensions": False}
SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"


def pytest_configure():
    # A shell that starts pytest in the background leaves Ctrl-C ignored, and some tests send it.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def shared(relative):
    """A real file kept beside the checkout. The test is skipped where it is absent."""
    path = SHARED_DATA / relative
    if not path.exists():
        pytest.skip(f"../shared/data/{relative} is absent")
    return path


@pytest.fixture(scope="session", autouse=True)
def _default_connection_is_offline():
    sciduck_nb.sql("SET autoinstall_known_extensions = false")


@pytest.fixture(autouse=True)
def _small_grids_fold(monkeypatch):
    """The tests' grids are small, and have to fold as large ones do."""
    monkeypatch.setattr(fold, "FEWEST_CELLS", 0)


@pytest.fixture
def con():
    with sciduck_nb.connect(**OFFLINE) as connection:
        yield connection


@pytest.fixture
def weather():
    """Two years of months on a 6 x 8 grid, with a descending float32 latitude and a land mask."""
    rng = np.random.default_rng(0)
    land = rng.random((6, 8)) < 0.25
    air = rng.normal(285, 10, (24, 6, 8)).astype("float32")
    return xr.Dataset(
        {
            "air": (("time", "lat", "lon"), air, {"units": "K", "valid_max": 400}),
            "sst": (("time", "lat", "lon"), np.where(land, np.nan, air + 1)),
            "area": (("lat", "lon"), rng.random((6, 8))),
        },
        {
            "time": pd.date_range("2000-01-01", periods=24, freq="MS"),
            "lat": ("lat", np.float32([50.1, 40.1, 30.1, 20.1, 10.1, 0.1]), {"units": "degrees_north"}),
            "lon": np.arange(0.0, 80, 10),
        },
    )
