"""Reads metrics on the training thread. This is the one place that converts tensors."""

import math
import numbers
import sys
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from eventbus._capture.deferred import Captured, Shipment, Shipped, Unreadable, reason_for
from eventbus._capture.devices import Bundle, Devices
from eventbus._capture.sharding import is_dtensor, is_replicated
from eventbus._support.warn import WarnOnce

MATRIX_MARK = "_img_"
_DEEPEST = 16

plain_types: set[type] = {float, int, bool}
"""Types that are known to convert to a float by themselves."""
quick_readers: dict[type, Callable[[Any], Any]] = {int: float, bool: float}
"""For each known type, a function that returns the number without waiting, or None if it cannot. It may raise."""


class _Call:
    """The metrics of one call, sorted by where they are."""

    __slots__ = ("bundles", "jax", "split", "values")

    def __init__(self, split: str) -> None:
        self.split = split
        self.values: dict[str, float] = {}
        self.bundles: dict[Any, Bundle] = {}
        self.jax: dict[str, Any] = {}


class MetricReader:
    """Flattens mappings and reads their scalars. Anything else is skipped, with one warning a name."""

    def __init__(self, devices: Devices, on_matrix: Callable[[str, Any], None]) -> None:
        """`on_matrix` gets the matrices whose name contains `_img_`."""
        self._devices, self._on_matrix = devices, on_matrix
        self._warn = WarnOnce()

    def __call__(self, metrics: Mapping[Any, Any], split: str = "") -> Captured:
        call = _Call(split)
        self._sort(call, metrics, "", 0)
        if not call.bundles and not call.jax:
            return call.values
        shipments: list[Shipment] = []
        for device, bundle in call.bundles.items():
            try:
                shipments.append(self._devices.ship_tensors(device, bundle))
            except Exception as error:
                self._skip(call, [name for names, _ in bundle.values() for name in names], error)
        if call.jax:
            try:
                shipments.append(self._devices.ship_jax(list(call.jax), list(call.jax.values())))
            except Exception as error:
                self._skip(call, list(call.jax), error)
        return Shipped(call.values, shipments, self._warn) if shipments else call.values

    def _sort(self, call: _Call, metrics: Mapping[Any, Any], prefix: str, depth: int) -> None:
        values = call.values
        for key, value in metrics.items():
            name, kind = f"{prefix}{key}", type(value)
            if kind is float:
                values[name] = value
            elif MATRIX_MARK in name and (getattr(value, "ndim", 0) == 2 or isinstance(value, list | tuple)):
                self._on_matrix(name, value)
            elif kind not in _readers and isinstance(value, Mapping) and depth < _DEEPEST:
                self._sort(call, value, f"{name}/", depth + 1)
            else:
                try:
                    values[name] = (_readers.get(kind) or _learn(value))(value, name, call)
                except Exception as error:
                    self._skip(call, [name], error)

    def _skip(self, call: _Call, names: list[str], error: Exception) -> None:
        for name in names:
            call.values.pop(name, None)
        others = f" with {len(names) - 1:,} more" if len(names) > 1 else ""
        name = f"{call.split}/{names[0]}" if call.split else names[0]
        self._warn(name, f"metric {name!r} is skipped{others}, because {reason_for(error)}")


_Reader = Callable[[Any, str, _Call], float]
"""Gives the number. For one that is on a device, it adds the value to the call and gives a stand-in."""
_readers: dict[type, _Reader] = {}


def _learn(value: Any) -> _Reader:
    kind, torch, jax = type(value), sys.modules.get("torch"), sys.modules.get("jax")
    reader: _Reader
    if torch is not None and isinstance(value, torch.Tensor):
        reader = _read_dtensor if is_dtensor(value) else _read_tensor
        if reader is _read_tensor:
            quick_readers[kind] = lambda tensor: tensor.item() if tensor.is_cpu else None
    elif jax is not None and isinstance(value, jax.Array):
        reader = _read_jax
    elif isinstance(value, numbers.Real | Decimal):
        reader, quick_readers[kind] = _read_number, float
        plain_types.add(kind)
    elif hasattr(value, "shape") and not isinstance(value, str | bytes):
        reader = _read_array
    else:
        raise Unreadable("it is None" if value is None else f"a {kind.__name__} is not a number")
    _readers[kind] = reader
    return reader


def _read_number(number: Any, name: str, call: _Call) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _read_tensor(tensor: Any, name: str, call: _Call) -> float:
    dtype = tensor.dtype
    if dtype.is_complex or (tensor.ndim and tensor.numel() != 1):
        raise _not_scalar(tensor)
    if tensor.is_cpu:
        return float(tensor.item())
    if tensor.requires_grad:
        tensor = tensor.detach()
    bundle = call.bundles.get(device := tensor.device) or call.bundles.setdefault(device, {})
    names, tensors = bundle.get(dtype) or bundle.setdefault(dtype, ([], []))
    names.append(name)
    tensors.append(tensor.reshape(()) if tensor.ndim else tensor)
    return math.nan


def _read_dtensor(tensor: Any, name: str, call: _Call) -> float:
    # Sharded gradient norms come as DTensors. Gathering one would be a collective.
    if not is_replicated(tensor):
        raise Unreadable("this rank holds only a part of it; log its full_tensor()")
    return _read_tensor(tensor.to_local(), name, call)


def _read_jax(array: Any, name: str, call: _Call) -> float:
    _check_scalar(array)
    if isinstance(array, sys.modules["jax"].core.Tracer):
        raise Unreadable("it is being traced; log the result of the compiled function")
    call.jax[name] = array
    return math.nan


def _read_array(array: Any, name: str, call: _Call) -> float:
    _check_scalar(array)
    masked = sys.modules.get("numpy.ma")
    if masked is not None and masked.is_masked(array):  # what lies under the mask is no value
        return math.nan
    return float(array.item() if hasattr(array, "item") else array)


def _check_scalar(array: Any) -> None:
    if math.prod(array.shape) != 1 or getattr(array.dtype, "kind", "f") in "cSUmM":
        raise _not_scalar(array)


def _not_scalar(array: Any) -> Unreadable:
    return Unreadable(f"it is not one real number: its shape is {tuple(array.shape)}, of {array.dtype}")
