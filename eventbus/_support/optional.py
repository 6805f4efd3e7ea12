"""Checks for optional packages without importing them."""

from importlib.util import find_spec


def require(purpose: str, extra: str, *modules: str) -> None:
    """Raise an ImportError that says what to install, unless all the modules are there."""
    missing = [module for module in modules if not is_installed(module)]
    if missing:
        raise ImportError(
            f"{purpose} needs {' and '.join(missing)}. Install eventbus with its {extra!r} extra: "
            f'pip install "training-eventbus[{extra}]", or pip install ".[{extra}]" in a clone.'
        )


def is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except (ImportError, ValueError):
        return False
