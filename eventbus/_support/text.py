"""Makes text of what users hand over, for warnings, events and views alike."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: str) -> str:
    """Spell out control characters, so that text cannot move the cursor or forge a line."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[: max(0, length - 3)] + "..."


def encodable(text: str) -> str:
    """Escape lone surrogates, which come from undecodable file names and cannot be encoded as UTF-8."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def error_message(error: BaseException) -> str:
    """Unlike `str(error)`, this cannot raise. Its callers are the last defence against a user's exception."""
    try:
        return str(error)
    except Exception:
        return "<unprintable>"


def error_text(error: BaseException) -> str:
    name, message = type(error).__name__, error_message(error)
    return f"{name}: {message}" if message else name


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence to add to the error about a misspelt word, or nothing."""
    import difflib

    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """One level of dotted names, as tables show settings."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, Mapping) and value:
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[prefix + name] = value
    return flat
