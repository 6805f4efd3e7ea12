"""Bins values where they are, so that only the counts leave the device."""

import sys
from typing import Any

from eventbus import events as ev
from eventbus._capture.arrays import as_array, is_tensor, snapshot
from eventbus._capture.deferred import Deferred, Unreadable
from eventbus._capture.devices import Devices
from eventbus._capture.sharding import is_dtensor

BINS = 64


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


def _bin_tensor(tensor: Any) -> Any:
    """Scale the values to 0..1 and bin those.

    `bincount`, and `histc` over the tensor's own range, would both wait for the device.
    """
    torch = sys.modules["torch"]
    values = tensor.flatten().to(torch.float64 if tensor.dtype == torch.float64 else torch.float32)
    is_finite = values.isfinite()
    low, high = values.where(is_finite, torch.inf).amin(), values.where(is_finite, -torch.inf).amax()
    span = (high / 2 - low / 2).clamp(min=torch.finfo(values.dtype).tiny)  # halves, so that it cannot overflow
    shares = ((values / 2 - low / 2) / span).where(is_finite, 2.0)
    # `histc` counts in float32, which stops at 2**24, and on CUDA it refuses to run in deterministic mode.
    if torch.are_deterministic_algorithms_enabled() or tensor.device.type not in ("cpu", "cuda"):
        bins = (shares * BINS).long().clamp(max=BINS - 1)
        counts = bins.new_zeros(BINS).index_add_(0, bins, is_finite.long())
    else:
        counts = sum(part.histc(BINS, 0, 1).long() for part in shares.split(2**24))
    parts = low[None], high[None], (~is_finite).sum()[None], counts
    return torch.cat([part.to(torch.float32 if tensor.is_mps else torch.float64) for part in parts])


def _bin_array(array: Any) -> Any:
    import numpy as np

    values = array.astype(float).ravel()
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    shares = (finite / 2 - low / 2) / ((high / 2 - low / 2) or 1.0)
    return np.array([low, high, values.size - finite.size, *np.histogram(shares, BINS, (0, 1))[0]])
