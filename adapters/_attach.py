"""Finds the adapter for a trainer, without importing a framework that the program does not use."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal

from eventbus._delivery.bus import Bus
from eventbus._delivery.registry import Sinks
from eventbus._monitor.options import Alerts

if TYPE_CHECKING:
    from eventbus.adapters._framework import FrameworkCallback
    from eventbus.adapters._samples import Sampler

_ADAPTERS = {"transformers": "huggingface", "lightning": "lightning", "pytorch_lightning": "lightning"}


def attach(
    trainer: object,
    sinks: Sinks = None,
    *,
    bus: Bus | None = None,
    name: str | None = None,
    monitor: str | None = None,
    mode: Literal["min", "max"] = "min",
    samples: "bool | Sampler" = False,
    alerts: Alerts = True,
    system: bool | float = True,
    sync_stop: bool = False,
) -> "FrameworkCallback":
    """Report all that a Hugging Face or Lightning trainer does from now on.

        eventbus.attach(trainer, sinks=["auto", "tensorboard"])
        trainer.train()

    `samples` shows a prediction after each evaluation: True for a Hugging Face text model, or a
    function of the model and a batch of one example that returns input, output and expected.
    The other arguments are those of `track`. Attaching again replaces the settings.
    """
    for base in type(trainer).__mro__:
        adapter = _ADAPTERS.get(base.__module__.partition(".")[0])
        if adapter is not None and base.__name__ == "Trainer":
            module = import_module(f"eventbus.adapters.{adapter}")
            callback = module.EventBusCallback(
                sinks,
                bus=bus,
                name=name,
                monitor=monitor,
                mode=mode,
                samples=samples,
                alerts=alerts,
                system=system,
                sync_stop=sync_stop,
            )
            attached: FrameworkCallback = callback._attach(trainer)
            return attached
    raise TypeError(
        f"attach takes a Hugging Face or Lightning Trainer, not {type(trainer).__name__}; "
        "for a loop of your own, use eventbus.track"
    )
