"""Makes our classes suit both `lightning` and `pytorch_lightning`. Before 2.6, each refuses the other's."""

import sys
from importlib import import_module
from typing import Any

from eventbus.adapters._private import private
from eventbus.extending import is_installed

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def base_class(path: str) -> Any:
    """The class at a path such as `callbacks.Callback`, from the package that is in use."""
    for package in _PACKAGES:
        if package in sys.modules:
            return _class_in(package, path)
    return _class_in("lightning.pytorch" if is_installed("lightning") else "pytorch_lightning", path)


def derive_from_all(ours: type, path: str) -> None:
    """Add the same class of the other package as a base, if the program has imported that by now."""
    for base in (_class_in(package, path) for package in _PACKAGES if package in sys.modules):
        if base not in ours.__mro__:
            ours.__bases__ += (base,)


def spawns_processes(trainer: Any) -> bool:
    """Whether the trainer leaves its work to copies of itself, as under `ddp_spawn`."""
    launcher = trainer.strategy.launcher
    if launcher is None:
        return False
    modules = [import_module(f"{package}.strategies.launchers") for package in _PACKAGES if package in sys.modules]
    so = "a crash of spawned processes may be reported twice"
    return any(isinstance(launcher, private(module, "_MultiProcessingLauncher", so, ())) for module in modules)


def _class_in(package: str, path: str) -> Any:
    module, _, name = f"{package}.{path}".rpartition(".")
    return getattr(import_module(module), name)
