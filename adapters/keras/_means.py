"""Recovers each step's own values from the means that Keras keeps over an epoch."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
from eventbus.adapters._private import private
from eventbus.adapters.keras._variables import Reader

_TOLERANCE = 0.01
_ROUNDING = {"float64": 2.0**-53, "float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}


class _Sums(NamedTuple):
    total: Any
    weight: Any
    has_lost: Any
    """Whether rounding has cost a step its value."""


class StepValues:
    """Keras keeps a mean as a total and a count. A step's value is the change in the total over that in the count.

    The arithmetic stays on the device. Reading the `logs` of a batch hook would make Keras wait for it.
    """

    def __init__(self, model: Any, read: Reader) -> None:
        self._model = model
        self._sums = {
            # Adding 0 copies them, since the next step changes or donates the originals.
            name: _Sums(read(metric.total) + 0, read(metric.count) + 0, False)
            for name, metric in _means_of(model).items()
        }

    def take(self, read: Reader) -> Iterator[tuple[str, Any, Any]]:
        """Each mean's name, its value since the last call, and whether that is known. Both are still on the device."""
        for name, metric in _means_of(self._model).items():
            # An accuracy of 0 is as exact as any other, so its error is measured against its whole range.
            is_accuracy = type(metric).__name__.endswith("Accuracy")
            self._sums[name], value, is_known = _compiled_change()(
                read(metric.total),
                read(metric.count),
                self._sums.get(name, _Sums(0.0, 0.0, False)),  # TensorFlow builds its metrics in the first step
                _ROUNDING[metric.dtype],
                float(is_accuracy),
            )
            if isinstance(metric, keras.metrics.RootMeanSquaredError):
                value = value**0.5
            yield name, value, is_known

    def has_news(self, read: Reader) -> bool | None:
        """Whether a batch has been counted since `take`, or None if there are no means. This waits for the device."""
        means = _means_of(self._model)
        if not means:
            return None
        counted = {name: float(sums.weight) for name, sums in self._sums.items()}
        return any(float(read(metric.count)) != counted.get(name, 0) for name, metric in means.items())

    def lost(self) -> list[str]:
        """The means whose value some step lacks because of rounding. This waits for the device."""
        return [name for name, sums in self._sums.items() if sums.has_lost]


def _change(total: Any, count: Any, before: _Sums, rounding: float, scale: float) -> tuple[_Sums, Any, Any]:
    added, counted = total - before.total, count - before.weight
    value = added / counted
    error = rounding * (abs(total) + abs(value) * count) / counted
    is_exact = error <= _TOLERANCE * (abs(value) + scale)
    # A total that has just turned NaN or infinite shows this step's value. From then on it hides the others.
    has_just_broken = _is_finite(before.total) & ~_is_finite(total)
    is_known = (counted > 0) & ((is_exact & _is_finite(total)) | has_just_broken)
    has_lost = before.has_lost | ((counted > 0) & _is_finite(total) & ~is_known)
    return _Sums(total + 0, count + 0, has_lost), value, is_known


def _is_finite(number: Any) -> Any:
    return abs(number) < float("inf")


@functools.cache
def _compiled_change() -> Callable[..., tuple[_Sums, Any, Any]]:
    """On JAX each operation by itself would cost about as much as all of them together."""
    if keras.backend.backend() != "jax":
        return _change
    compiled: Callable[..., Any] = sys.modules["jax"].jit(_change, static_argnums=(3, 4))
    return compiled


def _means_of(model: Any) -> dict[str, Any]:
    """The metrics whose result follows from their total and count, under the names that Keras logs."""
    named: dict[str, Any] = {}
    for metric in model.metrics:
        for name, each in _parts_of(metric):
            named.setdefault(name, each)
    plain = (keras.metrics.Mean.result, keras.metrics.RootMeanSquaredError.result)
    return {name: metric for name, metric in named.items() if type(metric).result in plain}


def _parts_of(metric: Any) -> Iterator[tuple[str, Any]]:
    """One metric holds all of those that were given to `compile`. With several outputs, each has its prefix."""
    if metric.name != "compile_metrics":
        yield metric.name, metric
    elif metric.built:
        so = "the metrics given to compile are reported only for each epoch"
        groups = [*private(metric, "_flat_metrics", so, ()), *private(metric, "_flat_weighted_metrics", so, ())]
        for group in filter(None, groups):
            prefix = f"{group.output_name}_" if group.output_name else ""
            for each in group.metrics:
                yield prefix + each.name, each
