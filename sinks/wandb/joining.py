"""Lets us add rows to a wandb run of the program's own, without costing the program any of its rows.

Each row moves wandb's step on, and wandb drops whatever is then logged at an earlier step. So in a run that we have
joined, the program's `step=` becomes an axis of its own.
"""

# ruff: noqa: SLF001

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from eventbus.extending import warn

_THEIR_AXIS = "step"


def join(run: Any) -> bool:
    """Returns False for a run that already has points on wandb's own step. Those would leave its charts."""
    if "_log" in vars(run):
        return True
    if run._telemetry_obj.feature.set_step_log:
        warn("the program logs to its wandb run with step=, so the wandb sink makes a run of its own")
        return False
    run._log = functools.partial(_log_with_own_axis, run, run._log)
    return True


def _log_with_own_axis(
    run: Any, log: Callable[..., None], data: Mapping[str, Any], step: int | None = None, commit: bool | None = None
) -> None:
    if step is not None and isinstance(data, Mapping):
        define_axis(run, data, _THEIR_AXIS)
        data, step = {_THEIR_AXIS: step, **data}, None
    log(data=data, step=step, commit=commit)


def define_axis(run: Any, names: Iterable[str], axis: str) -> None:
    """Have wandb draw these metrics against that one."""
    defined: set[str] = vars(run).setdefault("_eventbus_defined", set())
    for name in names:
        if name not in defined and name != axis and "*" not in name:
            defined.add(name)
            run.define_metric(name, step_metric=axis)
