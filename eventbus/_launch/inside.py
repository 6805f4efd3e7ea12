"""Runs as each Python process of the job starts. It hooks libraries as they are imported."""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from eventbus._launch.job import current_job
from eventbus._launch.last_word import hook_multiprocessing, hook_pool, leave_word_at_exit

# For each module, the function in this package that is called with it once it has been imported.
_HOOKS = {
    "transformers.trainer": "trainer_hooks.hook_hugging_face",
    "lightning.pytorch.trainer.trainer": "trainer_hooks.hook_lightning",
    "pytorch_lightning.trainer.trainer": "trainer_hooks.hook_lightning",
    "keras": "trainer_hooks.hook_keras",
    "accelerate.accelerator": "trainer_hooks.hook_accelerate",
    "torch.utils.tensorboard.writer": "writer_hooks.hook",
    "tensorboardX.writer": "writer_hooks.hook",
    "torch.utils.tensorboard.summary": "writer_hooks.hook_summaries",
    "tensorboardX.summary": "writer_hooks.hook_summaries",
    "wandb.sdk.wandb_run": "wandb_hooks.hook_run",
    "wandb.sdk.wandb_init": "wandb_hooks.hook_init",
    "wandb.sdk.lib.noop_run": "wandb_hooks.hook_disabled_run",
    "hydra.core.utils": "hydra_hooks.hook",
}
_POOLS = {
    "multiprocessing.pool": ("ExceptionWithTraceback", "__init__"),
    "concurrent.futures.process": ("_ExceptionWithTraceback", "__init__"),
    "concurrent.futures._base": ("Future", "set_exception"),
}

Hook = Callable[[ModuleType], None]


def install() -> None:
    if (job := current_job()) is None:
        return
    hooks: dict[str, Hook] = {module: partial(_call_hook, name) for module, name in _HOOKS.items()}
    hooks["multiprocessing.process"] = partial(hook_multiprocessing, job)
    hooks |= {module: partial(hook_pool, *names) for module, names in _POOLS.items()}
    sys.meta_path.insert(0, _Finder(hooks))
    leave_word_at_exit(job)


def _call_hook(name: str, module: ModuleType) -> None:
    file, _, function = name.partition(".")
    getattr(import_module(f"eventbus._launch.{file}"), function)(module)


class _Finder:
    """An import finder that leaves the finding to the others.

    It makes their loader call our hook after running a module that has one.
    """

    def __init__(self, hooks: dict[str, Hook]) -> None:
        self._hooks = hooks
        self._asking: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._hooks or name in self._asking:
            return None
        self._asking.add(name)
        try:
            finders = (each.find_spec for each in sys.meta_path if hasattr(each, "find_spec"))
            spec = next(filter(None, (find(name, path, target) for find in finders)), None)
        finally:
            self._asking.discard(name)
        if spec is not None and spec.loader is not None and not isinstance(spec.loader, type):
            spec.loader.exec_module = self._then_hook(spec.loader.exec_module)  # type: ignore[method-assign, assignment]
        return spec

    def _then_hook(self, run_module: Hook) -> Hook:
        def run_and_hook(module: ModuleType) -> None:
            run_module(module)
            if (hook := self._hooks.get(module.__name__)) is not None:
                try:
                    hook(module)
                except Exception as error:  # the job must not fail for being watched
                    print(f"eventbus: {module.__name__} cannot be watched: {error!r}", file=sys.stderr)

        return run_and_hook
