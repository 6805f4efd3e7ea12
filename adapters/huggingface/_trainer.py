"""What we need to know about `Trainer` that it does not tell its callbacks."""

import contextlib
import dataclasses
import sys
from typing import Any

from transformers import Trainer

from eventbus.adapters._framework import Criterion
from eventbus.adapters._private import locals_of

_DISPLAYS = ("ProgressCallback", "PrinterCallback", "NotebookProgressCallback")
# These are filled in after construction, from the machine or from other settings.
_DERIVED = {
    *("do_eval", "local_rank", "logging_dir", "fsdp_config", "report_to", "disable_tqdm", "_n_gpu"),
    *("peft_version", "base_model_name_or_path"),
}


def config_of(args: Any, state: Any, model: Any) -> dict[str, Any]:
    """The arguments, those that the user changed first, and the model's configuration."""
    names = [field.name for field in dataclasses.fields(args) if not field.name.startswith("_")]
    config = {name: getattr(args, name, None) for name in sorted(names, key=_left_alone(args).__contains__)}
    # The batch size that turned out to fit.
    if state is not None and state.train_batch_size and args.auto_find_batch_size:
        config["per_device_train_batch_size"] = state.train_batch_size // max(1, args.n_gpu)
    if adapters := getattr(model, "peft_config", None):
        config = {"peft": next(iter(adapters.values())) if len(adapters) == 1 else adapters, **config}
    if (settings := getattr(model, "config", None)) is not None:
        config["model"] = settings.to_dict() if hasattr(settings, "to_dict") else settings
    return config


def trial_name(state: Any, number: int) -> str:
    """Name a trial.

    Under Ray Tune its id is used, since each trial has its own trainer there and `number` is always 0.
    """
    with contextlib.suppress(Exception):
        return str(state.trial_name or f"trial-{sys.modules['ray.tune'].get_context().get_trial_id() or number}")
    return str(state.trial_name or f"trial-{number}")


def criterion_of(args: Any) -> Criterion | None:
    if not (metric := args.metric_for_best_model):
        return None
    return f"eval_{metric.removeprefix('eval_')}", "max" if args.greater_is_better else "min"


def defaults_of(args: Any, config: dict[str, Any]) -> list[str]:
    """The names in `config` that the user did not choose. The model's own settings come with its checkpoint."""
    untouched = [name for name in _left_alone(args) if config.get(name) is getattr(args, name, None)]
    of_peft = _left_alone(config["peft"]) if dataclasses.is_dataclass(config.get("peft")) else ()
    return ["model", *sorted(untouched), *(f"peft.{name}" for name in sorted(of_peft))]


def _left_alone(settings: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(settings) if _is_default(settings, field)}


def _is_default(settings: Any, field: "dataclasses.Field[Any]") -> bool:
    value = getattr(settings, field.name, None)
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    if field.name in _DERIVED or (field.name == "run_name" and value == getattr(settings, "output_dir", None)):
        return True
    if isinstance(value, int | float | str):
        return bool(value == default or (default is None and not value))
    return not isinstance(value, list | tuple | set | dict) or not value or value == default


def is_own_display(callback: object) -> bool:
    """Whether this is one of transformers' own progress displays. A user's subclass is not, since it may do more."""
    return type(callback).__name__ in _DISPLAYS and type(callback).__module__.startswith("transformers.")


def evaluation_loop() -> dict[str, Any] | None:
    """What the hooks are not told of the evaluation that calls them. None outside one."""
    names = ("self", "description", "metric_key_prefix", "step", "inputs")
    return locals_of(Trainer, "evaluation_loop", *names, so="evaluations may lack their names and samples")


def is_in_training_loop() -> bool:
    so = "what is logged before training begins passes for an evaluation"
    return locals_of(Trainer, "_inner_training_loop", so=so) is not None


def prefix_of(metrics: dict[str, Any]) -> str:
    """The prefix of an evaluation's metrics. It may contain `_`, and so may their names."""
    return next((name.removesuffix("_runtime") for name in reversed(metrics) if name.endswith("_runtime")), "eval")
