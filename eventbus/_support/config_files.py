"""Loads a configuration from JSON, JSON with comments, or YAML. No file can run code."""

import json
import re
from pathlib import Path
from typing import Any

from eventbus._support.optional import require

_LARGEST_BYTES = 10 * 2**20
_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[\]}}])")


def load_config(path: Path) -> dict[Any, Any]:
    suffix = path.suffix.lower()
    if suffix not in (".json", ".jsonc", ".yaml", ".yml"):
        raise ValueError(f"a config file must end in .json, .jsonc, .yaml or .yml, not {path.name!r}")
    with path.expanduser().open("rb") as file:
        data = file.read(_LARGEST_BYTES + 1)
    try:
        if len(data) > _LARGEST_BYTES:
            raise ValueError("it is larger than 10 MiB")
        text = data.decode(json.detect_encoding(data))
        config = _from_json(text) if suffix.startswith(".json") else _from_yaml(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"config file {path} cannot be read: {error}") from None
    if not isinstance(config, dict):
        raise ValueError(f"config file {path} must hold a mapping, not {type(config).__name__}")
    return config


def _from_json(text: str) -> Any:
    for pattern in (_COMMENT, _LAST_COMMA):  # replaced by spaces, so that errors keep their line numbers
        text = pattern.sub(lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)
    return json.loads(text)


def _from_yaml(text: str) -> Any:
    require("a YAML config", "export", "yaml")
    import yaml

    class Loader(yaml.SafeLoader):
        """Reads 3e-4 as a number, which YAML 1.1 does not."""

    exponent = re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$")
    Loader.add_implicit_resolver("tag:yaml.org,2002:float", exponent, list("-+0123456789"))
    try:
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:  # PyYAML's message would quote the line, which may hold a secret
        where = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{error.problem}{where}") from None
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None
