"""Joins a table of positions and times to the nearest cells of a grid."""

from sciduck_nb.formats import Format

FORMAT = Format(__name__, table_functions={"nearest": "table:nearest"}, takes_tables=("nearest",))
