import matplotlib
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

import sciduck_nb
from sciduck_nb.display.settings import Settings, settings

matplotlib.use("Agg")


class Notebook:
    """A real IPython shell, with what each cell showed."""

    def __init__(self, shell):
        self.shell, self.variables = shell, shell.user_ns

    def attempt(self, cell):
        with capture_output(display=False) as self.captured:
            return self.shell.run_cell(cell)

    def run(self, cell):
        """The cell's value."""
        outcome = self.attempt(cell)
        outcome.raise_error()
        return outcome.result

    def shown(self, cell, form="text/plain"):
        return self.shell.display_formatter.format(self.run(cell))[0][form]

    def failure(self, cell):
        assert not self.attempt(cell).success
        return self.captured.stdout


@pytest.fixture(scope="module")
def shell():
    config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "nocolor"}})
    shell = InteractiveShell.instance(config=config)
    yield shell
    shell.cleanup()
    InteractiveShell.clear_instance()


@pytest.fixture
def notebook(shell, weather):
    before = set(shell.user_ns)
    sciduck_nb.load_ipython_extension(shell)
    shell.push({"ds": weather.chunk(time=6)})
    yield Notebook(shell)
    for name in set(shell.user_ns) - before:
        del shell.user_ns[name]
    shell.config.pop("Scisql", None)
    shell.InteractiveTB.set_mode("Context")
    vars(settings).update(vars(Settings()))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot

    matplotlib.pyplot.close("all")
