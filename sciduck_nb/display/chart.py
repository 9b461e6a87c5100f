"""Chooses what kind of chart suits a result, and which column goes where. Nothing here draws."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import pandas as pd

from sciduck_nb.errors import ResultShapeError, listed, suggest
from sciduck_nb.tables import fold_case

KINDS = ("line", "bar", "image", "scatter", "hist")
#: More lines than this cannot be told apart by colour.
MOST_LINES = 10
_EAST = {"lon", "longitude", "rlon", "nav_lon", "grid_longitude"}
_NORTH = {"lat", "latitude", "rlat", "nav_lat", "grid_latitude"}


@dataclass(frozen=True, eq=False)
class Series:
    """One column. Categories are a pandas Categorical, in the order they should appear."""

    name: str
    values: pd.Series
    kind: Literal["number", "time", "category"]
    long_name: str = ""
    units: str = ""
    #: 'key' identifies rows, 'label' is another coordinate, and 'position' is a key that only counts cells.
    role: str = "value"
    #: True for depth or pressure.
    downward: bool = False

    @property
    def label(self) -> str:
        return (self.long_name or self.name) + (f" [{self.units}]" if self.units else "")

    @cached_property
    def levels(self) -> int:
        return self.values.nunique(dropna=False)

    @property
    def is_east(self) -> bool:
        return self.units in ("degrees_east", "degree_east") or self.name.lower() in _EAST

    @property
    def is_north(self) -> bool:
        return self.units in ("degrees_north", "degree_north") or self.name.lower() in _NORTH


@dataclass(frozen=True)
class Chart:
    kind: str
    x: Series | None
    ys: Sequence[Series]
    color: Series | None = None
    #: Keys with one value, for the title.
    fixed: Sequence[Series] = field(default_factory=list)


def choose(
    columns: Sequence[Series],
    kind: str | None = None,
    x: str | None = None,
    y: str | Sequence[str] | None = None,
    color: str | None = None,
    dims: str | Sequence[str] | None = None,
) -> Chart:
    if kind is not None and kind not in KINDS:
        raise ResultShapeError(f"There is no kind of plot {kind!r}. {suggest(kind, KINDS)}")
    ys, hue = _named(columns, y), next(iter(_named(columns, color)), None)
    if kind == "hist":
        return Chart(kind, None, ys or _named(columns, x) or _numbers(columns, []))
    if x is not None:
        return _placed(columns, kind, _named(columns, x)[0], ys, hue)
    keys = _named(columns, dims) or [column for column in columns if column.role in ("key", "position")]
    fixed = [key for key in keys if key.levels == 1] if len(columns[0].values) > 1 else keys[:-1]
    chart = _inferred([c for c in columns if c not in fixed], [key for key in keys if key not in fixed], ys, hue)
    if kind is not None and kind != chart.kind and chart.x is not None:
        chart = _as_kind(chart, kind)
    return replace(chart, fixed=fixed)


def _named(columns: Sequence[Series], names: str | Sequence[str] | None) -> list[Series]:
    by_name = {fold_case(column.name): column for column in reversed(columns)}
    wanted = [names] if isinstance(names, str) else list(names or ())
    if unknown := [name for name in wanted if fold_case(name) not in by_name]:
        hint = suggest(unknown[0], (column.name for column in columns))
        raise ResultShapeError(f"The result has no column {unknown[0]!r} that can be drawn. {hint}")
    return [by_name[fold_case(name)] for name in wanted]


def _numbers(columns: Sequence[Series], taken: Sequence[Series | None]) -> list[Series]:
    free = [column for column in columns if column.kind == "number" and column not in taken]
    if not free:
        raise ResultShapeError("There is no column of numbers to draw. Select one, such as count(*).")
    return [column for column in free if column.role == "value"] or free


def _identify(keys: Sequence[Series]) -> bool:
    return not pd.DataFrame({index: key.values for index, key in enumerate(keys)}).duplicated().any()


def _placed(columns: Sequence[Series], kind: str | None, x: Series, ys: list[Series], color: Series | None) -> Chart:
    ys = ys or _numbers(columns, [x, color])
    if kind == "image" or (kind is None and color and color.kind == "number" and _is_grid(x, ys[0])):
        return Chart("image", x, ys[:1], color or _numbers(columns, [x, ys[0]])[0])
    if kind is None and x.kind == "category":
        kind = "bar" if _identify([x, *filter(None, [color])]) else "scatter"
    elif kind is None:
        kind = "line" if _is_series(x, color) else "scatter"
    return Chart(kind, x, ys, color)


def _is_series(x: Series, color: Series | None) -> bool:
    if color is not None:
        return color.levels <= MOST_LINES and _identify([x, color]) and (x.kind == "time" or x.levels < len(x.values))
    ordered = x.values.is_monotonic_increasing or x.values.is_monotonic_decreasing
    return _identify([x]) and (ordered or x.kind == "time" or x.role != "value")


def _is_grid(first: Series, second: Series) -> bool:
    """Scattered points have nearly as many distinct places along each axis as there are points."""
    scattered = all(axis.kind != "category" and axis.levels > len(axis.values) / 2 + 1 for axis in (first, second))
    return not scattered and _identify([first, second])


def _inferred(columns: list[Series], keys: list[Series], ys: list[Series], color: Series | None) -> Chart:
    if not keys or not _identify(keys):
        free = [column for column in columns if column not in ys and column is not color]
        if len(free) + len(ys) == 1 or (len(columns[0].values) == 1 and all(c.kind == "number" for c in free)):
            return Chart("hist" if len(columns[0].values) > 1 else "bar", None, ys or _numbers(columns, []))
        keys = _leading_keys(free if ys else free[:-1])
        if not keys or (keys[0].kind == "number" and len(keys) == 1 and not _is_series(keys[0], None)):
            return _points(free, ys, color)
    if len(keys) > 2:
        raise ResultShapeError(
            f"These rows vary along {listed(key.name for key in keys)}, and a plot shows two. "
            "Fix the others with WHERE, aggregate them away, or pass x=, y= and color=."
        )
    ys = ys or _numbers(columns, [*keys, color])
    if len(keys) == 1:
        return Chart("bar" if keys[0].kind == "category" else "line", keys[0], ys, color)
    few, many = sorted(keys, key=lambda key: (key.kind != "category", key.levels))
    is_map = any(key.is_east for key in keys) and any(key.is_north for key in keys)
    names_lines = few.kind == "category" or (many.levels >= 2 * few.levels and few.role != "position")
    if names_lines and few.levels <= MOST_LINES and many.kind != "category" and not is_map:
        return Chart("line", many, ys, few)
    down, across = keys[::-1] if keys[0].is_east or keys[1].is_north or _is_horizontal(*keys) else keys
    return Chart("image" if _is_grid(across, down) else "scatter", across, [down], ys[0])


def _is_horizontal(first: Series, second: Series) -> bool:
    return not second.is_east and (first.kind == "time" or first.name.lower() == "x" or second.downward)


def _leading_keys(columns: Sequence[Series]) -> list[Series]:
    """The fewest leading columns that identify the rows."""
    return next((list(columns[:n]) for n in range(1, min(len(columns), 3) + 1) if _identify(columns[:n])), [])


def _points(columns: list[Series], ys: list[Series], color: Series | None) -> Chart:
    """Rows with no order: the first two numbers place each, and the next column colours it."""
    axes = [column for column in columns if column.kind != "category"][: 1 if ys else 2]
    if len(axes) + bool(ys) < 2:
        ys = ys or _numbers(columns, [])
        return Chart("scatter", next(column for column in columns if column not in ys), ys, color)
    if not ys and (axes[0].is_north or axes[1].is_east):
        axes.reverse()
    rest = [c for c in columns if c not in axes and (c.kind == "number" or c.levels <= 2 * MOST_LINES)]
    return Chart("scatter", axes[0], ys or axes[1:], color or next(iter(rest), None))


def _as_kind(chart: Chart, kind: str) -> Chart:
    """An image holds its values in the colour, and lines and bars hold them in y."""
    if chart.color is not None and kind != "scatter" and "image" in (kind, chart.kind):
        return Chart(kind, chart.x, [chart.color], chart.ys[0])
    if kind == "image" and chart.color is None:
        raise ResultShapeError("An image needs two dimensions and a value. Pass x=, y= and color=.")
    return replace(chart, kind=kind)
