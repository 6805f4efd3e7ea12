"""Attaches to the trainers of a job of `eventbus run`, and listens to the logging calls that it makes anyway."""

import functools
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from eventbus._launch.listener import Listener
from eventbus._run.options import RunOptions
from eventbus._support.warn import Guard

_guard = Guard("watching the job")
_listener = Listener()


def _after(owner: Any, method: str, follow_up: Callable[..., object]) -> None:
    """Patch a method to call `follow_up` with the same arguments, each time the method returns without raising."""
    original = getattr(owner, method)

    @functools.wraps(original)
    def followed(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        with _guard:
            follow_up(*args, **kwargs)
        return result

    setattr(owner, method, followed)


def _before(owner: Any, method: str, prelude: Callable[..., object]) -> None:
    original = getattr(owner, method)

    @functools.wraps(original)
    def preceded(*args: Any, **kwargs: Any) -> Any:
        with _guard:
            prelude(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, method, preceded)


def _attach(trainer: Any, *_: Any, **__: Any) -> Any:
    _listener.stand_down()  # the trainer's own loggers would tell us everything a second time
    adapter = import_module("eventbus.adapters._attach").adapter_for(trainer)
    return adapter(trainer, RunOptions(sinks=[], is_automatic=True))


def hook_hugging_face(module: Any) -> None:
    # Import the adapter before `__init__`, so that report_to="eventbus" is recognised.
    _before(module.Trainer, "__init__", lambda *_, **__: import_module("eventbus.adapters.huggingface"))
    _after(module.Trainer, "__init__", _attach)


def _watch_calls(owner: Any, method: str) -> None:
    """Send each call of a trainer's method through its adapter, so that nothing of ours stays on the trainer."""
    original = getattr(owner, method)

    @functools.wraps(original)
    def watched(trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = original.__get__(trainer)
        with _guard:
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
    def register(log_with: object, *_: Any, **__: Any) -> None:
        if "eventbus" in (log_with if isinstance(log_with, list | tuple) else [log_with]):
            import_module("eventbus.adapters.accelerate")

    _before(module, "filter_trackers", register)


def hook_summary_writer(module: Any) -> None:
    def scalar(writer: Any, tag: str, scalar_value: Any, global_step: Any = None, *_: Any, **__: Any) -> None:
        _listener.hear_scalars({tag: scalar_value}, global_step)

    def scalars(
        writer: Any, main_tag: str, tag_scalar_dict: Mapping[str, Any], global_step: Any = None, *_: Any, **__: Any
    ) -> None:
        _listener.hear_scalars({f"{main_tag}/{tag}": value for tag, value in tag_scalar_dict.items()}, global_step)

    _after(module.SummaryWriter, "add_scalar", scalar)
    _after(module.SummaryWriter, "add_scalars", scalars)


def hook_wandb(module: Any) -> None:
    def log(
        run: Any, data: Mapping[str, Any], step: int | None = None, commit: bool | None = None, *_: Any, **__: Any
    ) -> None:
        media = sys.modules["wandb"].sdk.data_types.base_types.wb_value.WBValue
        numbers = {name: value for name, value in data.items() if not isinstance(value, media | str | list)}
        _listener.hear_row(numbers, step, is_whole=commit is not False, config=run.config)

    _after(module.Run, "log", log)
