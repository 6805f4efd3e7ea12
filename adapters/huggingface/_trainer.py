"""What we need to know about `Trainer` that it does not tell its callbacks."""

import contextlib
import dataclasses
import inspect
import sys
from typing import Any

from eventbus.adapters._framework import Criterion

_DISPLAYS = ("ProgressCallback", "PrinterCallback", "NotebookProgressCallback")


def config_of(args: Any, state: Any, model: Any) -> dict[str, Any]:
    """The arguments, those that the user changed first, and the model's configuration."""
    fields = [field for field in dataclasses.fields(args) if not field.name.startswith("_")]
    fields.sort(key=lambda field: _is_default(getattr(args, field.name, None), field))
    config = {field.name: getattr(args, field.name, None) for field in fields}
    if state is not None and state.train_batch_size and args.auto_find_batch_size:  # the one that turned out to fit
        config["per_device_train_batch_size"] = state.train_batch_size // max(1, args.n_gpu)
    if adapters := getattr(model, "peft_config", None):
        config = {"peft": next(iter(adapters.values())) if len(adapters) == 1 else adapters, **config}
    if (settings := getattr(model, "config", None)) is not None:
        config["model"] = settings.to_dict() if hasattr(settings, "to_dict") else settings
    return config


def trial_name(state: Any, number: int) -> str:
    """Ray Tune gives each trial its own copy of the trainer, so there every trial would be the first."""
    with contextlib.suppress(Exception):
        return str(state.trial_name or f"trial-{sys.modules['ray.tune'].get_context().get_trial_id() or number}")
    return str(state.trial_name or f"trial-{number}")


def criterion_of(args: Any) -> Criterion | None:
    if not (metric := args.metric_for_best_model):
        return None
    return f"eval_{metric.removeprefix('eval_')}", "max" if args.greater_is_better else "min"


def _is_default(value: object, field: "dataclasses.Field[Any]") -> bool:
    # Nearly all that is not a number or a word is filled in after construction.
    return not isinstance(value, int | float | str) or value == field.default


def is_own_display(callback: object) -> bool:
    """By exact class, since a user's subclass may do more than display."""
    return type(callback).__name__ in _DISPLAYS and type(callback).__module__.startswith("transformers.")


def locals_of(function: str) -> dict[str, Any]:
    """The variables of the nearest caller of that name, if there is one."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != function:
        frame = frame.f_back
    snapshot = {} if frame is None else frame.f_locals
    variables = dict(snapshot)
    if isinstance(snapshot, dict):  # before Python 3.13 the frame keeps it, and with it a batch and its logits
        snapshot.clear()
    return variables


def prefix_of(metrics: dict[str, Any], default: str) -> str:
    """The prefix of an evaluation's metrics. It may contain `_`, and so may their names."""
    return next((name.removesuffix("_runtime") for name in reversed(metrics) if name.endswith("_runtime")), default)
