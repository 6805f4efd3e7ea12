"""Attaches to the trainers of a job of `eventbus run`."""

import functools
from importlib import import_module
from typing import Any

from eventbus._launch.listener import listener
from eventbus._launch.patching import after, before, guard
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
    before(module.Trainer, "__init__", lambda *_, **__: import_module("eventbus.adapters.huggingface"))
    after(module.Trainer, "__init__", _attach)


def _watch_calls(owner: Any, method: str) -> None:
    """Send each call of a trainer's method through its adapter, so that nothing of ours stays on the trainer."""
    original = getattr(owner, method)

    @functools.wraps(original)
    def watched(trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = original.__get__(trainer)
        with guard:
            call = functools.partial(_attach(trainer)._around_call, call)  # noqa: SLF001
        return call(*args, **kwargs)

    setattr(owner, method, watched)


def hook_lightning(module: Any) -> None:
    for method in ("fit", "validate", "test", "predict", "save_checkpoint"):
        _watch_calls(module.Trainer, method)


def hook_keras(module: Any) -> None:
    # Not `compile`, because Keras loads a model without its optimizer if that method is not its own. Nor `predict`,
    # which a script may call thousands of times.
    if not module.__version__.startswith("2."):
        _watch_calls(module.Model, "fit")
        _watch_calls(module.Model, "evaluate")


def hook_accelerate(module: Any) -> None:
    def register(*_: Any, log_with: object = None, **__: Any) -> None:
        if "eventbus" in (log_with if isinstance(log_with, list | tuple) else [log_with]):
            import_module("eventbus.adapters.accelerate")

    before(module.Accelerator, "__init__", register)
