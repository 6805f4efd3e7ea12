"""Draws a matrix, with high values dark."""

from typing import Any

import numpy as np

from eventbus._support.optional import is_installed
from eventbus._view.png import encode_png
from eventbus.events import Matrix

_SMALLEST_SIDE = 256
_LIGHT, _DARK, _NAN = (247, 251, 255), (8, 48, 107), (230, 85, 13)


def draw(matrix: Matrix) -> tuple[bytes, int, int] | None:
    """A PNG with its width and height, or None if there are no values or no Pillow. Clustering needs SciPy."""
    width = max(map(len, matrix.values), default=0)
    if not width or not is_installed("PIL"):
        return None
    shades = _shades(np.array([(*row, *[np.nan] * (width - len(row))) for row in matrix.values]))
    if matrix.cluster and is_installed("scipy"):
        rows = _related_together(shades)
        shades = shades[rows][:, rows if len(shades) == width else _related_together(shades.T)]
    colours = np.add(_LIGHT, np.nan_to_num(shades)[..., None] * np.subtract(_DARK, _LIGHT))
    colours[np.isnan(shades)] = _NAN
    zoom = max(1, _SMALLEST_SIDE // max(shades.shape))
    return encode_png(colours.round().astype("uint8").repeat(zoom, 0).repeat(zoom, 1))


def _shades(values: Any) -> Any:
    """From 0 to 1. NaN stays, and the infinities take the ends."""
    values = values / 4  # so that the span cannot overflow
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    if low == high:
        return 0.5 + np.sign(values - low) / 2
    return (values.clip(low, high) - low) / (high - low)


def _related_together(rows: Any) -> Any:
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import pdist

    if len(rows) < 3:
        return np.arange(len(rows))
    return leaves_list(linkage(pdist(np.nan_to_num(rows, nan=0.5)), method="complete"))
