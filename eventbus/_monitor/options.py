"""Turns the `alerts=` argument into each rule's options."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from pydantic import ValidationError

from eventbus._bus.registry import problems_in
from eventbus._monitor.capacity import Disk, GpuMemory
from eventbus._monitor.custom import Check, CheckOptions
from eventbus._monitor.rule import Rule
from eventbus._monitor.straggler import Straggler
from eventbus._monitor.timing import Slowdown, Stall
from eventbus._monitor.values import Nonfinite, Spike
from eventbus._support.text import suggest

Alerts: TypeAlias = bool | Mapping[str, Any] | Iterable[Check]

BUILTIN: dict[str, Any] = {rule.name: rule for rule in (Nonfinite, Spike, Stall, Slowdown, Straggler, GpuMemory, Disk)}


def rule_options(alerts: Alerts) -> dict[str, Rule.Options]:
    """The rules that are on, by name."""
    if alerts is False:
        return {}
    asked = {**dict.fromkeys(BUILTIN, True), **_by_name(alerts)}
    return {name: _options(name, given) for name, given in asked.items() if given is not False}


def _by_name(alerts: object) -> Mapping[str, Any]:
    if isinstance(alerts, Mapping):
        for name in alerts.keys() - BUILTIN.keys():
            if not (callable(alerts[name]) or (isinstance(alerts[name], Mapping) and "check" in alerts[name])):
                raise ValueError(f"unknown alert rule {name!r}.{suggest(name, BUILTIN)} Rules: {', '.join(BUILTIN)}.")
        return alerts
    if alerts is True:
        return {}
    if not isinstance(alerts, list | tuple) or not all(map(callable, alerts)):
        raise TypeError(f"alerts must be a bool, a mapping of rule to options or a list of functions, not {alerts!r}")
    names = [getattr(check, "__name__", "<rule>") for check in alerts]
    return {
        name if name.isidentifier() and name not in (*BUILTIN, *names[:index]) else f"rule_{index + 1}": check
        for index, (name, check) in enumerate(zip(names, alerts, strict=True))
    }


def _options(name: str, given: Any) -> Rule.Options:
    model: type[Rule.Options] = BUILTIN[name].Options if name in BUILTIN else CheckOptions
    if given is True:
        given = {}
    elif callable(given):
        given = {"check": given}
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise ValueError(
            f"alert rule {name!r}: {problems_in(error)}. Options: {', '.join(model.model_fields)}."
        ) from None
