"""Field types that keep every event plain, unchangeable and free of secrets."""

from collections.abc import Mapping
from typing import Annotated, Any, NoReturn

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from eventbus._support.config import plain_config
from eventbus._support.secrets import redact
from eventbus._support.text import encodable

EVENT_BYTES = 1000
END_OF_TIME = 2.5e11  # near the year 9999, past which no date can be shown
ALREADY_SAFE = object()
"""The validation context for what we have masked before. Masking takes most of a listing's time."""
_LONGEST_TEXT = 1_000_000


class _FrozenMetrics(dict[str, float]):
    """A read-only dict, since every sink reads the same event. It subclasses dict so that `json` accepts it."""

    __slots__ = ()

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("an event's metrics are read-only; copy them with dict(event.metrics)")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _FrozenMetrics, (dict(self),)


def _freeze(metrics: dict[str, float]) -> dict[str, float]:
    if "".join(metrics).isascii():
        return _FrozenMetrics(metrics)
    return _FrozenMetrics({encodable(name): value for name, value in metrics.items()})


def _safe_text(text: str, info: ValidationInfo) -> str:
    if info.context is ALREADY_SAFE:
        return text
    text = redact(text)
    half = _LONGEST_TEXT // 2 - 3
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n...\n{text[-half:]}"


def _safe_config(config: object, info: ValidationInfo) -> object:
    if info.context is ALREADY_SAFE:
        return config
    # In an event file, only a JSON object is a valid config. A string there must never be opened as a path.
    return config if info.mode == "json" and not isinstance(config, dict) else plain_config(config)


def bytes_of(fields: Mapping[str, object]) -> int:
    """About how much memory an event with these fields takes."""
    return EVENT_BYTES + sum(map(_extra_bytes, fields.values()))


def _extra_bytes(value: object) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, tuple) and value:
        return len(value) * (32 + _extra_bytes(value[0]))
    if isinstance(value, dict):
        return 64 * len(value)
    return getattr(value, "nbytes", 0)  # the copy of an array


NO_METRICS = _FrozenMetrics()

Metrics = Annotated[dict[str, float], AfterValidator(_freeze)]
Text = Annotated[str, AfterValidator(_safe_text)]
Config = Annotated[dict[str, Any], BeforeValidator(_safe_config)]
Count = Annotated[int, Field(ge=0, lt=2**63 - 1)]
Seconds = Annotated[float, Field(ge=0, lt=END_OF_TIME)]
