"""The cells or the genes of an AnnData, as the columns that they give a table."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import pyarrow as pa

from sciduck_nb.scan.reading import loaded, read_positions
from sciduck_nb.tables import Field, Piece, Shared


@dataclass(frozen=True, eq=False, kw_only=True)
class AxisField(Field):
    """The labels of an axis, or its positions. Joins between an AnnData's own tables are checked by these."""

    #: Equal for the tables of one AnnData.
    owner: Hashable
    #: 'obs', 'var' or 'raw/var'.
    frame: str
    #: For labels, the name of the column that holds their positions.
    positions_name: str | None = None

    @property
    def is_position(self) -> bool:
        return self.positions_name is None

    def values(self) -> pa.Array:
        with Shared() as shared:
            return self.to_arrow(read_positions(loaded(self).array, [range(self.array.shape[0])], shared, Piece()))
