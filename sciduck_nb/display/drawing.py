"""Draws a chosen chart with matplotlib."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib.dates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from sciduck_nb.display.chart import MOST_LINES, Chart, Series
from sciduck_nb.display.sheet import shortened
from sciduck_nb.errors import ResultShapeError
from sciduck_nb.storage import redact

MOST_BARS = 100
MOST_PANELS = 6
MOST_PIXELS = 25_000_000
MOST_TICK_LABELS = 50
Style = dict[str, Any]


def draw(chart: Chart, ax: Any, title: str | None, style: Style) -> Any:
    # Values in different units do not share an axis.
    groups = [[y for y in chart.ys if y.units == units] for units in dict.fromkeys(y.units for y in chart.ys)]
    groups = [[y] for y in chart.ys] if chart.color else groups
    if ax is None and len(groups) > MOST_PANELS:
        raise ResultShapeError(f"These columns need {len(groups)} panels. Select fewer, or pass y=.")
    if ax is not None:
        return _paint(chart, [ax], [list(chart.ys)], title, style)
    axes = _panels(chart, len(groups))
    try:
        return _paint(chart, axes, groups, title, style)
    except Exception:
        plt.close(axes[0].figure)
        raise


def _paint(chart: Chart, axes: Any, groups: list[list[Series]], title: str | None, style: Style) -> Any:
    painter = {"line": _lines, "bar": _bars, "image": _image, "scatter": _scatter, "hist": _histogram}[chart.kind]
    for panel, ys in zip(axes, groups, strict=True):
        painter(panel, chart, ys, style)
        if len(axes) > 1 and chart.kind != "hist":
            panel.label_outer()
        if len(panel.get_legend_handles_labels()[1]) > 1:
            heading = _plain(chart.color.label) if chart.color else None
            panel.legend(title=heading, frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
        if chart.kind != "image":
            panel.spines[["top", "right"]].set_visible(False)
    fixed = ", ".join(f"{key.name} = {_text(key.values.iloc[0])}" for key in chart.fixed)
    axes[0].set_title(_plain(fixed) if title is None else title)
    return axes[0]


def _panels(chart: Chart, count: int) -> Any:
    if chart.kind == "bar":
        bars = len(chart.ys) if chart.x is None else _bar_count(chart.x)
        size = (5.0 + 2 * count, max(2.2, 1 + 0.25 * bars))
        return plt.subplots(1, count, figsize=size, sharey=chart.x is not None, squeeze=False, layout="constrained")[1][
            0
        ]
    size = (7.5, 4.2) if chart.kind in ("image", "scatter") and count == 1 else (7.5, 1.4 + 1.8 * count)
    shared = chart.kind != "hist"
    return plt.subplots(count, 1, figsize=size, sharex=shared, squeeze=False, layout="constrained")[1][:, 0]


def _plain(text: str) -> str:
    """Names are text, not mathtext."""
    return shortened(redact(text)).replace("$", r"\$")


def _text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float | np.floating) else str(value).removesuffix(" 00:00:00")


def _label(ys: Sequence[Series]) -> str:
    return _plain(ys[0].label if len(ys) == 1 else ys[0].units)


def _places(series: Series) -> np.ndarray:
    return (series.values.cat.codes if series.kind == "category" else series.values).to_numpy()


def _mark(axis: Any, series: Series) -> None:
    axis.set_label_text(_plain(series.label))
    if series.kind == "category":
        names = series.values.cat.categories
        step = -(-len(names) // MOST_TICK_LABELS)
        turned = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if axis.axis_name == "x" else {}
        axis.set_ticks(range(0, len(names), step), [_plain(name) for name in names[::step]], **turned)
    elif series.kind == "time":
        axis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(axis.get_major_locator()))
    elif series.values.dtype.kind in "iu":
        axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        if series.values.max() >= 100_000:  # Positions on a genome, and not years.
            axis.set_major_locator(MaxNLocator(5, integer=True))
            axis.set_major_formatter("{x:,.0f}")


def _parts(chart: Chart, ys: Sequence[Series]) -> Iterator[tuple[str, Series, np.ndarray]]:
    """The legend's name, the values and the rows of each line or set of bars."""
    for y in ys:
        if chart.color is None:
            yield _plain(y.name), y, np.arange(len(y.values))
            continue
        if chart.color.levels > 4 * MOST_LINES:
            raise ResultShapeError(f"{chart.color.name} has {chart.color.levels:,} values, too many for a legend.")
        for level, rows in y.values.groupby(chart.color.values, observed=True, dropna=False).indices.items():
            yield _plain(_text(level)), y, rows


def _lines(ax: Any, chart: Chart, ys: Sequence[Series], style: Style) -> None:
    assert chart.x is not None
    along = _places(chart.x)
    for name, y, rows in _parts(chart, ys):
        rows = rows[np.argsort(along[rows], kind="stable")]
        dots = {"marker": "o", "markersize": 3} if len(rows) <= 30 else {}
        ax.plot(along[rows], _places(y)[rows], **{"label": name, **dots, **style})
    _mark(ax.xaxis, chart.x)
    ax.set_ylabel(_label(ys))


def _bar_count(x: Series) -> int:
    if x.levels > MOST_BARS:
        raise ResultShapeError(f"{x.name} has {x.levels:,} values, too many for bars. Add ORDER BY and LIMIT.")
    return x.levels


def _bars(ax: Any, chart: Chart, ys: Sequence[Series], style: Style) -> None:
    """They lie flat, so that long names stay readable, in the order of the rows."""
    if chart.x is None:
        ax.barh(range(len(ys)), [y.values.iloc[0] for y in ys], **style)
        names = [y.name for y in ys]
    else:
        _bar_count(chart.x)
        places, levels = pd.factorize(chart.x.values, use_na_sentinel=False)
        parts, names = list(_parts(chart, ys)), list(map(_text, levels))
        thickness = 0.8 / len(parts)
        for number, (name, y, rows) in enumerate(parts):
            if len(set(places[rows])) < len(rows):
                raise ResultShapeError(f"Values of {chart.x.name} repeat, so bars would hide each other. Group by it.")
            offset = (number + 0.5) * thickness - 0.4
            ax.barh(places[rows] + offset, _places(y)[rows], thickness, **{"label": name, **style})
        ax.set_ylabel(_plain(chart.x.label))
    ax.set_yticks(range(len(names)), list(map(_plain, names)))
    ax.set(ylim=(len(names) - 0.4, -0.6), xlabel=_label(ys))


def _colours(values: np.ndarray, style: Style) -> Style:
    """Values on both sides of zero get a diverging scale, centred on it."""
    known = values[~np.isnan(values)]
    low, high = (known.min(), known.max()) if len(known) else (0, 0)
    if min(-low, high) > 0.1 * max(-low, high) and not {"norm", "vmin", "vmax"} & set(style):
        return {"cmap": "RdBu_r", "vmin": -max(-low, high), "vmax": max(-low, high), **style}
    return style


def _image(ax: Any, chart: Chart, ys: Sequence[Series], style: Style) -> None:
    x, y, color = chart.x, ys[0], chart.color
    assert x is not None and color is not None
    known = (x.values.notna() & y.values.notna()).to_numpy()
    (across, column), (down, row) = (np.unique(_places(axis)[known], return_inverse=True) for axis in (x, y))
    if color.kind != "number" or not 0 < len(across) * len(down) <= MOST_PIXELS:
        raise ResultShapeError(f"{x.name} and {y.name} do not form an image of {color.name}. Try kind='scatter'.")
    if len(pd.unique(row * len(across) + column)) < len(row):
        raise ResultShapeError(f"{x.name} and {y.name} do not identify rows. Group by them, or try kind='scatter'.")
    pixels = np.full((len(down), len(across)), np.nan)
    pixels[row, column] = color.values.to_numpy(float)[known]
    mesh = ax.pcolormesh(across, down, pixels, **{"rasterized": True, **_colours(pixels, style)})
    _frame(ax, x, y)
    # An image's rows and a matrix's run downwards; a map's run north.
    if (y.kind == "category" or (y.role == "position" and not y.is_north)) and not ax.yaxis_inverted():
        ax.invert_yaxis()
    ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.03, 1)), label=_plain(color.label))


def _frame(ax: Any, x: Series, y: Series) -> None:
    _mark(ax.xaxis, x)
    _mark(ax.yaxis, y)
    if y.downward and not ax.yaxis_inverted():
        ax.invert_yaxis()
    to_scale = (x.is_east and y.is_north) or x.role == y.role == "position"
    if to_scale and ax.dataLim.height and 1 / 4 < ax.dataLim.width / ax.dataLim.height < 4:
        ax.set_aspect("equal")


def _scatter(ax: Any, chart: Chart, ys: Sequence[Series], style: Style) -> None:
    x, color = chart.x, chart.color
    assert x is not None
    style = {"s": float(np.clip(12_000 / len(x.values), 2, 36)), "linewidths": 0, **style}
    if color is not None and color.kind == "number":
        shades = color.values.to_numpy(float)
        dots = ax.scatter(_places(x), _places(ys[0]), c=shades, **_colours(shades, style))
        ax.figure.colorbar(dots, cax=ax.inset_axes((1.03, 0, 0.03, 1)), label=_plain(color.label))
    else:
        if color is not None and color.levels > MOST_LINES:
            ax.set_prop_cycle(color=plt.get_cmap("tab20")(range(20)))
        for name, y, rows in _parts(chart, ys):
            ax.scatter(_places(x)[rows], _places(y)[rows], **{"label": name, **style})
    _frame(ax, x, ys[0])
    ax.set_ylabel(_label(ys))


def _histogram(ax: Any, chart: Chart, ys: Sequence[Series], style: Style) -> None:
    for y in ys:
        defaults = {"bins": min(50, max(y.levels, 1)), "label": _plain(y.name), "alpha": 1 if len(ys) == 1 else 0.6}
        ax.hist(y.values.dropna(), **{**defaults, **style})
    ax.set(xlabel=_label(ys), ylabel="rows")
