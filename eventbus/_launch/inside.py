"""Runs as each Python process of the job starts. It hooks libraries as they are imported, and reports a crash."""

import atexit
import contextlib
import faulthandler
import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from eventbus._launch.job import STACKS, Job, current_job

# For each module, the function in `hooks` that is called with it once it has been imported.
_HOOKS = {
    "transformers.trainer": "hook_hugging_face",
    "lightning.pytorch.trainer.trainer": "hook_lightning",
    "pytorch_lightning.trainer.trainer": "hook_lightning",
    "keras": "hook_keras",
    "accelerate.tracking": "hook_accelerate",
    "torch.utils.tensorboard.writer": "hook_summary_writer",
    "tensorboardX.writer": "hook_summary_writer",
    "wandb.sdk.wandb_run": "hook_wandb",
}
# How long a job that imports one of these modules may take to start a run of its own.
_SECONDS_TO_START = {
    **dict.fromkeys(("torch", "jax", "tensorflow", "wandb", "tensorboardX", "eventbus.events"), 60),
    **dict.fromkeys(("transformers", "lightning", "pytorch_lightning", "keras", "accelerate"), 600),
}


def install() -> None:
    if (job := current_job()) is None:
        return
    sys.meta_path.insert(0, _Finder(job))
    atexit.register(_tell_of_uncaught_error, job)
    with contextlib.suppress(OSError):
        if not faulthandler.is_enabled():
            faulthandler.enable(
                os.open(os.path.join(job.folder, STACKS), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            )


def _tell_of_uncaught_error(job: Job) -> None:
    if (error := getattr(sys, "last_value", None)) is not None and not hasattr(sys, "ps1"):
        import traceback

        text = "".join(traceback.format_exception(error))
        with contextlib.suppress(Exception):
            job.leave_note("error", type=type(error).__name__, message=str(error)[:2000], traceback=text[-100_000:])


class _Finder:
    """An import finder that leaves the finding to the others.

    It makes their loader call our hook after running a module in `_HOOKS`.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._asking: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in _SECONDS_TO_START:
            self._job.leave_note("patience", seconds=_SECONDS_TO_START[name])
        if name not in _HOOKS or name in self._asking:
            return None
        self._asking.add(name)
        try:
            finders = (each.find_spec for each in sys.meta_path if hasattr(each, "find_spec"))
            spec = next(filter(None, (find(name, path, target) for find in finders)), None)
        finally:
            self._asking.discard(name)
        if spec is not None and spec.loader is not None and not isinstance(spec.loader, type):
            spec.loader.exec_module = _then_hook(spec.loader.exec_module)  # type: ignore[method-assign, assignment]
        return spec


def _then_hook(run_module: Callable[[ModuleType], None]) -> Callable[[ModuleType], None]:
    def run_and_hook(module: ModuleType) -> None:
        run_module(module)
        if module.__name__ in _HOOKS:
            try:
                getattr(import_module("eventbus._launch.hooks"), _HOOKS[module.__name__])(module)
            except Exception as error:  # the job must not fail for being watched
                print(f"eventbus: {module.__name__} cannot be watched: {error!r}", file=sys.stderr)

    return run_and_hook
