"""Writes many numbers as one short text, which `unpack` in data.js reads."""

import base64

import numpy as np
from numpy.typing import ArrayLike

_LARGEST_SINGLE = 3e38


def packed(numbers: ArrayLike, *, is_exact: bool = False) -> str:
    """`f` or `d` for 32 or 64 bits, and then the bytes in base64."""
    doubles = np.asarray(numbers, np.float64).ravel()
    sizes = np.abs(doubles[np.isfinite(doubles) & (doubles != 0)])
    fits = not is_exact and bool(((sizes < _LARGEST_SINGLE) & (sizes > 1 / _LARGEST_SINGLE)).all())
    code = "f" if fits else "d"
    return code + base64.b64encode(doubles.astype(f"<{code}").tobytes()).decode()
