"""Writes many numbers as one short text, which `unpack` in data.js reads."""

import base64
import math
import sys
from array import array
from collections.abc import Iterable

_LARGEST_SINGLE = 3e38


def packed(numbers: Iterable[float], *, is_exact: bool = False) -> str:
    """`f` or `d` for 32 or 64 bits, and then the bytes in base64."""
    doubles = array("d", numbers)
    sizes = [size for size in map(abs, doubles) if 0 < size < math.inf] if not is_exact else []
    fits = not is_exact and max(sizes, default=1.0) < _LARGEST_SINGLE and min(sizes, default=1.0) > 1 / _LARGEST_SINGLE
    values = array("f", doubles) if fits else doubles
    if sys.byteorder == "big":
        values.byteswap()
    return values.typecode + base64.b64encode(values).decode()
