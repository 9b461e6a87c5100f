"""Writes the tutorials' data to notebooks/data, or to the folder given. It downloads nothing.

Real       sst.nc, sst.zarr, A1B.nc, E1.nc   Met Office, from iris-sample-data (Open Government Licence)
           pbmc.h5ad                         10x Genomics, from scanpy (CC BY 4.0)
Generated  runs/, hall.nc, gains.zarr        here
           hail/, ld/                        by the scripts in fixtures/
"""

import shutil
import sys
import warnings
from pathlib import Path

import h5py
import iris_sample_data
import numpy as np
import pandas as pd
import scanpy
import xarray as xr

HERE = Path(__file__).resolve().parent
RUNS, FRAMES, CHANNELS = 12, 120, 400
START = pd.Timestamp("2024-03-04")


def climate(folder):
    samples = Path(iris_sample_data.path)
    for name, source in {"sst": "ostia_monthly", "A1B": "A1B_north_america", "E1": "E1_north_america"}.items():
        shutil.copyfile(samples / f"{source}.nc", folder / f"{name}.nc")
    with xr.open_dataset(folder / "sst.nc") as source:
        sst = source.surface_temperature.reset_coords(drop=True).load().drop_encoding() - 273.15
    sst.attrs = {"long_name": "sea surface temperature", "units": "degC"}
    dataset = sst.rename(latitude="lat", longitude="lon").to_dataset(name="sst")
    dataset.time.attrs, dataset.lat.attrs, dataset.lon.attrs = {}, {"units": "degrees_north"}, {"units": "degrees_east"}
    dataset.chunk(time=6, lon=108).to_zarr(folder / "sst.zarr", mode="w", zarr_format=2)


def cells(folder):
    scanpy.datasets.pbmc68k_reduced().write_h5ad(folder / "pbmc.h5ad")


def beamline(folder):
    """Powder diffraction while a sample is heated. Its peak splits at a phase change, and drifts with the hall."""
    rng = np.random.default_rng(0)
    hours = np.arange(2 * RUNS + 1)
    hall = 21 + 1.5 * np.sin((hours - 9) * np.pi / 12) + rng.normal(0, 0.1, len(hours))
    times = START + pd.to_timedelta(hours, "h")
    xr.Dataset({"hall": ("time", hall, {"units": "degC"})}, {"time": times}).to_netcdf(folder / "hall.nc")
    angles, gains = np.linspace(29, 33, CHANNELS), rng.normal(1, 0.08, CHANNELS)
    calibration = {"gain": ("channel", gains), "two_theta": ("channel", angles, {"units": "degrees"})}
    xr.Dataset(calibration).to_zarr(folder / "gains.zarr", mode="w", zarr_format=2)

    (folder / "runs").mkdir(exist_ok=True)
    for run in range(RUNS):
        doping = 2 * (run % 3)
        temperature = np.linspace(300, 500, FRAMES)
        split = 0.045 * np.sqrt(np.maximum(temperature - (430 - 15 * doping), 0))[:, None]
        centre = 31 + 0.02 * (hall[2 * run] - 21)
        peaks = sum(np.exp(-(((angles - centre - side * split) / 0.1) ** 2)) for side in (-1, 1))
        monitor = rng.normal(1, 0.03, FRAMES)
        closed = int(rng.integers(30, 100))
        monitor[closed : closed + 6] = 0.01
        counts = rng.poisson((5 + 300 * peaks) * gains * monitor[:, None]).astype("uint16")
        with h5py.File(folder / "runs" / f"run_{run + 1:02}.h5", "w") as file:
            entry = file.create_group("entry")
            entry.attrs.update(title="Generated heating ramp", start_time=times[2 * run].isoformat())
            detector = entry.create_dataset("detector/counts", data=counts, chunks=(10, CHANNELS), compression="gzip")
            detector.dims[0].label, detector.dims[1].label = "frame", "channel"
            entry["sample/name"] = f"doped {doping}%"
            entry["sample/temperature"] = temperature
            entry["sample/temperature"].attrs["units"] = "K"
            entry["monitor"] = monitor
            entry["shutter/starts"] = [0, closed, closed + 6]
            entry["shutter/state"] = ["open", "closed", "open"]


def genetics(folder):
    for store in ("hail/variants.ht", "hail/cohort.mt", "ld/variants.ht", "ld/ld.bm"):
        shutil.copytree(HERE.parent / "fixtures" / store, folder / store, dirs_exist_ok=True)
    shutil.copyfile(HERE.parent / "fixtures/ld/requests.csv", folder / "ld/requests.csv")


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    target = Path(sys.argv[1]) if len(sys.argv) > 1 else HERE / "data"
    target.mkdir(parents=True, exist_ok=True)
    for write in (climate, cells, beamline, genetics):
        write(target)
