"""Reads a model's variables in the middle of an epoch, without waiting for the device."""

from collections.abc import Callable
from typing import Any

import keras
from eventbus.adapters._private import private

Reader = Callable[[Any], Any]
"""Gives a variable's present value, as a tensor."""


def reader_for(model: Any) -> Reader | None:
    """None if the values cannot be found.

    During an epoch on JAX the variables are empty, and their values are passed from step to step.
    """
    held: dict[int, Any] = {}
    if keras.backend.backend() == "jax":
        so = "Keras's steps have no values"
        if not private(model, "_jax_state_synced", so):
            state = private(model, "_jax_state", so)
            if not state or not hasattr(model, "_jax_state_synced"):
                return None
            held.update(zip(map(id, model.metrics_variables), state["metrics_variables"], strict=False))
            if model.optimizer is not None:
                held.update(zip(map(id, model.optimizer.variables), state["optimizer_variables"], strict=False))

    def read(variable: Any) -> Any:
        value = held.get(id(variable))
        return variable.value if value is None else value

    return read


def optimizer_of(model: Any) -> Any:
    """The optimizer inside any that only scales the loss."""
    optimizer = getattr(model, "optimizer", None)
    return getattr(optimizer, "inner_optimizer", optimizer)


def _counter_of(optimizer: Any) -> Any:
    # The public `iterations` is divided by the accumulation, and on JAX cannot be read during an epoch.
    return private(optimizer, "_iterations", "a fit cannot go on from the optimizer's count")


def optimizer_count(model: Any) -> int:
    """How many batches the optimizer has been given, or 0 if that is unknown. This waits for the device."""
    optimizer = optimizer_of(model)
    if optimizer is None or (counter := _counter_of(optimizer)) is None or (read := reader_for(model)) is None:
        return 0
    return int(read(counter))


def learning_rate(model: Any, read: Reader) -> dict[str, Any]:
    """The learning rate. With a schedule, this is the rate of the step that has just been made."""
    optimizer = optimizer_of(model)
    if optimizer is None:
        return {}
    rate = private(optimizer, "_learning_rate", "the learning rate is left out")
    if isinstance(rate, keras.Variable):
        return {"learning_rate": read(rate)}
    if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        counter = _counter_of(optimizer)
        if counter is not None:
            return {"learning_rate": rate(read(counter) - 1)}
    return {}
