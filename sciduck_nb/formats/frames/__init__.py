"""pandas, polars and Arrow tables."""

from sciduck_nb.formats import Format

FORMAT = Format(
    __name__,
    types=(
        "pandas.DataFrame",
        "pandas.Series",
        "polars.DataFrame",
        "polars.LazyFrame",
        "pyarrow.Table",
        "pyarrow.RecordBatch",
        "pyarrow.RecordBatchReader",
        "pyarrow.dataset.Dataset",
    ),
    open_object="snapshot:open_object",
)
