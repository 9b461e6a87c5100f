import numpy as np
import pandas as pd
import xarray as xr


def climate(start="2000-01-01", steps=6, seed=0, calendar="standard"):
    rng = np.random.default_rng(seed)
    air = rng.normal(285, 10, (steps, 4, 5)).astype("f4")
    air[:, 0, 0] = np.nan
    time = xr.date_range(start, periods=steps, calendar=calendar)
    coords = {"time": time, "lat": [30.0, 10, -10, -30], "lon": np.arange(0.0, 360, 72)}
    return xr.Dataset({"air": (("time", "lat", "lon"), air, {"units": "K"})}, coords)


def assert_rows(result, expected):
    """The result holds every cell of the DataArray, once."""
    keys = list(expected.dims)
    ours = result.to_pandas().sort_values(keys).reset_index(drop=True)
    theirs = expected.to_dataframe().reset_index().sort_values(keys).reset_index(drop=True)
    columns = [*keys, expected.name]
    pd.testing.assert_frame_equal(ours[columns], theirs[columns], check_dtype=False, rtol=1e-6)
