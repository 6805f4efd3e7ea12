"""Values that a device has yet to deliver."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeAlias, TypeVar

from eventbus._support.text import error_text
from eventbus._support.warn import WarnOnce

_T = TypeVar("_T", covariant=True)


class Unreadable(Exception):
    """A value cannot be recorded. The message completes "skipped, because ..."."""


def reason_for(error: Exception) -> str:
    return str(error) if isinstance(error, Unreadable) else f"reading it raised {error_text(error)}"


class Deferred(ABC, Generic[_T]):
    """A snapshot that can be read later, from any thread."""

    __slots__ = ()

    nbytes = 0
    """The size of an array's copy, which a queue counts."""

    @abstractmethod
    def ready(self) -> bool:
        """Whether the value has arrived. This never waits."""

    @abstractmethod
    def read(self) -> _T:
        """The value. Call it once `ready` is true, or after `wait`."""

    def wait(self) -> None:
        """Block until the value has arrived. Only for the thread that took the snapshot."""


class LateMetrics(Deferred[dict[str, float]]):
    """Metrics of which some are still on a device. `read` may be called early, and then leaves those out."""

    __slots__ = ()

    @abstractmethod
    def missing(self) -> int:
        """How many values have not arrived."""

    def ready(self) -> bool:
        return not self.missing()


Captured: TypeAlias = dict[str, float] | LateMetrics
Shipment: TypeAlias = tuple[Sequence[str], Deferred[Sequence[float]]]
"""Values that travel together, and their names."""


class Shipped(LateMetrics):
    """The metrics of one call.

    `values` has every name in the caller's order, with a placeholder for each value that is still on a device.
    """

    __slots__ = ("_shipments", "_values", "_warn")

    def __init__(self, values: dict[str, float], shipments: list[Shipment], warn: WarnOnce) -> None:
        self._values, self._shipments, self._warn = values, shipments, warn

    def missing(self) -> int:
        return sum(len(names) for names, parcel in self._shipments if not parcel.ready())

    def read(self) -> dict[str, float]:
        values = self._values.copy()
        for names, parcel in self._shipments:
            try:
                if parcel.ready():
                    values.update(zip(names, parcel.read(), strict=True))
                    continue
            except Exception as error:
                self._warn(names[0], f"metric {names[0]!r} could not be read from its device: {error_text(error)}")
            for name in names:
                del values[name]
        return values

    def wait(self) -> None:
        for _, parcel in self._shipments:
            parcel.wait()


class _Merged(LateMetrics):
    def __init__(self, parts: Sequence[Captured]) -> None:
        self._parts = parts
        self._late = [part for part in parts if isinstance(part, LateMetrics)]

    def missing(self) -> int:
        return sum(part.missing() for part in self._late)

    def read(self) -> dict[str, float]:
        return {name: value for part in self._parts for name, value in arrived(part).items()}

    def wait(self) -> None:
        for part in self._late:
            part.wait()


def merged(*parts: Captured) -> Captured:
    """Combine the metrics of all parts. If two parts have the same name, the later value wins."""
    whole = _Merged(parts)
    return whole if any(isinstance(part, LateMetrics) for part in parts) else whole.read()


def arrived(metrics: Captured) -> dict[str, float]:
    return metrics if isinstance(metrics, dict) else metrics.read()


def awaited(metrics: Captured) -> dict[str, float]:
    """All the values, after waiting for the device."""
    if isinstance(metrics, LateMetrics):
        metrics.wait()
    return arrived(metrics)
