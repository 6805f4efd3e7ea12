"""Keeps our methods out of `torch.compile`, without importing torch."""

# ruff: noqa: SLF001

import sys
from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])
_waiting: list[Callable[..., Any]] = []


def never_compiled(function: _F) -> _F:
    """Make a call from compiled code a graph break, with the function and all it calls run eagerly.

    If traced, the function would be recompiled for every step number. `torch.compiler.disable` does the same,
    at the price of importing the compiler and of a wrapper on every call.
    """
    function._torchdynamo_disable = True  # type: ignore[attr-defined]
    _waiting.append(function)
    return function


def exempt_from_compiler() -> None:
    """Apply `never_compiled`, if the program has imported torch by now."""
    frames = getattr(getattr(getattr(sys.modules.get("torch"), "_C", None), "_dynamo", None), "eval_frame", None)
    # A plain loop needs no extra, so its torch can be older than any that we support, and must not crash for that.
    while _waiting and frames is not None and hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(_waiting.pop().__code__, frames._FrameExecStrategy(skip, skip))
