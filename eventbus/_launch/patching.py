"""Adds to a library's functions, without changing what they return or raise."""

import functools
from collections.abc import Callable
from typing import Any

from eventbus._support.threads import on_own_thread
from eventbus._support.warn import Guard

guard = Guard("watching the job")


def after(owner: Any, method: str, follow_up: Callable[..., object]) -> None:
    """Patch a method to call `follow_up` with the same arguments, each time the method returns without raising."""
    original = getattr(owner, method)

    @functools.wraps(original)
    def followed(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if not on_own_thread():  # our own sinks are not the program
            with guard:
                follow_up(*args, **kwargs)
        return result

    setattr(owner, method, followed)


def before(owner: Any, method: str, prelude: Callable[..., object]) -> None:
    original = getattr(owner, method)

    @functools.wraps(original)
    def preceded(*args: Any, **kwargs: Any) -> Any:
        if not on_own_thread():
            with guard:
                prelude(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, method, preceded)
