"""Builds events from what producers left in the inbox, once their values have arrived."""

import math
from collections import deque
from collections.abc import Callable
from functools import cache
from time import monotonic
from typing import Any

from eventbus._capture.deferred import Deferred, LateMetrics, is_ready, read
from eventbus._delivery.inbox import Barrier, Draft, Inbox, Item
from eventbus._delivery.publisher import Publisher
from eventbus._support.threads import start_thread
from eventbus._support.warn import WarnOnce, describe
from eventbus.events import Event, Step

_MOST_WAITING_FOR_DEVICE = 100_000


@cache
def _step_validator() -> Callable[[dict[str, Any]], Event | None]:
    """Steps are most of the work, and this spares each the detour through `__init__`."""
    Step.model_rebuild()
    return Step.__pydantic_validator__.validate_python


class Dispatcher:
    def __init__(self, inbox: Inbox, publisher: Publisher) -> None:
        self.give_up_at = math.inf
        """When to stop waiting for a device. One that has faulted never delivers."""
        self.unread_values = 0
        self.first_error: BaseException | None = None
        self._inbox = inbox
        self._publisher = publisher
        self._waiting: deque[Item] = deque()
        self._closed = False
        self._warn = WarnOnce()
        start_thread("dispatcher", self._run)

    def _run(self) -> None:
        while not self._closed:
            self._waiting += self._inbox.take(0.02 if self._waiting else self._publisher.round_seconds())
            try:
                self._dispatch()
                # Events that wait for a device are no progress, whatever the training thread adds to them.
                self._publisher.end_round(lambda: bool(self._waiting) or self._inbox.is_empty())
            except Exception as error:
                self._report(error)

    def _dispatch(self) -> None:
        waiting, publish = self._waiting, self._publisher.add
        build_step = _step_validator()
        while waiting:
            item = waiting.popleft()
            try:
                if type(item) is tuple:
                    build, fields = item
                    if type(fields.get("metrics")) is dict:
                        event = build_step(fields) if build is Step else build(**fields)
                    else:
                        event = self._build_late(item)
                    if event is None:
                        waiting.appendleft(item)
                        return
                    publish(event)
                elif type(item) is Barrier:
                    self._pass(item)
                else:
                    publish(item)  # type: ignore[arg-type]  # `type() is` does not narrow
            except Exception as error:
                self._report(error)

    def _build_late(self, draft: Draft) -> Event | None:
        build, fields = draft
        patient = monotonic() < self.give_up_at and len(self._waiting) < _MOST_WAITING_FOR_DEVICE
        late = {name: value for name, value in fields.items() if isinstance(value, LateMetrics | Deferred)}
        if patient and not all(value.ready() for value in late.values()):
            return None
        return build(**{**fields, **{name: self._read(value) for name, value in late.items()}})

    def _read(self, late: LateMetrics | Deferred[Any]) -> Any:
        if isinstance(late, Deferred):
            if not late.ready():
                raise TimeoutError("the device did not deliver its data")
            return late.read()
        arrived = {}
        for name, value in late.items():
            try:
                if is_ready(value):
                    arrived[name] = read(value)
            except Exception as error:
                self._warn(name, f"metric {name!r} could not be read from its device: {describe(error)}")
        self.unread_values += len(late) - len(arrived)
        return arrived

    def _pass(self, barrier: Barrier) -> None:
        self.give_up_at = math.inf
        self._closed = self._closed or barrier.closes
        try:
            self._publisher.end_round(lambda: not self._waiting and self._inbox.is_empty())
            barrier.drained = self._publisher.drain(close=barrier.closes)
        finally:
            barrier.reached.set()

    def _report(self, error: Exception) -> None:
        self.first_error = self.first_error or error
        self._warn(type(error), f"an event could not be recorded: {describe(error)}")
