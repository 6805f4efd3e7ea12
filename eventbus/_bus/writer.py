"""Makes the calls on one sink, and keeps count of what it misses."""

import errno
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from eventbus._bus.sink import Sink
from eventbus._state.rows import Block, Item, count_events, first_of, place_of, unpacked
from eventbus._state.snapshot import RunState
from eventbus._support.text import error_text
from eventbus._support.warn import WarnOnce
from eventbus.events import Event, Log, Message, RunEnd, RunStart, Step

_MAY_PASS = {"ENOSPC", "EDQUOT", "EFBIG", "EIO", "ESTALE", "EMFILE", "ENFILE", "EAGAIN", "ETIMEDOUT", "ESHUTDOWN"}


class Writer:
    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.name = type(sink).__name__
        self.first_error: BaseException | None = None
        self.shed = self.failed = 0
        self._wanted = tuple(sink.event_types)
        self._untold: Counter[str] = Counter()
        self._counting = threading.Lock()
        self._warn = WarnOnce()

    def wanted_among(self, items: list[Item]) -> list[Item]:
        if Event in self._wanted:
            return items
        kinds = {kind for kind in {Step, Log, *map(type, items)} if issubclass(kind, self._wanted)}
        parts = (self._wanted_rows(item, kinds) if type(item) is Block else item for item in items)
        return [part for part in parts if type(part) is Block or type(part) in kinds]  # type: ignore[misc]

    @staticmethod
    def _wanted_rows(block: Block, kinds: set[Any]) -> Block | None:
        found = {layout.kind in kinds for layout in block.distinct}
        if len(found) > 1:
            return block.only(each.kind in kinds for each in block.layouts)
        return block if True in found else None

    def note_shed(self, counts: Mapping[str, int]) -> None:
        with self._counting:
            self.shed += sum(counts.values())
            self._untold.update(counts)
        self._warn("shed", f"{self.name} cannot keep up, so it will miss events, per-step ones first")

    def write(self, items: list[Item], state: RunState, wait_to_retry: Callable[[], bool]) -> None:
        """Write a batch.

        `wait_to_retry` is called after a failure that may be temporary, and says whether to try again.
        """
        with self._counting:
            gap = self._untold.pop(state.run, 0) if items else 0
        events = self._as_taken(self._with_note(items, gap))
        while (error := self._try(lambda: self.sink.write(events, state))) is not None:
            if not self._may_pass(error) or not wait_to_retry():
                self._note_failure(error, items, state, gap)
                return
            self._warn("failed", f"{self.name} keeps its events and tries again: {error_text(error)}")

    def _may_pass(self, error: BaseException) -> bool:
        return (
            self.sink.is_durable and isinstance(error, OSError) and errno.errorcode.get(error.errno or 0) in _MAY_PASS
        )

    def _note_failure(self, error: BaseException, items: list[Item], state: RunState, gap: int) -> None:
        self._complain(error)
        count = count_events(items)
        if self.sink.is_durable and count > 1 and type(items[-1]) is RunEnd:  # there may be room for just the end
            last_words = self._as_taken(self._with_note(items[-1:], gap + count - 1))
            if self._try(lambda: self.sink.write(last_words, state)) is None:
                count -= 1
        with self._counting:
            self.failed += count
            if state.end is None and self.sink.is_durable:
                self._untold[state.run] += gap + count

    def _with_note(self, items: list[Item], gap: int) -> list[Item]:
        """If `gap` events were dropped, add a warning message, so that the sink's own record shows the gap."""
        if not gap or not issubclass(Message, self._wanted):
            return items
        at = 1 if type(items[0]) is RunStart else 0
        place = place_of(first_of(items[0]))
        text = f"{gap:,} events were dropped because this sink could not keep up or could not write"
        return [*items[:at], Message(**place, level="warning", text=text), *items[at:]]

    def _as_taken(self, items: list[Item]) -> list[Any]:
        return items if self.sink.takes_rows else unpacked(items)

    def guarded(self, call: Callable[[], None]) -> None:
        if (error := self._try(call)) is not None:
            self._complain(error)

    @staticmethod
    def _try(call: Callable[[], None]) -> BaseException | None:
        try:
            call()
        except BaseException as error:  # a sink's SystemExit must not end its thread either
            return error
        return None

    def _complain(self, error: BaseException) -> None:
        self.first_error = self.first_error or error
        self._warn("failed", f"{self.name} misses events for as long as it fails: {error_text(error)}")
