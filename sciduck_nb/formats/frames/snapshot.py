"""A data frame as it stands when the query is submitted."""

from __future__ import annotations

from typing import Any

import pandas as pd
import pyarrow as pa

from sciduck_nb.storage import Access
from sciduck_nb.tables import Native


def open_object(value: Any, name: str, access: Access) -> Native:
    if isinstance(value, pd.Series):
        value = value.to_frame(name if value.name is None else value.name)
    if isinstance(value, pd.DataFrame):
        # A named index holds data, such as the keys of a groupby.
        levels = [level for level in value.index.names if level is not None and level not in value.columns]
        value = value.reset_index(levels) if levels else value.copy(deep=False)
    elif isinstance(value, pa.RecordBatchReader):
        value = value.read_all()
    elif isinstance(value, pa.RecordBatch):
        value = pa.Table.from_batches([value])
    elif hasattr(value, "clone"):
        value = value.clone()
    return Native(name, value)
