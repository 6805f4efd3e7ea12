"""Reads the names that a framework does not promise to keep, and says so once when one is gone."""

import inspect
from typing import Any

from eventbus.extending import WarnOnce

_warn = WarnOnce()
_MISSING = object()


def tell_gone(name: str, so: str) -> None:
    """`so` says what the record lacks as a result."""
    _warn(name, f"this version of the framework has no {name}, so {so}")


def private(owner: Any, path: str, so: str, default: Any = None) -> Any:
    """The attribute at a dotted path. If there is none, this warns and gives `default`."""
    found = owner
    for name in path.split("."):
        found = getattr(found, name, _MISSING)
        if found is _MISSING:
            tell_gone(f"{getattr(owner, '__name__', type(owner).__name__)}.{path}", so)
            return default
    return found


def locals_of(owner: type, method: str, *names: str, so: str) -> dict[str, Any] | None:
    """These variables of the nearest call of a method, or of an override. None if we are not inside one."""
    if (function := private(owner, method, so)) is None:
        return None
    frame = inspect.currentframe()
    while frame is not None and (frame.f_code.co_name != method or frame.f_code.co_varnames[:1] != ("self",)):
        frame = frame.f_back
    if frame is None:
        return None
    code = frame.f_code
    if code is getattr(inspect.unwrap(function), "__code__", None):  # an override may name its variables as it likes
        for name in names:
            if name not in code.co_varnames and name not in code.co_cellvars:
                tell_gone(f"variable {name!r} in {owner.__name__}.{method}", so)
    snapshot = frame.f_locals
    variables = {name: snapshot[name] for name in names if name in snapshot}
    if isinstance(snapshot, dict):  # before Python 3.13 the frame keeps this dict, and so a batch and its logits
        snapshot.clear()
    return variables
