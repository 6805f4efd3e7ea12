"""Turns the `sinks=` argument into sinks."""

import copy
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeAlias, TypeVar

from pydantic import ValidationError

from eventbus._bus.sink import Sink
from eventbus._bus.sink_names import BUILTIN, GROUP, check_name, registered, split_names
from eventbus._support.inherited import inherited
from eventbus._support.screen import Screen
from eventbus._support.secrets import redact
from eventbus._support.text import suggest
from eventbus._view.kernel import running_kernel
from eventbus.events import Event

SinkSpec: TypeAlias = str | Sink | Mapping[str, Any]
Sinks: TypeAlias = SinkSpec | Iterable[SinkSpec] | None
Factory: TypeAlias = Callable[..., Sink]
_F = TypeVar("_F", bound=Factory)


def register_sink(name: str) -> Callable[[_F], _F]:
    """Decorate a sink class, or a function that returns a sink, to make it available by name.

    The target in `"name:target"` is its first argument, and options are its keywords.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name):
        raise ValueError(f'a sink name is one word, as in @register_sink("mine"), not {name!r}')
    if name in BUILTIN or name == "auto":
        raise ValueError(f"{name!r} is a built-in sink; choose another name")

    def register(factory: _F) -> _F:
        registered[name] = factory
        return factory

    return register


def find_factory(name: str) -> Factory:
    check_name(name)
    if name in registered:
        return registered[name]
    found = [EntryPoint(name, BUILTIN[name], GROUP)] if name in BUILTIN else list(entry_points(group=GROUP, name=name))
    factory: Factory = found[0].load()
    return factory


class BuiltSinks(list[Sink]):
    """The result of `make_sinks`. If it is passed as `sinks=` again, the environment's sinks are not added twice."""

    from_environment: tuple[str, ...] = ()


def make_sinks(sinks: Sinks) -> BuiltSinks:
    """Build the sinks asked for, and those that EVENTBUS_SINKS and `eventbus run` add. Nothing is opened yet."""
    made = BuiltSinks()
    parent = inherited()
    made.from_environment = (*split_names(os.environ.get("EVENTBUS_SINKS", "")), *(parent.sinks if parent else ()))
    present = sinks.from_environment if isinstance(sinks, BuiltSinks) else ()
    added = [name for name in made.from_environment if name not in present]
    asked = [*_entries("auto" if sinks is None else sinks), *_entries(added)]
    # A bare name gives way to the same sink with options: "auto" plus a tuned "tqdm" is one bar.
    tuned = {entry[0] for entry in asked if isinstance(entry, tuple) and entry[1] and not _has_target(entry)}
    for index, entry in enumerate(asked):
        if isinstance(entry, tuple) and ((entry[0] in tuned and not entry[1]) or entry in asked[:index]):
            continue
        sink = _checked(_build(*entry) if isinstance(entry, tuple) else entry)
        if not any(sink is other or (sink.fields_are_options and sink == other) for other in made):
            made.append(copy.copy(sink) if sink.fields_are_options else sink)
    return made


_Named: TypeAlias = tuple[str, dict[str, Any]]


def _has_target(entry: _Named) -> bool:
    return "target" in entry[1] or "path" in entry[1]


def _entries(spec: object) -> Iterator[Sink | _Named]:
    if isinstance(spec, Sink):
        yield spec
    elif isinstance(spec, str):
        yield from _named(spec, {})
    elif isinstance(spec, Mapping):
        for name, options in spec.items():
            if isinstance(options, str | os.PathLike):
                yield from _named(name, {"target": os.fspath(options)})
            elif isinstance(options, Mapping):
                yield from _named(name, dict(options))
            elif options is None or options is True:
                yield from _named(name, {})
            elif options is not False:
                raise TypeError(f"the options of sink {redact(name)!r} must be a mapping, not {options!r}")
    elif isinstance(spec, Iterable) and not isinstance(spec, bytes):
        for item in spec:
            yield from _entries(item)
    else:
        raise TypeError(f"a sink is a name, a mapping of name to options or a Sink instance, not {spec!r}")


def _named(spec: str, options: dict[str, Any]) -> Iterator[_Named]:
    name, _, target = spec.partition(":")
    options = {"target": target, **options} if target else options
    if name != "auto":
        yield name, options
    elif options:
        raise ValueError("sink 'auto' takes no target or options; name the sink that they are for")
    else:
        yield from ((automatic, {}) for automatic in _automatic())


def _automatic() -> list[str]:
    if running_kernel() is not None:
        return ["notebook"]
    if Screen(sys.stdout).is_terminal and Screen(sys.stderr).is_terminal:
        return ["tqdm", "terminal"]
    return ["terminal"]


def _build(name: str, options: dict[str, Any]) -> Sink:
    factory = find_factory(name)
    target = [options["target"]] if "target" in options else []
    keywords = {key: value for key, value in options.items() if key != "target"}
    signature = inspect.signature(factory)
    try:
        signature.bind(*target, **keywords)
    except TypeError as error:
        known = list(signature.parameters)
        unknown = [key for key in keywords if key not in known]
        cause = f"unknown option {unknown[0]!r}.{suggest(unknown[0], known)}" if unknown else f"{error}."
        cause = cause.replace("too many positional arguments", "it takes no target")
        raise ValueError(f"sink {name!r}: {cause} Options: {', '.join(known) or 'none'}.") from None
    try:
        return factory(*target, **keywords)
    except ValidationError as error:
        raise ValueError(f"sink {name!r}: {problems_in(error)}") from None


def problems_in(error: ValidationError) -> str:
    """Describe a validation error without quoting the values, which may be secrets."""
    return "; ".join("".join(f"{part}: " for part in item["loc"][:1]) + item["msg"] for item in error.errors())


def _checked(sink: object) -> Sink:
    if not isinstance(sink, Sink):
        raise TypeError(f"a registered sink must be an eventbus.Sink, not {type(sink).__name__}")
    name = type(sink).__name__
    if sink.overflow not in ("drop", "wait"):
        raise ValueError(f"{name}.overflow must be 'drop' or 'wait', not {sink.overflow!r}")
    if not isinstance(sink.min_interval, int | float) or not sink.min_interval >= 0:
        raise ValueError(f"{name}.min_interval must be seconds from 0 up, not {sink.min_interval!r}")
    check_event_types(sink.event_types)
    return sink


def check_event_types(event_types: Iterable[object]) -> None:
    for event_type in event_types:
        if not (isinstance(event_type, type) and issubclass(event_type, Event)):
            raise TypeError(f"expected classes from eventbus.events, such as Step, not {event_type!r}")
