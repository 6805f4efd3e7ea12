"""Turns arrays into `Image` and `Matrix` events. Encoding is left to the dispatcher's thread."""

import math
from collections.abc import Iterator
from typing import Any

from eventbus import events as ev
from eventbus._capture.arrays import as_array, snapshot
from eventbus._capture.deferred import Deferred, Unreadable
from eventbus._capture.devices import Devices
from eventbus._view.png import LONGEST_IMAGE_SIDE, encode_png

LAYOUTS = ("HW", "CHW", "HWC", "NHW", "NCHW", "NHWC")
MOST_IMAGES, MOST_IN_A_GRID = 32, 256
LONGEST_MATRIX_SIDE = 512
_CHANNELS = (1, 3, 4)


def capture_matrix(values: Any, devices: Devices) -> Deferred[Any]:
    array = as_array(values)
    if array.ndim != 2 or not min(array.shape):
        raise Unreadable(f"it needs rows and columns, and its shape is {tuple(array.shape)}")
    if max(array.shape) > LONGEST_MATRIX_SIDE:
        raise Unreadable(f"its shape is {tuple(array.shape)}, and the limit is {LONGEST_MATRIX_SIDE} a side")
    return snapshot(array, devices)


def build_matrix(*, values: Any, **fields: Any) -> ev.Matrix:
    return ev.Matrix(values=values.astype(float).tolist(), **fields)


def capture_images(
    name: str, images: Any, layout: str | None, devices: Devices, *, as_grid: bool
) -> Iterator[dict[str, Any]]:
    """The fields that `build_image` needs, for each image."""
    if hasattr(images, "getbands"):  # a Pillow image, whose values may be indices into a palette
        images, layout = images.convert("RGBA" if "A" in images.getbands() else "RGB"), "HWC"
    array = as_array(images)
    shape = tuple(array.shape)
    layout = layout or _guess_layout(shape)
    if len(layout) != len(shape) or 0 in shape or ("C" in layout and shape[layout.index("C")] not in _CHANNELS):
        raise Unreadable(f"its shape {shape} does not fit the layout {layout} with 1, 3 or 4 channels")
    single = layout.removeprefix("N")
    is_batch = single != layout
    most = MOST_IN_A_GRID if as_grid else MOST_IMAGES
    across = math.ceil(math.sqrt(min(shape[0], most))) if is_batch and as_grid else 1
    # Skip pixels to keep the copy within twice the final size. The dispatcher's thread scales down the rest of the way,
    # with better quality.
    stride = math.ceil(across * max(shape[layout.index(axis)] for axis in "HW") / (2 * LONGEST_IMAGE_SIDE))
    if is_batch and not as_grid:
        named, axes = {f"{name}/{i}": one for i, one in enumerate(array[:most])}, single
    else:
        named, axes = {name: array[:most] if is_batch else array}, layout
    thinned = tuple(slice(None, None, stride if axis in "HW" else 1) for axis in axes)
    for each, image in named.items():
        yield {"name": each, "pixels": snapshot(image[thinned], devices), "layout": axes}
    if is_batch and shape[0] > most:
        raise Unreadable(f"only the first {most} of a batch are kept")


def _guess_layout(shape: tuple[int, ...]) -> str:
    if len(shape) < 3:
        return "HW"
    batch = "N" if len(shape) > 3 else ""
    if shape[-3] in _CHANNELS:
        return f"{batch}CHW"
    return f"{batch}HWC" if batch or shape[-1] in _CHANNELS else "NHW"


def build_image(*, pixels: Any, layout: str, value_range: tuple[float, float] | None, **fields: Any) -> ev.Image:
    import numpy as np

    pixels = np.moveaxis(pixels, -3, -1) if layout.endswith("CHW") else pixels
    if pixels.dtype != np.uint8 or value_range is not None:
        pixels = pixels.astype(float)
        low, high = value_range or _range_of(pixels[np.isfinite(pixels)])
        pixels = (np.nan_to_num((pixels.clip(low, high) - low) / (high - low)) * 255).round().astype("uint8")
    png, width, height = encode_png(_tiled(pixels) if layout.startswith("N") else pixels)
    return ev.Image(png=png, width=width, height=height, **fields)


def _tiled(batch: Any) -> Any:
    """Arrange a batch of images row by row in a square grid, one pixel apart."""
    import numpy as np

    count, height, width, *channels = batch.shape
    across = math.ceil(math.sqrt(count))
    down = math.ceil(count / across)
    padded = np.pad(batch, [(0, across * down - count), (0, 1), (0, 1), *[(0, 0)] * len(channels)])
    rows = padded.reshape(down, across, height + 1, width + 1, *channels).swapaxes(1, 2)
    return rows.reshape(down * (height + 1), across * (width + 1), *channels)[:-1, :-1]


def _range_of(finite: Any) -> tuple[float, float]:
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    return (0.0, 1.0) if low == high or 0 <= low <= high <= 1 else (low, high)
