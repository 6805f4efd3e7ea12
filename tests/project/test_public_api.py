"""`public_api.txt` lists what programs may rely on. Its lines may gain optional parameters, and never go."""

import inspect
import re
from importlib import import_module

from pydantic import BaseModel
from support import ROOT

from eventbus._bus.registry import find_factory
from eventbus._bus.sink_names import BUILTIN as SINKS
from eventbus._cli.main import _parser
from eventbus._monitor.options import BUILTIN
from eventbus._state import history, snapshot

MODULES = [
    "",
    ".events",
    ".testing",
    ".extending",
    *(f".adapters.{name}" for name in ("loop", "pytorch", "huggingface", "lightning", "keras", "accelerate")),
]
MADE_BY_US = {"RunState", "Run", "Evaluation", "Prediction", "Pass", "SinkContext", "Rows", "Table"}


def signature(function):
    def bare(parameter):
        default = parameter.default
        default = default.get_default(call_default_factory=True) if hasattr(default, "get_default") else default
        return parameter.replace(
            annotation=parameter.empty, default=... if callable(default) and default is not parameter.empty else default
        )

    return str(inspect.Signature(list(map(bare, inspect.signature(function).parameters.values()))))


def describe(name, thing):
    if not inspect.isclass(thing):
        yield name + (signature(thing) if inspect.isfunction(thing) else "")
    elif issubclass(thing, BaseModel):
        yield f"{name}: {' '.join(thing.model_fields)}"
    elif issubclass(thing, tuple):
        yield f"{name}: {' '.join(thing._fields)}"
    else:
        is_made_by_us = thing.__name__ in MADE_BY_US
        yield name + ("" if is_made_by_us else signature(thing))
        ours = [base for base in reversed(thing.__mro__) if base.__module__.startswith("eventbus")]
        members = {key: value for base in ours for key, value in vars(base).items() if not key.startswith(("_", "on_"))}
        for key in sorted(members.keys() - {"setup", "teardown"}):  # hooks belong to their frameworks
            yield f"{name}.{key}" + (signature(members[key]) if inspect.isfunction(members[key]) else "")


def surface():
    seen = set()
    for module in map(import_module, (f"eventbus{name}" for name in MODULES)):
        for name in module.__all__:
            thing, full_name = getattr(module, name), f"{module.__name__}.{name}"
            yield from [full_name] if id(thing) in seen else describe(full_name, thing)
            seen.add(id(thing))
    for part in (snapshot.Best, snapshot.Result, snapshot.Activity, history.Bucket):
        yield from describe(f"in RunState: {part.__name__}", part)
    yield from (f"sink {name}{signature(find_factory(name))}" for name in sorted(SINKS))
    yield from (f"alert {name}: {' '.join(rule.Options.model_fields)}" for name, rule in BUILTIN.items())
    for name, command in _parser()._subparsers._group_actions[0].choices.items():
        yield f"command {name}: {' '.join('/'.join(each.option_strings) or each.dest for each in command._actions)}"


def test_the_public_surface_is_the_pinned_one():
    assert list(surface()) == (ROOT / "tests/public_api.txt").read_text().splitlines()


def test_all_that_the_first_release_offered_is_still_there():
    def parts(line):
        name, rest = re.fullmatch(r"((?:in RunState: |\w+ )?[\w.]+)(.*)", line).groups()
        return name, re.findall(r"\*{0,2}[\w/-]+|\*", re.sub(r"=[^,]*", "", rest))

    today = dict(map(parts, surface()))
    for name, released in map(parts, (ROOT / "tests/data/public_api-1.txt").read_text().splitlines()):
        assert [each for each in today[name] if each in released] == released, name
