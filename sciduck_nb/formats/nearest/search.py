"""Finds nearest positions. -1 stands for a point that has none."""

from __future__ import annotations

import numpy as np

EARTH_RADIUS_KM = 6371.0088
#: On a mesh with no rows and columns, a cell reaches as far as this neighbour.
MESH_NEIGHBOURS = 8


def along_axis(axis: np.ndarray, values: np.ndarray, tolerance: float | None) -> np.ndarray:
    """NaN matches nothing, and a tie goes to the greater coordinate, as in xarray.

    With no tolerance, a value may lie up to one step beyond either end of the axis.
    """
    known = np.flatnonzero(np.isfinite(axis))
    steps, first = np.unique(axis[known], return_index=True)
    if not len(steps):
        return np.full(len(values), -1)
    above = steps.searchsorted(values).clip(max=len(steps) - 1)
    below = (above - 1).clip(min=0)
    chosen = np.where(values - steps[below] < steps[above] - values, below, above)
    near = np.isfinite(values)
    if tolerance is not None:
        near &= np.abs(values - steps[chosen]) <= tolerance
    elif len(steps) > 1:
        near &= (values > 2 * steps[0] - steps[1]) & (values < 2 * steps[-1] - steps[-2])
    return np.where(near, known[first][chosen], -1)


def around_circle(axis: np.ndarray, values: np.ndarray, tolerance: float | None) -> np.ndarray:
    """For longitudes in any range. The circle is cut in the middle of the axis's widest gap."""
    steps = np.unique(axis[np.isfinite(axis)] % 360)
    if not len(steps):
        return np.full(len(values), -1)
    gaps = np.diff(steps, append=steps[0] + 360)
    cut = steps[gaps.argmax()] + gaps.max() / 2
    with np.errstate(invalid="ignore"):
        return along_axis((axis - cut) % 360, (values - cut) % 360, tolerance)


def unit_vectors(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        lat, lon = np.radians(np.where(np.abs(lat) <= 90.001, lat, np.nan)), np.radians(lon)
        return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def kilometres(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The great-circle distance between unit vectors."""
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(np.linalg.norm(first - second, axis=-1) / 2, 1))


def on_sphere(cells: np.ndarray, points: np.ndarray, bounded: bool) -> np.ndarray:
    """Flat positions among cells of any layout. If `bounded`, a point must be within one cell's width of its cell."""
    from scipy.spatial import KDTree

    flat = cells.reshape(-1, 3)
    known, asked = (np.flatnonzero(np.isfinite(vectors).all(axis=1)) for vectors in (flat, points))
    found = np.full(len(points), -1)
    if not len(known) or not len(asked):
        return found
    # Ocean models give all their land cells one position, and a tree cannot split those.
    distinct = np.ones(len(known), bool)
    distinct[1:] = (flat[known[1:]] != flat[known[:-1]]).any(axis=1)
    known = known[distinct]
    tree = KDTree(flat[known], balanced_tree=False, compact_nodes=False)
    distances, nearest = tree.query(points[asked], workers=-1)
    found[asked] = known[nearest]
    if bounded and len(known) > 1:
        hit, back = np.unique(found[asked], return_inverse=True)
        if cells.ndim == 3:
            widths = _widths(cells, hit)
        else:
            widths = tree.query(flat[hit], k=[min(MESH_NEIGHBOURS + 1, len(known))], workers=-1)[0][:, 0]
        found[asked[distances > widths[back]]] = -1
    return found


def _widths(cells: np.ndarray, hit: np.ndarray) -> np.ndarray:
    """The chord from each of these cells to the farthest of its four neighbours."""
    rows, columns = np.unravel_index(hit, cells.shape[:2])
    widths = np.zeros(len(hit))
    for down, across in ((0, 1), (0, -1), (1, 0), (-1, 0)):
        beside = cells[(rows + down).clip(0, cells.shape[0] - 1), (columns + across).clip(0, cells.shape[1] - 1)]
        widths = np.fmax(widths, np.linalg.norm(beside - cells[rows, columns], axis=-1))
    return widths
