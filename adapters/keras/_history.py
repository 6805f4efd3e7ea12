"""Remembers how far each model has been trained, so that its next fit can go on from there."""

import weakref
from typing import Any, NamedTuple

from eventbus.adapters._framework import Lineage
from eventbus.adapters.keras._variables import optimizer_count, optimizer_of


class History(NamedTuple):
    lineage: Lineage | None = None
    step: int = 0
    epoch: int = 0
    optimizer: "weakref.ref[Any] | None" = None
    optimizer_count: int = 0


# Not on the model, which is the program's, and not on a callback, as each fit may be given a new one.
histories: "weakref.WeakKeyDictionary[Any, History]" = weakref.WeakKeyDictionary()


def history_now(model: Any, lineage: Lineage, step: int, epoch: int) -> History:
    optimizer = optimizer_of(model)
    if optimizer is None:
        return History(lineage, step, epoch)
    return History(lineage, step, epoch, weakref.ref(optimizer), optimizer_count(model))


def steps_done(model: Any, history: History, first_epoch: int, epoch_steps: int | None) -> int:
    """The step from which a fit goes on."""
    count = optimizer_count(model)
    if history.optimizer is not None and history.optimizer() is optimizer_of(model):
        return max(0, history.step + count - history.optimizer_count)
    if count or not first_epoch:
        return count
    # A new optimizer with `initial_epoch`: the model was compiled again, or only its weights were loaded.
    return history.step or first_epoch * (epoch_steps or 0)
