"""Loads a configuration from JSON, JSON5, TOML or YAML. No file can run code, and no error quotes a value."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from eventbus._support.optional import require

_LARGEST_BYTES = 10 * 2**20


def load_config(path: Path) -> dict[Any, Any]:
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise ValueError(f"a config file must end in one of {', '.join(_PARSERS)}, not {path.name!r}")
    try:
        config = parse(_text_of(path))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"config file {path} cannot be read: {error}") from None
    if not isinstance(config, dict):
        raise ValueError(f"config file {path} must hold a mapping, not {type(config).__name__}")
    return config


def _text_of(path: Path) -> str:
    with path.expanduser().open("rb") as file:
        data = file.read(_LARGEST_BYTES + 1)
    if len(data) > _LARGEST_BYTES:
        raise ValueError("it is larger than 10 MiB")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not in UTF-8; save it with that encoding") from None


def _from_json(text: str) -> Any:
    import pyjson5

    try:
        return pyjson5.decode(text)
    except pyjson5.Json5NestingTooDeep:
        raise ValueError("it is nested too deeply") from None
    except pyjson5.Json5DecoderException as error:  # its message counts characters, and spells out one of them
        place = re.search(r"near (\d+)", error.message or "")
        line = text.count("\n", 0, max(0, int(place[1]) - 1)) + 1 if place else None
        raise ValueError(f"it is not valid JSON or JSON5{_on(line)}") from None


def _from_toml(text: str) -> Any:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    return tomllib.loads(text)


def _from_yaml(text: str) -> Any:
    require("a YAML config", "export", "yaml")
    import yaml

    class Loader(yaml.SafeLoader):
        """Reads any tag as plain data, and 3e-4 as a number, which YAML 1.1 does not."""

    exponent = re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$")
    Loader.add_implicit_resolver("tag:yaml.org,2002:float", exponent, list("-+0123456789"))
    Loader.add_multi_constructor("", _untagged)
    Loader.add_constructor("tag:yaml.org,2002:omap", _ordered_map)
    Loader.add_constructor("tag:yaml.org,2002:python/object/apply:collections.OrderedDict", _ordered_dict)
    try:
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:  # the whole message quotes the line, and `*word` is quoted as an alias
        problem = re.sub(r"(alias|handle) ['\"].*", r"\1", error.problem or "")
        if problem.startswith("but "):  # the second half of a sentence
            problem = f"{error.context}, {problem}"
        raise ValueError(problem + _on(error.problem_mark.line + 1 if error.problem_mark else None)) from None
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None
    except (ValueError, LookupError, AttributeError, TypeError):  # from PyYAML's conversions, which quote the value
        raise ValueError("a date, or a value with a tag such as !!int, is not valid; put it in quotes") from None


def _untagged(loader: Any, tag: str, node: Any) -> Iterator[Any]:
    """The data under a tag. A class or function that the tag names is a setting too, and is kept as Hydra would.

    PyYAML takes what is yielded, and lets a mapping be filled afterwards, so that it can refer to itself.
    """
    target = tag.removeprefix("tag:yaml.org,2002:").partition(":")[2]
    if node.id == "mapping":
        fields = {"_target_": target} if target else {}
        yield fields
        fields.update(loader.construct_mapping(node))
    elif node.id == "sequence":
        items = tuple(loader.construct_sequence(node))
        if target.startswith("pathlib."):  # in its parts, nobody would see the user and password of a URL
            yield PurePosixPath(*items)
        else:
            yield {"_target_": target, "_args_": items} if target else items
    else:
        yield node.value or target or tag


def _ordered_map(loader: Any, node: Any) -> dict[Any, Any]:
    return {name: value for each in loader.construct_sequence(node, deep=True) for name, value in each.items()}


def _ordered_dict(loader: Any, node: Any) -> dict[Any, Any]:
    """PyYAML dumps one as a call with a list of pairs, or with nothing if it is empty."""
    return dict(*loader.construct_sequence(node, deep=True))


def _on(line: int | None) -> str:
    return "" if line is None else f" on line {line}"


_PARSERS = {
    ".json": _from_json,
    ".jsonc": _from_json,
    ".json5": _from_json,
    ".toml": _from_toml,
    ".yaml": _from_yaml,
    ".yml": _from_yaml,
}
