"""Turns a configuration object into plain data, with its secrets masked."""

import argparse
import contextlib
import dataclasses
import enum
import math
import numbers
import os
import types
from collections.abc import Mapping, Sequence, Set
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from eventbus._support.config_files import load_config
from eventbus._support.secret_names import Secrecy, is_secret, secrecy_of
from eventbus._support.secrets import MASK, excerpt, keep_secret, redact, without_secret_arguments
from eventbus._support.warn import warn

_DEEPEST = 12
_MOST_ITEMS = 1000
_LONGEST_TEXT = 20_000
_MOST_VALUES = 50_000
_NOT_SETTINGS = (type, types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType)


def plain_config(config: object) -> dict[str, Any]:
    """Copy a dict, Namespace, dataclass, pydantic model, plain object or file into JSON's types."""
    if config is None:
        return {}
    fields = load_config(Path(config)) if isinstance(config, str | os.PathLike) else _fields_of(config)
    if fields is None:
        raise TypeError(
            "config must be a mapping, Namespace, dataclass, pydantic model, object with attributes or path, "
            f"not {type(config).__name__}"
        )
    if not fields and not isinstance(config, Mapping | str | os.PathLike | argparse.Namespace):
        warn(f"no settings were found in the config, a {type(config).__name__}; pass a dict of them instead")
    return _Copier().mapping(fields, (id(config),), Secrecy.NONE)


def _fields_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, str | bytes | Sequence | Set | numbers.Number | os.PathLike):
        return None
    exported = _exported_by(value)
    return _attributes_of(value) if exported is None else exported


def _exported_by(value: Any) -> Mapping[Any, Any] | None:
    """The settings of an object that keeps them private and hands them out, such as a ConfigDict."""
    if hasattr(type(value), "shape"):  # a data frame, which has both methods
        return None
    for method in ("to_dict", "items"):
        if callable(getattr(type(value), method, None)):
            with contextlib.suppress(Exception):
                found = getattr(value, method)()
                return found if isinstance(found, Mapping) else dict(islice(found, _MOST_ITEMS + 1))
    return None


def _attributes_of(value: Any) -> dict[str, Any]:
    """Public attributes, those of the class included. Properties are not run."""
    owner = value if isinstance(value, type) else type(value)
    found: dict[str, Any] = {}
    for source in (*reversed(owner.__mro__), value):
        for name, attribute in getattr(source, "__dict__", {}).items():
            if name.startswith("_") or isinstance(attribute, types.ModuleType):
                continue
            if isinstance(attribute, types.MemberDescriptorType):
                found[name] = getattr(value, name, None)
            elif not (isinstance(source, type) and hasattr(attribute, "__get__")):
                found[name] = attribute
    return found


class _Copier:
    """Copies settings up to a limit of depth and size, since a configuration can refer to a whole data set."""

    def __init__(self) -> None:
        self._values_left = _MOST_VALUES

    def mapping(self, fields: Mapping[Any, Any], parents: tuple[int, ...], secrecy: Secrecy) -> dict[str, Any]:
        copied = {}
        for key in islice(fields, _MOST_ITEMS):
            name = redact(str(key))
            try:
                # Kubernetes and its kin list variables as {name: API_KEY, value: ...}.
                label = fields.get("name") if name == "value" else None
                own = secrecy_of(label if isinstance(label, str) else name)
                copied[name] = self._value(fields[key], parents, max(secrecy, own))
            except Exception as error:  # such as an OmegaConf value that is still missing
                copied[name] = f"<unreadable: {type(error).__name__}>"
        if len(fields) > _MOST_ITEMS:
            copied["..."] = "more left out"
        return copied

    def _value(self, value: Any, parents: tuple[int, ...], secrecy: Secrecy) -> Any:
        self._values_left -= 1
        if isinstance(value, enum.Enum):
            value = value.value if isinstance(value.value, str) else value.name
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str | bytes | os.PathLike):
            return _text(os.fsdecode(value), secrecy)
        if isinstance(value, numbers.Real):
            return MASK if secrecy is Secrecy.ALL and isinstance(value, numbers.Integral) else plain_number(value)
        if isinstance(value, _NOT_SETTINGS):
            return getattr(value, "__qualname__", value.__name__)
        if id(value) in parents or len(parents) >= _DEEPEST or self._values_left < 0:
            return f"<{type(value).__name__}>"
        return self._container(value, (*parents, id(value)), secrecy)

    def _container(self, value: Any, parents: tuple[int, ...], secrecy: Secrecy) -> Any:
        if hasattr(value, "shape") and hasattr(value, "tolist"):
            on_host = str(getattr(value, "device", "cpu")) == "cpu"
            if on_host and math.prod(value.shape) <= _MOST_ITEMS:
                return self._value(value.tolist(), parents, secrecy)
            return f"<{type(value).__name__} of shape {tuple(value.shape)}>"
        if hasattr(value, "get_secret_value"):
            return MASK
        if hasattr(value, "state_dict"):  # a model or an optimizer
            return f"<{type(value).__name__}>"
        fields = _fields_of(value)
        if fields is None and isinstance(value, Sequence | Set):
            return self._items(sorted(value, key=str) if isinstance(value, Set) else value, parents, secrecy)
        has_repr = any("__repr__" in vars(base) for base in type(value).__mro__[:-1])
        has_own_attributes = any(not name.startswith("_") for name in getattr(value, "__dict__", ()))
        is_record = has_own_attributes or dataclasses.is_dataclass(value) or isinstance(value, Mapping | tuple)
        is_record = is_record or hasattr(type(value), "to_dict") or hasattr(type(value), "items")
        if fields is not None and ((is_record and (fields or isinstance(value, Mapping))) or (fields and not has_repr)):
            return self.mapping(fields, parents, secrecy)
        if not has_repr:  # the default repr holds an address, which differs from run to run
            return f"<{type(value).__name__}>"
        return _text(str(value), secrecy)

    def _items(self, items: Sequence[Any], parents: tuple[int, ...], secrecy: Secrecy) -> list[Any]:
        copied = [self._item(item, parents, secrecy) for item in without_secret_arguments(islice(items, _MOST_ITEMS))]
        return [*copied, "..."] if len(items) > _MOST_ITEMS else copied

    def _item(self, item: Any, parents: tuple[int, ...], secrecy: Secrecy) -> Any:
        """A list of pairs is a mapping in all but its type."""
        is_pair = type(item) in (list, tuple) and len(item) == 2 and isinstance(item[0], str)
        if is_pair and (own := secrecy_of(item[0])) > secrecy:
            return [_text(item[0], secrecy), self._value(item[1], (*parents, id(item)), own)]
        return self._value(item, parents, secrecy)


def _text(text: str, secrecy: Secrecy) -> str:
    if text and is_secret(secrecy, text):
        keep_secret(text)
        return MASK
    return excerpt(text, _LONGEST_TEXT)


def plain_number(value: numbers.Real | float) -> int | float | str:
    if isinstance(value, numbers.Integral):
        return int(value)
    number = float(value)
    if math.isfinite(number):
        return number
    if math.isnan(number):
        return "NaN"
    return "Infinity" if number > 0 else "-Infinity"
