"""Passes the items of a run with several ranks through its gate, where the ranks' values meet."""

import math
from collections.abc import Callable, Iterable
from typing import Protocol

from eventbus._state.rows import Item


class Gate(Protocol):
    """Is used on the dispatcher's thread. Each method gives the items that may now go on, in order."""

    round_seconds: float

    @property
    def is_holding(self) -> bool: ...
    def take(self, item: Item) -> Iterable[Item]: ...
    def release(self) -> Iterable[Item]: ...
    def flush(self, seconds: float) -> Iterable[Item]: ...
    def close(self) -> Iterable[Item]: ...


class Gates:
    def __init__(self, publish: Callable[[Item], None], deliver: Callable[[], None]) -> None:
        """`deliver` hands what has been published to the sinks, without waiting for the round's end."""
        self.by_run: dict[str, Gate] = {}
        self._publish, self._deliver = publish, deliver

    @property
    def round_seconds(self) -> float:
        return min((gate.round_seconds for gate in self.by_run.values()), default=math.inf)

    @property
    def are_holding(self) -> bool:
        return any(gate.is_holding for gate in self.by_run.values())

    def add(self, item: Item) -> None:
        gate = self.by_run.get(item.run)
        if gate is None or item.__traits__.is_remark:
            self._publish(item)
        elif getattr(item, "kind", None) == "run_end":
            for each in gate.take(item):  # this can take seconds
                self._publish(each)
                self._deliver()
            self._pass_on(self.by_run.pop(item.run).close())
        else:
            self._pass_on(gate.take(item))

    def release(self) -> None:
        for gate in self.by_run.values():
            self._pass_on(gate.release())

    def flush(self, seconds: float) -> None:
        """Wait at most this long for the other ranks. Only a pass that they are still in holds anything back then."""
        for gate in self.by_run.values():
            self._pass_on(gate.flush(seconds))

    def close(self) -> None:
        while self.by_run:
            self._pass_on(self.by_run.popitem()[1].close())

    def _pass_on(self, items: Iterable[Item]) -> None:
        for item in items:
            self._publish(item)
