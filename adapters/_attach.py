"""Finds the adapter for a trainer, without importing a framework that the program does not use."""

from collections.abc import Iterable
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any, Literal

from eventbus import Bus
from eventbus.adapters._arguments import options_among
from eventbus.extending import Alerts, Folder, Sinks

if TYPE_CHECKING:
    from eventbus.adapters._samples import Sampler

_GROUP = "eventbus.adapters"
# An adapter is registered under the package and the name of the class that it serves.
_BUILTIN = {
    "transformers.Trainer": "eventbus.adapters.huggingface._callback:EventBusCallback._attach",
    "lightning.Trainer": "eventbus.adapters.lightning._callback:EventBusCallback._attach",
    "pytorch_lightning.Trainer": "eventbus.adapters.lightning._callback:EventBusCallback._attach",
    "keras.Model": "eventbus.adapters.keras._callback:EventBusCallback._attach",
}


def attach(
    trainer: object,
    sinks: Sinks = None,
    *,
    bus: Bus | None = None,
    name: str | None = None,
    monitor: str | None = None,
    mode: Literal["min", "max"] | None = None,
    samples: "bool | Sampler" = False,
    alerts: Alerts = True,
    system: bool | float = True,
    sync_stop: bool = False,
    id: str | int | None = None,
    group: str | None = None,
    tags: Iterable[str] = (),
    show: Iterable[str] = (),
    config: object = None,
    layers: bool | int = False,
    peak_tflops: float | None = None,
    folder: Folder = None,
    output: bool = True,
) -> Any:
    """Report all that a Hugging Face or Lightning trainer, or a Keras model, does from now on. Returns its callback.

        eventbus.attach(trainer, sinks=["auto", "tensorboard"])
        trainer.train()

    `samples` shows a prediction after each evaluation: True for a Hugging Face text model, or a
    function of the model and a batch of one example that returns input, output and expected.
    The other arguments are those of `track`. Attaching again replaces the settings.
    """
    arguments = dict(locals())
    adapter, options = adapter_for(trainer), options_among(arguments)
    if samples:
        return adapter(trainer, options, samples=samples)
    return adapter(trainer, options)


def adapter_for(trainer: object) -> Any:
    for base in type(trainer).__mro__:
        name = f"{base.__module__.partition('.')[0]}.{base.__name__}"
        if name in _BUILTIN:
            return EntryPoint(name, _BUILTIN[name], _GROUP).load()
        if found := next(iter(entry_points(group=_GROUP, name=name)), None):
            return found.load()
    raise TypeError(
        f"attach takes a Hugging Face or Lightning Trainer, or a Keras model, not {type(trainer).__name__}; "
        "for a loop of your own, use eventbus.track"
    )
