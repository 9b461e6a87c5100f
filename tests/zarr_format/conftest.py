import warnings

import pytest

from tests.zarr_format.stores import Builder


@pytest.fixture(autouse=True)
def _quiet_zarr():
    """zarr-python warns of every data type and codec that is not yet in its specification."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="zarr|numcodecs|xarray|tests")
        yield


@pytest.fixture
def store(tmp_path, con):
    return Builder(tmp_path / "s.zarr", con, 3)


@pytest.fixture(params=[2, 3], ids=["v2", "v3"])
def any_store(request, tmp_path, con):
    return Builder(tmp_path / "s.zarr", con, request.param)
