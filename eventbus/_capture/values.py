"""Reads metrics on the training thread. This is the one place that converts tensors."""

import math
import numbers
import sys
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from eventbus._capture import devices
from eventbus._capture.deferred import Deferred, LateMetrics, Value, marked
from eventbus._capture.devices import Unreadable
from eventbus._support.warn import WarnOnce, describe

_DEEPEST = 16


class MetricReader:
    """Flattens mappings and reads their scalars. Anything else is skipped with one warning a name."""

    def __init__(self, on_matrix: Callable[[str, Any], None]) -> None:
        """`on_matrix` gets the matrices whose name contains `_img_`."""
        self._on_matrix = on_matrix
        self._warn = WarnOnce()

    def __call__(self, metrics: Mapping[Any, Any]) -> dict[str, Value]:
        values: dict[str, Value] = {}
        self._read_into(values, metrics, "", 0)
        return marked(values)

    def in_place(self, named: dict[str, Any]) -> dict[str, Value]:
        """The same for a call's own keywords. This is the hot path, so all but known scalars take the long way."""
        is_late = False
        try:
            for name, value in named.items():
                if type(value) is not float:
                    if "_img_" in name:
                        return self(named)
                    value = named[name] = _readers[type(value)](value)
                    is_late = is_late or type(value) is not float
        except Exception:
            return self(named)
        return LateMetrics(named) if is_late else named

    def _read_into(self, values: dict[str, Value], metrics: Mapping[Any, Any], prefix: str, depth: int) -> None:
        for key, value in metrics.items():
            name = f"{prefix}{key}"
            if type(value) is float:
                values[name] = value
            elif "_img_" in name and (getattr(value, "ndim", 0) == 2 or isinstance(value, list | tuple)):
                self._on_matrix(name, value)
            elif type(value) not in _readers and isinstance(value, Mapping) and depth < _DEEPEST:
                self._read_into(values, value, f"{name}/", depth + 1)
            else:
                try:
                    values[name] = read_scalar(value)
                except Exception as error:
                    self._warn(name, f"metric {name!r} is skipped, because {reason_for(error)}")


def reason_for(error: Exception) -> str:
    return str(error) if isinstance(error, Unreadable) else f"reading it raised {describe(error)}"


def read_scalar(value: Any) -> Value:
    """The value of anything with one element, or a snapshot of it if it is on a device."""
    reader = _readers.get(type(value))
    if reader is None:
        reader = _readers[type(value)] = _choose_reader(value)
    return reader(value)


def _choose_reader(value: Any) -> Callable[[Any], Value]:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return _read_dtensor if hasattr(value, "placements") else _read_tensor
    jax = sys.modules.get("jax")
    if jax is not None and isinstance(value, jax.Array):
        return _read_jax
    if isinstance(value, Deferred):
        return lambda deferred: deferred
    if isinstance(value, numbers.Real | Decimal):
        return _read_number
    if hasattr(value, "shape") and not isinstance(value, str | bytes):
        return _read_array
    raise Unreadable("it is None" if value is None else f"a {type(value).__name__} is not a number")


def _read_number(number: Any) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _read_tensor(tensor: Any) -> Value:
    if tensor.numel() != 1 or tensor.is_complex():
        raise _not_scalar(tensor)
    return float(tensor.item()) if tensor.is_cpu else devices.snapshot(tensor)


def _read_dtensor(tensor: Any) -> Value:
    # Sharded gradient norms come as DTensors. Gathering one would be a collective.
    if not all(placement.is_replicate() for placement in tensor.placements):
        raise Unreadable("this rank holds only a part of it; log its full_tensor()")
    return _read_tensor(tensor.to_local())


def _read_jax(array: Any) -> Value:
    _check_scalar(array)
    if isinstance(array, sys.modules["jax"].core.Tracer):
        raise Unreadable("it is being traced; log the result of the compiled function")
    return devices.JaxCopy(array)


def _read_array(array: Any) -> float:
    _check_scalar(array)
    return float(array.item() if hasattr(array, "item") else array)


def _check_scalar(array: Any) -> None:
    if math.prod(array.shape) != 1 or getattr(array.dtype, "kind", "f") in "cSUmM":
        raise _not_scalar(array)


def _not_scalar(array: Any) -> Unreadable:
    return Unreadable(f"it is not one real number: its shape is {tuple(array.shape)}, of {array.dtype}")


_readers: dict[type, Callable[[Any], Value]] = {}
