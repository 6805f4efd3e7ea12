"""Attaches to the trainers of a job of `eventbus run`."""

from importlib import import_module
from typing import Any

from eventbus._launch.listener import listener
from eventbus._launch.patching import after as _after
from eventbus._launch.patching import before as _before
from eventbus._launch.wandb_hooks import wandb_runs


def _attach(trainer: Any, *_: Any, **__: Any) -> Any:
    listener.has_trainer = True
    adapter = import_module("eventbus.adapters._attach").adapter_for(trainer)
    callback = adapter(trainer, wandb_runs.options_for_trainer())
    if (lineage := listener.lineage_before_training()) is not None:
        callback._preview = lineage  # noqa: SLF001
    return callback


def hook_hugging_face(module: Any) -> None:
    # Import the adapter before `__init__`, so that report_to="eventbus" is recognised.
    _before(module.Trainer, "__init__", lambda *_, **__: import_module("eventbus.adapters.huggingface"))
    _after(module.Trainer, "__init__", _attach)


def hook_lightning(module: Any) -> None:
    _after(module.Trainer, "__init__", _attach)


def hook_keras(module: Any) -> None:
    if not module.__version__.startswith("2."):
        _after(module.Model, "compile", _attach)


def hook_accelerate(module: Any) -> None:
    def register(log_with: object, *_: Any, **__: Any) -> None:
        if "eventbus" in (log_with if isinstance(log_with, list | tuple) else [log_with]):
            import_module("eventbus.adapters.accelerate")

    _before(module, "filter_trackers", register)
