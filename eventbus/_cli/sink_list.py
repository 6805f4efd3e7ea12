"""`eventbus sinks`: each sink, its options, and what it lacks to work here."""

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any

from pydantic.fields import Field, FieldInfo

from eventbus._bus.registry import find_factory
from eventbus._bus.sink import Sink
from eventbus._bus.sink_names import sink_names
from eventbus._view.format import error_text, one_line


def list_sinks() -> int:
    print("auto: notebook in a kernel, tqdm with terminal on a terminal, else terminal")
    for name in sink_names():
        print()
        try:
            print(*map(one_line, _lines(name, find_factory(name))), sep="\n")
        except Exception as error:  # another package's entry point
            print(one_line(f"{name}: cannot be loaded: {error_text(error)}"))
    return 0


def _lines(name: str, factory: Any) -> Iterator[str]:
    yield f"{name}: {(factory.__doc__ or '').strip().partition(chr(10))[0]}"
    if not (isinstance(factory, type) and issubclass(factory, Sink) and factory.fields_are_options):
        yield from (f"    {parameter}" for parameter in inspect.signature(factory).parameters.values())
        return
    yield f"  {_readiness(factory)}"
    for field in dataclasses.fields(factory):  # type: ignore[arg-type]
        info: Any = field.default if isinstance(field.default, FieldInfo) else Field(field.default)
        default = info.get_default(call_default_factory=True)
        option = field.name if default in (None, (), {}, dataclasses.MISSING) else f"{field.name}={default}"
        yield f"    {option:22} {info.description or ''}"


def _readiness(factory: type[Sink]) -> str:
    try:
        factory().check_environment()
    except (ImportError, TypeError, ValueError) as error:
        return f"not ready: {error}"
    return "ready"
