"""Recovers each step's own values from the means that Keras keeps over an epoch."""

from collections.abc import Iterator
from typing import Any

import keras


class StepValues:
    """Keras keeps a mean as a total and a count. A step's value is the change in the total over that in the count.

    The arithmetic stays on the device. Reading the `logs` of a batch hook would make Keras wait for it.
    """

    def __init__(self) -> None:
        self._before: dict[str, tuple[Any, Any]] = {}

    def since_last(self, model: Any) -> dict[str, Any]:
        held = _held_by_jax(model)
        values = {}
        for metric in _means_among(model.metrics):
            # Adding 0 copies them, since the next step changes or donates the originals.
            total, count = (_value(each, held) + 0 for each in (metric.total, metric.count))
            earlier_total, earlier_count = self._before.get(metric.name, (0, 0))
            values[metric.name] = (total - earlier_total) / (count - earlier_count)
            self._before[metric.name] = total, count
        return values


def learning_rate(model: Any) -> dict[str, Any]:
    """The learning rate. With a schedule, this is the rate of the step that has just been made."""
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    rate, held = getattr(optimizer, "_learning_rate", None), _held_by_jax(model)
    if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        iterations = optimizer._iterations  # noqa: SLF001
        done = _value(iterations, held)
        return {"learning_rate": rate(done // (optimizer.gradient_accumulation_steps or 1) - 1)}
    return {"learning_rate": _value(rate, held)} if isinstance(rate, keras.Variable) else {}


def _value(variable: Any, held: dict[int, Any]) -> Any:
    value = held.get(id(variable))
    return variable.value if value is None else value


def _means_among(metrics: Any) -> Iterator[Any]:
    for metric in metrics:
        if isinstance(metric, keras.metrics.Mean):
            yield metric
        elif type(metric).__name__ in ("CompileMetrics", "MetricsList"):
            yield from _means_among(metric.metrics)


def _held_by_jax(model: Any) -> dict[int, Any]:
    """The values that the JAX backend holds, by the id of their variable.

    During an epoch the variables are empty, and their values are passed from step to step.
    """
    state = None if getattr(model, "_jax_state_synced", True) else getattr(model, "_jax_state", None)
    if not state:
        return {}
    pairs = [
        *zip(model.metrics_variables, state["metrics_variables"], strict=False),
        *zip(model.optimizer.variables, state["optimizer_variables"], strict=False),
    ]
    return {id(variable): value for variable, value in pairs}
