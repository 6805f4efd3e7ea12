"""Works out a Lightning trainer's length and settings in our terms."""

import math
import re
from collections.abc import Mapping
from typing import Any

from eventbus._view.series import VALIDATION_SPLITS
from eventbus.adapters._framework import Criterion
from eventbus.adapters._private import private

PREFIXES = {"train": ("train", "training"), "val": VALIDATION_SPLITS, "test": ("test",), "predict": ()}
# Each setting of the trainer that is recorded, and what it is if the user gives none.
_SETTINGS = {
    "max_epochs": (None, -1, 1000),
    "max_steps": (-1,),
    "accumulate_grad_batches": (1,),
    "precision": ("32-true",),
    "gradient_clip_val": (None,),
    "val_check_interval": (1.0,),
    "check_val_every_n_epoch": (1,),
    "num_devices": (1,),
    "num_nodes": (1,),
}


def config_of(trainer: Any, module: Any) -> dict[str, Any]:
    config = dict(module.hparams)
    if data := getattr(trainer.datamodule, "hparams", None):
        config.setdefault("data", dict(data))
    if hasattr(getattr(module, "config", None), "to_dict"):
        config.setdefault("model", module.config.to_dict())
    settings = {name: getattr(trainer, name, None) for name in _SETTINGS}
    parts = {"accelerator": type(trainer.accelerator).__name__, "strategy": type(trainer.strategy).__name__}
    if batch_size := getattr(trainer.train_dataloader, "batch_size", None):  # a finder may have changed it
        settings["batch_size"] = batch_size
    config.setdefault("trainer", {**settings, **parts})
    for callback in trainer.callbacks:
        if any(base.__name__ == "SaveConfigCallback" for base in type(callback).__mro__):
            config.setdefault("cli", callback.config.as_dict())
    return config


def defaults_of(trainer: Any, module: Any) -> list[str]:
    """The names in `config_of` that the user did not choose, or that repeat others."""
    names = [f"trainer.{name}" for name, usual in _SETTINGS.items() if getattr(trainer, name, None) in usual]
    names.append("trainer.accelerator")
    if type(trainer.strategy).__name__ == "SingleDeviceStrategy":
        names.append("trainer.strategy")
    return [name for name in (*names, "model", "cli") if name.partition(".")[0] not in module.hparams]


def deciding_callback(trainer: Any) -> Any:
    """The checkpoint or early-stopping callback whose `monitor` says what is best, if there is one."""
    callbacks = (*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks)
    return next((each for each in callbacks if getattr(each, "monitor", None) not in (None, "step", "epoch")), None)


def criterion_of(trainer: Any) -> Criterion | None:
    """The monitored metric and its mode.

    The core matches a name such as `val_acc` by itself, but a loader's index has to be translated here.
    """
    if (callback := deciding_callback(trainer)) is None:
        return None
    name, _, loader = callback.monitor.partition("/dataloader_idx_")
    short = re.sub(rf"^({'|'.join(PREFIXES['val'])})[_/]", "", name)
    if loader.isdecimal():
        keys = getattr(trainer.val_dataloaders, "iterables", trainer.val_dataloaders)
        return f"val_{list(keys)[int(loader)] if isinstance(keys, Mapping) else loader}/{short}", callback.mode
    return name if short == name else f"val/{short}", callback.mode


def finite(count: float | None) -> int | None:
    """Lightning writes an unknown or unlimited count as None, -1 or infinity."""
    return None if count is None or count < 0 or math.isinf(count) else int(count)


def batches_done(trainer: Any) -> int:
    """How many batches of the resumed epoch are already done.

    A checkpoint from an epoch's last batch may belong to that epoch or to the next.
    """
    loop = trainer.fit_loop
    if not loop.restarting:
        return 0
    done = int(loop.epoch_loop.batch_progress.current.processed)
    has_moved_on = done >= trainer.num_training_batches and trainer.current_epoch >= loop.epoch_progress.total.started
    return 0 if has_moved_on else done


def steps_per_epoch(trainer: Any) -> int | None:
    batches = finite(trainer.num_training_batches)
    return None if batches is None else math.ceil(batches / trainer.accumulate_grad_batches)


def total_steps(trainer: Any, *, step: int, before_epoch: int, epoch_steps: int | None, per_step: int) -> int | None:
    """The number of steps at which the fit will end. `per_step` is how far `global_step` moves in one of our steps.

    Lightning's own figures will not do: `estimated_stepping_batches` ignores accumulation schedules, and `max_steps`
    counts every optimizer.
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


def is_among_batches(trainer: Any) -> bool:
    """False once a pass has done its last batch. Lightning has no public sign of this that a logger could see."""
    so = "the values of an evaluation's single batches may pass for its result"
    return private(trainer, "_logger_connector._first_loop_iter", so) is not None


def step_at_start(trainer: Any) -> int:
    """The step that a call begins at. Lightning tells its loggers before it has restored `global_step`."""
    so = "the logger does not know the step of a checkpoint"
    checkpoint = private(trainer, "_checkpoint_connector._loaded_checkpoint", so) or {}
    return int(checkpoint.get("global_step", trainer.global_step))
