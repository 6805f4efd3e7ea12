"""Encodes pixels as a PNG file."""

import io
from typing import Any

LONGEST_IMAGE_SIDE = 1024


def encode_png(pixels: Any) -> tuple[bytes, int, int]:
    """The file, width and height of an array of bytes, whose channels come last."""
    from PIL import Image

    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    image.thumbnail((LONGEST_IMAGE_SIDE, LONGEST_IMAGE_SIDE))
    file = io.BytesIO()
    image.save(file, "png", compress_level=3)
    return file.getvalue(), image.width, image.height
