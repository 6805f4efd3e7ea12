"""Makes PNG files of pixels and of events."""

import io
from typing import Any

from eventbus import events as ev
from eventbus._support.optional import is_installed

LONGEST_IMAGE_SIDE = 1024


def encode_png(pixels: Any) -> tuple[bytes, int, int]:
    """The file, width and height of an array of bytes, whose channels come last."""
    from PIL import Image

    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    image.thumbnail((LONGEST_IMAGE_SIDE, LONGEST_IMAGE_SIDE))
    file = io.BytesIO()
    image.save(file, "png", compress_level=3)
    return file.getvalue(), image.width, image.height


def png_of(event: ev.Event) -> bytes | None:
    """An image's own, or a drawing of a matrix if the libraries for that are there."""
    if isinstance(event, ev.Matrix) and is_installed("numpy"):
        from eventbus._view import matrix

        drawn = matrix.draw(event)
        return drawn and drawn[0]
    return event.png if isinstance(event, ev.Image) else None
