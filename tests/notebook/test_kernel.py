import nbformat
from nbclient import NotebookClient

from tests.notebook.lab import ROOT


def test_a_real_kernel_shows_a_table_and_a_short_error(monkeypatch):
    """DuckDB and IPython both behave differently under Jupyter than in a plain shell."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    cells = ["%load_ext sciduck_nb", "%%scisql\nSELECT 6 * 7 AS answer;", "%%scisql\nSELECT nope"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, allow_errors=True).execute()
    loaded, table, mistake = (
        [output for output in cell.outputs if output.output_type != "display_data"] for cell in notebook.cells
    )
    assert loaded == [] and ">42</td>" in table[0].data["text/html"]
    assert [(output.ename, len(output.traceback)) for output in mistake] == [("SqlError", 1)]
