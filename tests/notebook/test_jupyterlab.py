import shutil

import pytest
from playwright.sync_api import expect

from tests.notebook.lab import opened

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(400),
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium; see .ci/install-browser.sh"),
]

SETUP = """%load_ext sciduck_nb
import time, dask.array, numpy as np, xarray as xr
ds = xr.Dataset({"air": ("lat", [280.5, np.nan], {"units": "K"}), "note": ("lat", ["<b>$x$</b>", ""])})
ones = dask.array.ones(10**9, chunks=10**6)
slow = xr.Dataset({"v": ("i", ones.map_blocks(lambda block: time.sleep(0.2) or block, meta=np.ones(0)))})"""
CELLS = [
    SETUP,
    "%%scisql\nFROM ds",
    "%%scisql\nSELECT aer FROM ds",
    "%%scisql\nSELECT sum(v) FROM slow",
    "%%scisql --plot\nSELECT lat, air FROM ds",
    "%%scisql\nFROM ds SELECT avg(la",
]


def test_a_session_in_jupyterlab(tmp_path):
    expect.set_options(timeout=60_000)
    with opened(tmp_path, CELLS, height=1200) as lab:
        lab.run(0)

        table = lab.run(1)
        expect(table.locator("th").nth(1)).to_contain_text("double · K")
        expect(table.locator("td")).to_have_text(["0", "280.5", "<b>$x$</b>", "1", "NULL", ""])
        expect(table).to_contain_text("2 rows")

        mistake = lab.run(2)
        expect(mistake).to_contain_text("Did you mean air?")
        assert len(mistake.inner_text().strip().splitlines()) <= 6

        lab.start(3)
        expect(lab.cell(3)).to_contain_text("of 1,000 chunks")
        lab.page.locator("[data-jp-item-name=interrupt]").click()
        expect(lab.finished(3)).to_contain_text("The query was stopped.")
        expect(lab.cell(3).locator("progress")).to_have_count(0)

        expect(lab.run(4).locator("img")).to_be_visible()

        lab.cell(5).locator(".cm-content").click()
        lab.page.keyboard.press("Control+End")
        lab.page.keyboard.press("Tab")
        expect(lab.page.locator(".jp-Completer-item[data-value=lat]")).to_be_attached()
