"""Writes a result as Parquet."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from sciduck_nb.errors import SqlError
from sciduck_nb.quoting import quote_text
from sciduck_nb.storage.output import replacing

if TYPE_CHECKING:
    from sciduck_nb.session.result import Result


def write_parquet(result: Result, path: str | os.PathLike[str]) -> None:
    with replacing(path) as temporary:
        copy = f"COPY (FROM result) TO {quote_text(temporary)} (FORMAT parquet)"
        try:
            result.stats = result._connection.sql(copy, tables={"result": result}).stats
        except SqlError as error:
            if temporary not in str(error):
                raise
            raise OSError(str(error).rpartition(": ")[2]) from None
