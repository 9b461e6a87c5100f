"""Unusual attributes, as three libraries write them, against xarray's decoding."""

from functools import partial

import h5netcdf.legacyapi
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from numpy import float32 as f4
from numpy import float64 as f8
from numpy import int8 as i1
from numpy import int16 as i2

WRITERS = {"netCDF4": netCDF4.Dataset, "h5netcdf": h5netcdf.legacyapi.Dataset, "scipy": scipy.io.netcdf_file}
NUMBERS = [
    (f8([1, 1e20, f4(1e20)]), {"missing_value": f4(1e20)}),
    (f4([1, -999, 0]), {"missing_value": "N/A"}),
    (f4([1, np.inf, 3]), {"_FillValue": f4(np.inf)}),
    (i2([1, -1, -2]), {"missing_value": i2([-1, -2])}),
    (i2([1, -1, -2]), {"missing_value": i2(-2), "_FillValue": i2(-1)}),
    (i2([1, 0, 3]), {"missing_value": np.nan}),
    (i2([1, 200, 3]), {"valid_range": i2([0, 100])}),
    (i1([1, -1, -2]), {"_Unsigned": "true", "_FillValue": i1(-1)}),
    (i2([1, -1, -2]), {"_Unsigned": "true", "_FillValue": i2(-1), "scale_factor": f4(0.1), "add_offset": f4(3)}),
    (i2([1, -32767, -9990]), {"scale_factor": 0.1, "missing_value": f4(-999)}),
    (f4([1.1, 2, 3]), {"scale_factor": f4(2)}),
    (f8([1, 1.5, 2]), {"units": "days"}),
]
UNITS = [
    "hours since 1-1-1 00:00:0.0",
    "Days since 1950-01-01 00:00:00 UT",
    "days since 1858-11-17 00:00:00 (MJD)",
    "days since 01-JAN-1900 00:00:00",
    "days since 01-01-2000",
    "days since 25/12/2000",
    "days since 1900",
    "days since 2000-01-01 +06:00",
    "hours since 2000-01-01 0600",
    "hours since 2000-01-01 6:00 PM",
    "seconds since 1970.01.01",
    "seconds since 1970-1-1 0:0:0 -0600",
    "seconds since 1993-1-1 00:00:00.0 0",
    "seconds since 1970-01-01 00:00:00 +00:00 UTC",
]


def written(path, writer, cases):
    with WRITERS[writer](str(path), "w") as file:
        file.createDimension("x", 3)
        for number, (values, attrs) in enumerate(cases):
            fill = {"fill_value": attrs["_FillValue"]} if "_FillValue" in attrs and writer != "scipy" else {}
            variable = file.createVariable(f"v{number}", values.dtype, ("x",), **fill)
            variable[:] = values
            for name in attrs.keys() - ({"_FillValue"} if fill else set()):
                (partial(setattr, variable) if writer == "scipy" else variable.setncattr)(name, attrs[name])
    return f"FROM '{path}' ORDER BY x"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("writer", WRITERS)
def test_values_are_xarrays(con, tmp_path, writer):
    times = [(f8([0, 1.5, 400]) + 17e6 * (" 1-1-1" in units), {"units": units}) for units in UNITS]
    ours = con.sql(written(tmp_path / "a.nc", writer, NUMBERS + times)).to_pandas()
    for name, theirs in xr.load_dataset(tmp_path / "a.nc").items():
        if theirs.dtype.kind == "M":
            assert list(ours[name]) == list(pd.DatetimeIndex(theirs.values)), theirs.encoding["units"]
        else:
            np.testing.assert_allclose(ours[name].astype(float), theirs, 1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("units", "calendar"), [("months since 1960-01-01", "360_day"), ("common_years since 1-1-1", "noleap")]
)
def test_periods_of_one_length(con, tmp_path, units, calendar):
    query = written(tmp_path / "a.nc", "netCDF4", [(f8([0, 1.5, 400]), {"units": units, "calendar": calendar})])
    assert list(con.sql(query).to_pandas().v0) == list(netCDF4.num2date([0, 1.5, 400], units, calendar))


def test_a_reference_that_needs_a_guess_leaves_numbers(con, tmp_path):
    references = ["1/2/2000", "1970-01-01 00:00:00 EST", "now", "0000-00-00"]
    cases = [(f8([0, 1, 2]), {"units": f"days since {reference}"}) for reference in references]
    assert set(con.sql(written(tmp_path / "a.nc", "netCDF4", cases)).types[1:]) == {"DOUBLE"}
