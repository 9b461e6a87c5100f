import pandas as pd
import pytest
from IPython.core.completer import provisionalcompleter


def offered(notebook, cell):
    """The cell as each completion at the bar would leave it, from the start of the completed word."""
    text, at = cell.replace("|", ""), cell.index("|")
    with provisionalcompleter():
        return [(text[c.start : c.end], c.text) for c in notebook.shell.Completer.completions(text, at)]


@pytest.mark.parametrize(
    ("cell", "replaced", "first"),
    [
        ("%%scisql --pl|\nSELECT 1", "--pl", "--plot"),
        ("%%scisql -o x --as po|\nSELECT 1", "po", "polars"),
        ("%%scisql --con |\nSELECT 1", "", "other"),
        ("%%scisql\nSELECT * FROM sta|", "sta", "stations"),
        ("%%scisql\nSELECT * FROM read_za|", "read_za", "read_zarr"),
        ("%%scisql\nSELECT * FROM ds.ti|", "ti", "time_lat_lon"),
        ("%%scisql\nSELECT avg(ai|)\nFROM ds", "ai", "air"),
        ("%%scisql\nSELECT 1+ss|\nFROM ds", "ss", "sst"),
        ("%%scisql\nSELECT s.| FROM ds JOIN stations AS s", "", '"site name"'),
        ('%%scisql\nSELECT "site n| FROM stations', '"site n', '"site name"'),
        ("%%scisql\nSELECT ord| FROM stations", "ord", '"order"'),
        ("%%scisql\nSELECT date_tru|", "date_tru", "date_trunc"),
        ("%%scisql\nFROM ds WHE|", "WHE", "WHERE"),
        ("%%scisql\nFROM ds WHERE lat > $sou|", "sou", "south"),
        ("%%scisql --con other\nSELECT ins| FROM stored", "ins", "inside"),
        ("x = 1\nr = %scisql --con other SELECT ins| FROM stored", "ins", "inside"),
    ],
)
def test_completion(notebook, con, cell, replaced, first):
    con.sql("CREATE TABLE stored (inside INT)")
    notebook.variables.update(other=con, south=1, stations=pd.DataFrame({"site name": ["a"], "order": [1]}))
    assert offered(notebook, cell)[0] == (replaced, first)


def test_paths_and_their_columns_complete(notebook, weather, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weather.to_zarr("weather.zarr", consolidated=False)
    assert any(text.startswith("weather.zarr") for _, text in offered(notebook, "%%scisql\nFROM 'wea|"))
    assert offered(notebook, "%%scisql\nSELECT ss| FROM 'weather.zarr'")[0] == ("ss", "sst")


def test_python_cells_are_left_alone(notebook):
    notebook.shell.Completer.use_jedi = False
    assert offered(notebook, "ds.sql; date_tru|") == []


def test_reloading_adds_no_second_completer(notebook):
    notebook.run("%load_ext sciduck_nb")
    assert len(notebook.shell.Completer.custom_matchers) == 1
