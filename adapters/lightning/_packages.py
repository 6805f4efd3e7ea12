"""Makes our classes suit both `lightning` and `pytorch_lightning`. Before 2.6, each refuses the other's."""

import sys
from importlib import import_module
from typing import Any

from eventbus.extending import is_installed

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def base_class(path: str) -> Any:
    """The class at a path such as `callbacks.Callback`, from the package that is in use."""
    imported = [each for each in _PACKAGES if each in sys.modules]
    return _class_in((imported or [_PACKAGES[not is_installed("lightning")]])[0], path)


def derive_from_all(ours: type, path: str) -> None:
    """Add the same class of the other package as a base, if the program has imported that by now."""
    for base in (_class_in(package, path) for package in _PACKAGES if package in sys.modules):
        if base not in ours.__mro__:
            ours.__bases__ += (base,)


def _class_in(package: str, path: str) -> Any:
    module, _, name = f"{package}.{path}".rpartition(".")
    return getattr(import_module(module), name)
