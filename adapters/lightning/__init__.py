"""The adapter for Lightning, as `lightning.pytorch` or `pytorch_lightning`."""

from eventbus.extending import is_installed, require

if not is_installed("pytorch_lightning"):
    require("the Lightning adapter", "lightning", "lightning")

from eventbus.adapters.lightning._callback import EventBusCallback
from eventbus.adapters.lightning._logger import EventBusLogger

__all__ = ["EventBusCallback", "EventBusLogger"]
