"""Snapshots of images and matrices. The training thread only copies them."""

import sys
from typing import Any

from eventbus._capture.deferred import Deferred, Unreadable
from eventbus._capture.devices import Devices
from eventbus._capture.sharding import is_dtensor


class _Copied(Deferred[Any]):
    def __init__(self, array: Any) -> None:
        self._array, self.nbytes = array, array.nbytes

    def ready(self) -> bool:
        return True

    def read(self) -> Any:
        return self._array


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_array(values: Any) -> Any:
    """Convert `values` to a tensor or NumPy array of real numbers. A tensor stays on its device."""
    import numpy as np

    if isinstance(values, list | tuple) and values and all(map(is_tensor, values)):
        values = sys.modules["torch"].stack(values)
    if is_tensor(values):
        if values.is_complex() or is_dtensor(values):
            raise Unreadable("it is complex or sharded")
        return values.detach()
    array = np.asarray(values)
    if array.dtype.kind not in "biufV":  # NumPy sees bfloat16 as void
        raise Unreadable("it is not an array of real numbers")
    return array


def snapshot(array: Any, devices: Devices) -> Deferred[Any]:
    """A private copy of what `as_array` gave, to be read as a NumPy array. It is not widened, so bytes stay bytes."""
    if is_tensor(array):
        return devices.keep_array(array)
    return _Copied(array.astype("float32") if array.dtype.kind == "V" else array.copy())
