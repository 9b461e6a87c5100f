"""`%%scisql` and `%scisql`."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from typing import Any

from IPython.core.magic import Magics, line_cell_magic, magics_class, needs_local_scope, no_var_expand
from traitlets import Bool, Enum, Int, observe

from sciduck_nb.display import listing, table
from sciduck_nb.display.settings import Settings, settings
from sciduck_nb.doors.completion import Completer
from sciduck_nb.doors.flags import FORMS, Flags, split_flags
from sciduck_nb.doors.scope import ask, connection_in
from sciduck_nb.errors import Error
from sciduck_nb.session.connection import Connection
from sciduck_nb.session.result import Result
from sciduck_nb.session.vocabulary import Vocabulary
from sciduck_nb.sql.context import Names
from sciduck_nb.sql.sources import is_source
from sciduck_nb.storage import Access


@magics_class
class Scisql(Magics):
    rows = Int(Settings.rows, min=0, help="Rows in a preview.").tag(config=True)
    columns = Int(Settings.columns, min=1, help="Columns in a preview.").tag(config=True)
    progress = Bool(Settings.progress, help="Show a bar while a long query runs.").tag(config=True)
    form = Enum(FORMS, None, allow_none=True, help="What a cell without --as gives. None is a Result.").tag(config=True)

    @observe("rows", "columns", "progress")
    def _share(self, change: Any) -> None:
        setattr(settings, change.name, change.new)

    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    def scisql(self, line: str, cell: str | None = None, local_ns: Mapping[str, Any] | None = None) -> Any:
        """Run SQL over the notebook's variables, and over stores named by path.

          %%scisql [-o NAME] [--as FORM] [--dims a,b] [--rows N] [-q] [--plot] [--explain] [--con NAME]
          SELECT lat, avg(air) FROM ds WHERE lat > $south GROUP BY lat

          %scisql SELECT count(*) FROM 'era5.zarr'        one line; it can be assigned
          %scisql                                         list what can be queried
          %scisql era5.zarr                               list the tables of a store or a variable

        A table is a variable (Dataset, DataArray, DataTree, AnnData, data frame, earlier result), a quoted path
        or URL, or a table function such as read_zarr or h5_read. A grid has one row per cell. $name is the value
        of a variable, bound as a parameter. The SQL is DuckDB's. Tab completes tables, columns, functions and flags.

        Flags, which last for one cell:

          -o NAME      Store the result in a variable. Later queries can use it as a table.
          --as FORM    Convert it: pandas, polars, arrow or xarray. Otherwise it is a lazy Result.
          --dims a,b   The dimensions of the xarray Dataset. By default, the grouping keys.
          --rows N     Show N rows.
          -q           Show nothing.
          --plot       Draw it: a line for a series, a map for two dimensions, bars for categories.
          --explain    Show which chunks would be read, instead of the rows.
          --con NAME   Use the sciduck_nb.connect() connection in this variable.

        %config Scisql lists the defaults; %config Scisql.rows = 20 changes one.
        """
        variables = self.shell.user_ns  # type: ignore[union-attr]
        namespace = variables if not local_ns or local_ns is variables else {**variables, **local_ns}
        try:
            return self._run(line, cell, namespace)
        except KeyboardInterrupt as stop:
            stop._render_traceback_ = lambda: ["The query was stopped."]  # type: ignore[attr-defined]
            raise

    def _run(self, line: str, cell: str | None, namespace: Mapping[str, Any]) -> Any:
        flags, text = split_flags(line)
        connection = connection_in(namespace, flags.connection)
        if cell is None and not text:
            return ask(connection, namespace, listing.everything)
        if cell is None and (name := _store_named(text, connection, namespace)):
            return ask(connection, namespace, lambda vocabulary: listing.contents(name, vocabulary))
        result = connection.submit("\n".join(filter(None, [text, cell])), Names(namespace=namespace))
        value = self._converted(result, flags) if flags.output or not (flags.explain or flags.plot) else result
        # `name = %scisql ...` must stay lazy, so a plain line is left for IPython to show.
        shown = value if cell is None and flags == Flags(connection=flags.connection) else _shown(result, value, flags)
        if flags.output:
            self.shell.user_ns[flags.output] = value  # type: ignore[union-attr]
        return shown

    def _converted(self, result: Result, flags: Flags) -> Any:
        form = "xarray" if flags.dims else flags.form or self.form
        if form is None or not result.has_rows:
            return result
        if flags.plot:
            result.persist()
        return result.to_xarray(flags.dims) if form == "xarray" else getattr(result, f"to_{form}")()


def _shown(result: Result, value: Any, flags: Flags) -> Any:
    """The cell's output. A preview runs here, so that a query that fails makes its cell fail."""
    if flags.quiet or not result.has_rows:
        return None
    if flags.explain:
        return result.explain()
    if flags.plot:
        result.plot(dims=flags.dims)
        return None
    if value is not result:
        return value
    result.preview(table.length_of(result) if flags.rows is None else flags.rows)
    if flags.rows is not None:
        result = copy.copy(result)  # The stored result keeps the usual length.
        table.lengths[result] = flags.rows
    return result


def _store_named(text: str, connection: Connection, namespace: Mapping[str, Any]) -> str | None:
    """The path or table that a line consists of, if it is no query."""
    if text[0] == "$" and isinstance(value := namespace.get(text[1:]), str | os.PathLike):
        return os.fspath(value)
    if text.isidentifier():
        return text if text in ask(connection, namespace, Vocabulary.tables) else None
    quoted = text[0] == text[-1] and text[0] in "'\""
    path = text[1:-1] if quoted else text
    if not quoted and len(text.split()) > 1 and not os.path.exists(os.path.expanduser(text)):
        return None
    if not is_source(path, Access()):
        if quoted or "/" in path or os.path.exists(path):
            raise Error("%scisql lists Zarr, NetCDF, HDF5, AnnData and Hail stores. For others: DESCRIBE FROM 'path'")
        return None
    return path


def load(shell: Any) -> None:
    shell.register_magics(Scisql)
    matchers = shell.Completer.custom_matchers
    matchers[:] = [matcher for matcher in matchers if not isinstance(getattr(matcher, "__self__", None), Completer)]
    matchers.append(Completer(shell).match)
