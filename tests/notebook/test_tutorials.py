import shutil
import subprocess
import sys

import nbformat
import psutil
import pytest
from nbclient import NotebookClient

from tests.notebook.lab import ROOT

TUTORIALS = sorted((ROOT / "notebooks").glob("*.ipynb"))
each_tutorial = pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
#: What the text of a tutorial claims, as Python to run after it.
CLAIMS = {
    "1-start": "assert 140 < ocean.sst.mean(['time', 'lat']).idxmax() < 160",
    "2-climate": """
usual = climatology.to_xarray().usual.sortby('month')
xr.testing.assert_allclose(usual, ocean.sst.astype(float).groupby('time.month').mean())""",
    "3-single-cells": "assert anndata.read_h5ad(pbmc)[b_cells.obs].obs.bulk_labels.mode()[0] == 'CD19+ B'",
    "4-beamline": "assert [kelvin for _, kelvin in transitions.fetchall()] == [435, 405, 375]",
    "5-genetics": "assert signals.to_pandas().corr().strength.r2_with_top_hit > 0.8",
    "6-many-formats": "assert len(rows := drift.to_pandas()) == 11 and rows.hall.corr(rows.peak) > 0.99",
    "7-remote-and-cluster": "assert 0 < len(asked) == east_pacific.stats.chunks_read < 36 / 4",
}


@each_tutorial
def test_a_tutorial_asks_a_question_credits_its_data_and_stores_no_output(path):
    first, *rest = nbformat.read(path, 4).cells
    assert first.source.splitlines()[0].endswith("?") and "*Data: " in first.source
    assert not any(cell.get("outputs") for cell in rest)
    assert path.name in (ROOT / "docs/tutorials.md").read_text()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorials")
    subprocess.run([sys.executable, ROOT / "notebooks/prepare_data.py", folder / "data"], check=True)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.slow
@each_tutorial
def test_a_tutorial_runs_draws_and_is_right(path, folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook, memory = nbformat.read(path, 4), []
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[path.stem]))

    def measure(**_):
        kernel = psutil.Process(client.km.provisioner.pid)
        # PSS counts once the libraries that a kernel shares with its workers.
        memory.append(sum(process.memory_full_info().pss for process in [kernel, *kernel.children(recursive=True)]))

    client = NotebookClient(notebook, resources={"metadata": {"path": folder}}, on_cell_executed=measure)
    client.execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output for output in outputs if output.output_type == "error"] == []
    # On a busy machine, distributed remarks on how slowly its workers stop.
    assert [o.text for o in outputs if o.get("name") == "stderr" and " - distributed." not in o.text] == []
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert max(memory) < 10**9
