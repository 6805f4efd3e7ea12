"""Works out a Lightning trainer's length and settings in our terms."""

import math
import re
from collections.abc import Mapping
from typing import Any

from eventbus.adapters._framework import Criterion

PREFIXES = {"val": ("val", "valid", "validation", "eval"), "test": ("test",), "predict": ()}
_SETTINGS = (
    *("max_epochs", "max_steps", "accumulate_grad_batches", "precision", "gradient_clip_val"),
    *("val_check_interval", "check_val_every_n_epoch", "num_devices", "num_nodes"),
)


def config_of(trainer: Any, module: Any) -> dict[str, Any]:
    config = dict(module.hparams)
    if data := getattr(trainer.datamodule, "hparams", None):
        config.setdefault("data", dict(data))
    if hasattr(getattr(module, "config", None), "to_dict"):
        config.setdefault("model", module.config.to_dict())
    settings = {name: getattr(trainer, name, None) for name in _SETTINGS}
    parts = {"accelerator": type(trainer.accelerator).__name__, "strategy": type(trainer.strategy).__name__}
    config.setdefault("trainer", {**settings, **parts})
    return config


def criterion_of(trainer: Any) -> Criterion | None:
    for callback in (*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks):
        if match := re.fullmatch(
            rf"(?:{'|'.join(PREFIXES['val'])})[_/]([^/]+)", getattr(callback, "monitor", None) or ""
        ):
            return f"val/{match[1]}", callback.mode
    return None


def finite(count: float | None) -> int | None:
    """Lightning writes an unknown or unlimited count as None, -1 or infinity."""
    return None if count is None or count < 0 or math.isinf(count) else int(count)


def steps_per_epoch(trainer: Any) -> int | None:
    batches = finite(trainer.num_training_batches)
    return None if batches is None else math.ceil(batches / trainer.accumulate_grad_batches)


def total_steps(trainer: Any, *, step: int, before_epoch: int, epoch_steps: int | None, per_step: int) -> int | None:
    """`estimated_stepping_batches` ignores accumulation schedules, and `max_steps` counts every optimizer.

    `per_step` is how far `global_step` moves in one of our steps.
    """
    limits = []
    if (epochs := finite(trainer.max_epochs)) is not None and epoch_steps is not None:
        limits.append(before_epoch + epoch_steps * (epochs - trainer.current_epoch))
    if (most := finite(trainer.max_steps)) is not None:
        limits.append(step + math.ceil((most - trainer.global_step) / per_step))
    return max(step, min(limits)) if limits else None


def splits_of(stage: str, loaders: Any, batches: Any) -> list[tuple[str, int | None]]:
    """The name and length of each loader of an evaluation or prediction."""
    lengths = list(map(finite, batches if isinstance(batches, list) else [batches]))
    if len(lengths) == 1:
        return [(stage, lengths[0])]
    loaders = getattr(loaders, "iterables", loaders)
    names = loaders if isinstance(loaders, Mapping) and len(loaders) == len(lengths) else range(len(lengths))
    return [(f"{stage}_{name}", length) for name, length in zip(names, lengths, strict=True)]
