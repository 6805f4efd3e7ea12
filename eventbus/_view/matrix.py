"""Draws a matrix, with high values dark, and with the numbers of its rows and columns."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eventbus._support.optional import is_installed
from eventbus._view.png import LONGEST_IMAGE_SIDE, encode_png
from eventbus.events import Matrix

_SMALLEST_SIDE, _MARGIN, _LABEL_PIXELS = 256, 24, 10
_MOST_LABELS = (LONGEST_IMAGE_SIDE - _MARGIN) // _LABEL_PIXELS
_LIGHT, _DARK, _NAN = (247, 251, 255), (8, 48, 107), (230, 85, 13)


def draw(matrix: Matrix) -> tuple[bytes, int, int] | None:
    """A PNG with its width and height, or None if there are no values or no Pillow. Clustering needs SciPy."""
    width = max(map(len, matrix.values), default=0)
    if not width or not is_installed("PIL"):
        return None
    shades = _shades(np.array([(*row, *[np.nan] * (width - len(row))) for row in matrix.values]))
    rows, columns, side = np.arange(len(shades)), np.arange(width), max(shades.shape)
    # Another order can only be read if each row has its number.
    if matrix.cluster and side <= _MOST_LABELS and is_installed("scipy"):
        rows = _related_together(shades)
        columns = rows if len(shades) == width else _related_together(shades.T)
    shades = shades[rows][:, columns]
    colours = np.add(_LIGHT, np.nan_to_num(shades)[..., None] * np.subtract(_DARK, _LIGHT))
    colours[np.isnan(shades)] = _NAN
    zoom = max(_LABEL_PIXELS if side <= _MOST_LABELS else 1, _SMALLEST_SIDE // side)
    pixels = colours.round().astype("uint8").repeat(zoom, 0).repeat(zoom, 1)
    framed = np.pad(pixels, ((_MARGIN, 0), (_MARGIN, 0), (0, 0)), constant_values=255)
    framed[_MARGIN:, :_MARGIN] = _labels(rows.tolist(), zoom, is_upright=False)
    framed[:_MARGIN, _MARGIN:] = _labels(columns.tolist(), zoom, is_upright=True)
    return encode_png(framed)


def _labels(numbers: Sequence[int], zoom: int, *, is_upright: bool) -> Any:
    """A strip of pixels for the left edge, or with `is_upright` for the top. Narrow columns get turned numbers."""
    from PIL import Image, ImageDraw, ImageFont

    lies_flat = is_upright and zoom >= 2 * _LABEL_PIXELS
    length = len(numbers) * zoom
    strip = Image.new("RGB", (length, _MARGIN) if lies_flat else (_MARGIN, length), "white")
    pen, font = ImageDraw.Draw(strip), ImageFont.load_default(min(14, max(zoom, _LABEL_PIXELS)))
    every = 1 if zoom >= _LABEL_PIXELS else 10 * math.ceil(2 / zoom)
    for at in range(0, len(numbers), every):
        middle = max((at + 0.5) * zoom, _LABEL_PIXELS / 2)
        pen.text((middle, _MARGIN / 2) if lies_flat else (_MARGIN / 2, middle), str(numbers[at]), "black", font, "mm")
    return np.rot90(np.asarray(strip)) if is_upright and not lies_flat else np.asarray(strip)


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
