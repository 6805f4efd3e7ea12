"""Field types that keep every event plain, unchangeable and free of secrets."""

from typing import Annotated, Any, NoReturn

from pydantic import AfterValidator, BeforeValidator, Field

from eventbus._capture.config import plain_config
from eventbus._support.secrets import encodable, redact

_LONGEST_TEXT = 1_000_000


class _FrozenMetrics(dict[str, float]):
    """Every sink reads the same event, so none may change it. A dict, so that `json` takes it."""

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


def _safe_text(text: str) -> str:
    text = redact(text)
    half = _LONGEST_TEXT // 2 - 3
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n...\n{text[-half:]}"


NO_METRICS = _FrozenMetrics()

Metrics = Annotated[dict[str, float], AfterValidator(_freeze)]
Text = Annotated[str, AfterValidator(_safe_text)]
Config = Annotated[dict[str, Any], BeforeValidator(plain_config)]
Count = Annotated[int, Field(ge=0, lt=2**63 - 1)]
# The bound is the year 9999, past which no date can be shown.
Seconds = Annotated[float, Field(ge=0, lt=2.5e11)]
