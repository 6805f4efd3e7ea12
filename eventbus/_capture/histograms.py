"""Bins values where they are, so that only the counts leave the device."""

import math
import sys
from collections.abc import Iterator
from typing import Any

from eventbus import events as ev
from eventbus._capture.arrays import as_array, is_tensor, snapshot
from eventbus._capture.deferred import Deferred, Unreadable
from eventbus._capture.devices import Devices
from eventbus._capture.sharding import is_dtensor

BINS = 64
# Binning takes several copies of what it bins. This is also below 2**24, where the float32 counts of `histc` stop.
_MOST_AT_ONCE = 2**22


def capture_histogram(values: Any, devices: Devices) -> Deferred[Any]:
    """Bin the values. The result reads as [lowest, highest, number not finite, *count of each bin]."""
    if is_dtensor(values):
        values = values.to_local()
    array = as_array(values)
    if 0 in array.shape:
        raise Unreadable("it has no values")
    return snapshot(_bin_tensor(array) if is_tensor(array) else _bin_array(array), devices)


def build_histogram(*, summary: Any, **fields: Any) -> ev.Histogram:
    low, high, nonfinite, *counts = summary.tolist()
    if not any(counts):
        low = high = 0.0
    return ev.Histogram(low=low, high=high, nonfinite=int(nonfinite), counts=tuple(map(int, counts)), **fields)


def _pieces(array: Any) -> Iterator[Any]:
    """Views that cover a tensor or array. Flattening it first would copy all of one that is not contiguous."""
    size = math.prod(array.shape)
    if size <= _MOST_AT_ONCE:
        yield array
    elif rows := _MOST_AT_ONCE // (size // len(array)):
        for first in range(0, len(array), rows):
            yield array[first : first + rows]
    else:
        for row in array:
            yield from _pieces(row)


def _bin_tensor(tensor: Any) -> Any:
    """Scale the values to 0..1 and bin those.

    `bincount`, and `histc` over the tensor's own range, would both wait for the device.
    """
    torch = sys.modules["torch"]
    dtype = torch.float64 if tensor.dtype == torch.float64 else torch.float32
    lows, highs = [], []
    nonfinite: Any = 0
    for piece in _pieces(tensor):
        values = piece.flatten().to(dtype)
        is_finite = values.isfinite()
        nonfinite = nonfinite + (~is_finite).sum()
        lows.append(values.where(is_finite, torch.inf).amin())
        highs.append(values.where(is_finite, -torch.inf).amax())
    low, high = torch.stack(lows).amin(), torch.stack(highs).amax()
    span = (high / 2 - low / 2).clamp(min=torch.finfo(dtype).tiny)  # halves, so that it cannot overflow
    counts: Any = sum(_count(piece.flatten().to(dtype), low, span) for piece in _pieces(tensor))
    parts = low[None], high[None], nonfinite[None], counts
    return torch.cat([part.to(torch.float32 if tensor.is_mps else torch.float64) for part in parts])


def _count(values: Any, low: Any, span: Any) -> Any:
    is_finite = values.isfinite()
    shares = ((values / 2 - low / 2) / span).where(is_finite, 2.0)
    # On CUDA, `histc` refuses to run in deterministic mode.
    if sys.modules["torch"].are_deterministic_algorithms_enabled() or values.device.type not in ("cpu", "cuda"):
        bins = (shares * BINS).long().clamp(max=BINS - 1)
        return bins.new_zeros(BINS).index_add_(0, bins, is_finite.long())
    return shares.histc(BINS, 0, 1).long()


def _bin_array(array: Any) -> Any:
    import numpy as np

    def finite_pieces() -> Iterator[Any]:
        for piece in _pieces(array):
            values = piece.astype(float).ravel()
            yield values[np.isfinite(values)]

    ends = [end for values in finite_pieces() if values.size for end in (values.min(), values.max())]
    low, high = min(ends, default=0.0), max(ends, default=0.0)
    span = (high / 2 - low / 2) or 1.0
    counts: Any = sum(np.histogram((values / 2 - low / 2) / span, BINS, (0, 1))[0] for values in finite_pieces())
    return np.array([low, high, array.size - counts.sum(), *counts])
