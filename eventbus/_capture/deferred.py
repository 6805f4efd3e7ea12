"""Values that a device has yet to deliver."""

from abc import ABC, abstractmethod
from typing import Generic, TypeAlias, TypeVar

_T = TypeVar("_T", covariant=True)


class Deferred(ABC, Generic[_T]):
    """A snapshot that can be read later, from any thread."""

    @abstractmethod
    def ready(self) -> bool:
        """Whether the value has arrived. This never waits."""

    @abstractmethod
    def read(self) -> _T:
        """The value. Call it once `ready` is true, or after `wait`."""

    def wait(self) -> None:
        """Block until the value has arrived. Only for the thread that took the snapshot."""


Value: TypeAlias = float | Deferred[float]


def is_ready(value: Value) -> bool:
    return isinstance(value, float) or value.ready()


def read(value: Value) -> float:
    return value if isinstance(value, float) else value.read()


class LateMetrics(dict[str, Value]):
    """Metrics of which at least one is deferred. The type is the mark, so plain ones cost no scan."""

    def ready(self) -> bool:
        return all(map(is_ready, self.values()))


def marked(metrics: dict[str, Value]) -> dict[str, Value]:
    """The same metrics, as `LateMetrics` if any is deferred."""
    for value in metrics.values():
        if type(value) is not float:
            return LateMetrics(metrics)
    return metrics
