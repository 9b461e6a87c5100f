"""`%%scisql` and `%scisql`."""

from __future__ import annotations

import argparse
from typing import Any, NoReturn

from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand
from IPython.display import display

from sciduck_nb.display.table import as_html, as_text
from sciduck_nb.errors import Error
from sciduck_nb.session.connection import Connection, default_connection
from sciduck_nb.sql.context import Names
from sciduck_nb.sql.sources import is_source
from sciduck_nb.storage import Access


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Error(f"{message}\n{self.format_usage()}")


_FLAGS = _Parser(prog="%%scisql", add_help=False, allow_abbrev=False)
_FLAGS.add_argument("-o", dest="output", metavar="NAME")
_FLAGS.add_argument("--as", dest="form", choices=["pandas", "polars", "arrow", "xarray"])
_FLAGS.add_argument("--dims", type=lambda text: text.split(","), metavar="a,b")
_FLAGS.add_argument("--rows", type=int, default=10, metavar="N")
_FLAGS.add_argument("--con", metavar="NAME")
_FLAGS.add_argument("-q", dest="quiet", action="store_true")
_FLAGS.add_argument("--plot", action="store_true")
_FLAGS.add_argument("--explain", action="store_true")


@magics_class
class SqlMagics(Magics):
    @no_var_expand
    @line_cell_magic
    def scisql(self, line: str, cell: str | None = None) -> Any:
        """Run SQL over the notebook's variables and over stores named by path."""
        namespace = self.shell.user_ns  # type: ignore[union-attr]
        if cell is None and not line.strip():
            return [name for name, value in namespace.items() if name[0] != "_" and is_source(value, Access())]
        flags = _FLAGS.parse_args([] if cell is None else line.split())
        connection = namespace.get(flags.con) if flags.con else default_connection()
        if not isinstance(connection, Connection):
            raise Error(f"--con {flags.con} must name a variable that holds a sciduck_nb.connect() connection.")
        result = connection.submit(line if cell is None else cell, Names(namespace=namespace))
        value: Any = result
        if flags.form == "xarray" or flags.dims:
            value = result.to_xarray(flags.dims)
        elif flags.form:
            value = getattr(result, f"to_{flags.form}")()
        if flags.output:
            namespace[flags.output] = value
        if cell is None:
            return value
        if flags.explain:
            display(result.explain())
        elif value is not result and not flags.quiet:
            display(value)
        elif result.has_rows and not flags.quiet:
            display({"text/plain": as_text(result, flags.rows), "text/html": as_html(result, flags.rows)}, raw=True)
        return None
