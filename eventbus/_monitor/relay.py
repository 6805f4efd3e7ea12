"""Carries other ranks' warnings, alerts and crashes to rank 0, on a background thread and with no collective."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from eventbus import events as ev
from eventbus._monitor import store
from eventbus._monitor.laggards import laggards
from eventbus._monitor.options import BUILTIN
from eventbus._monitor.reports import Letter, RankReports
from eventbus._state.rows import Block, Item
from eventbus._support.text import error_text
from eventbus._support.threads import start_thread
from eventbus._support.warn import warn

_POLL_SECONDS = 0.5
_LONGEST_BEAT_SECONDS = 10.0
_CLOSE_SECONDS = 2.0
_LONGEST_TEXT = 20_000
_MOST_MESSAGES_A_BEAT = 10


class Relay:
    def __init__(
        self,
        start: ev.RunStart,
        stall_seconds: float,
        position: Callable[[], tuple[int, str]],
        deliver: Callable[[type[ev.Event], dict[str, Any]], None],
    ) -> None:
        """`position` returns this rank's step and stack.

        On rank 0, `deliver` is called with the other ranks' reports.
        """
        self.wants_positions = False
        self.laggards = ""
        self._start, self._position, self._deliver = start, position, deliver
        self._beat_seconds = min(_LONGEST_BEAT_SECONDS, stall_seconds / 5)
        self._next_beat = -math.inf
        self._outgoing: deque[Letter] = deque(maxlen=100)
        self._messages = 0
        self._reports = RankReports()
        self._is_closing = False
        self._wake = threading.Event()
        self._thread = start_thread("relay", self._run)

    def send(self, events: Sequence[Item]) -> None:
        if events and type(events[0]) is Block:
            self._reports.note_progress(events[0].time)
        for event in events if self._start.rank else ():
            if type(event) is ev.Alert:
                self._post(event, rule=event.rule, level=event.level, is_rule=event.rule in BUILTIN, text=event.text)
            elif type(event) is ev.Message and event.level in ("warning", "error"):
                self._messages += 1
                if self._messages <= _MOST_MESSAGES_A_BEAT:
                    more = " (this rank's next warnings are left out)" * (self._messages == _MOST_MESSAGES_A_BEAT)
                    self._post(event, level=event.level, text=event.text + more)

    def is_news(self, rule: str, level: str, step: int) -> bool:
        """On rank 0, whether its own alert adds to what other ranks have said."""
        return self._start.rank > 0 or rule not in BUILTIN or self._reports.changes_incident(rule, level, 0, step)

    def close(self, end: ev.RunEnd) -> ev.RunEnd:
        """Exchange reports once more, before the launcher kills the surviving ranks.

        Return the end with its true cause.
        """
        if self._start.rank and end.status == "failed":
            error = end.error or ev.ErrorInfo(type="Failure")
            short = {"type": error.type, "message": error.message[:2000], "traceback": error.traceback[-_LONGEST_TEXT:]}
            text = f"{error.type}: {short['message']}\n{short['traceback']}"
            self._post(end, rule="crash", level="error", text=text, error=short)
        self._is_closing = True
        self._wake.set()
        self._thread.join(_CLOSE_SECONDS)
        return self._reports.blamed(end)

    def _post(self, event: ev.Event, *, text: str, **fields: Any) -> None:
        place = {"rank": self._start.rank, "host": self._start.host, "step": event.step}
        self._outgoing.append({**place, "text": text[: 2 * _LONGEST_TEXT], **fields})
        self._wake.set()

    def _run(self) -> None:
        board = None
        try:
            while True:
                self._wake.clear()
                is_last = self._is_closing
                # The process group may be set up after the run has started.
                if board is None and (found := store.default_store()) is not None:
                    board = store.Board(found, is_reader=not self._start.rank)
                if board is not None:
                    self._exchange(board)
                if is_last:
                    return
                is_idle = board is not None and self._start.rank and not board.may_have_to_post_again
                self._wake.wait(self._beat_seconds if is_idle else _POLL_SECONDS)
        except Exception as error:
            if not self._is_closing:
                warn(f"the ranks can no longer report to rank 0, and training goes on: {error_text(error)}")

    def _exchange(self, board: store.Board) -> None:
        rank, world_size = self._start.rank, self._start.world_size
        board.renew()
        while self._outgoing:
            board.post(self._outgoing.popleft())
        if not rank:
            for kind, fields in self._reports.news(board.collect()):
                self._deliver(kind, fields)
        if not rank and not self.wants_positions:
            self.laggards = ""
        elif time.monotonic() >= self._next_beat and not self._is_closing:
            self._next_beat, self._messages = time.monotonic() + self._beat_seconds * 0.9, 0
            step, stack = self._position()
            place = {"step": step, "collectives": store.collectives_started(), "stack": stack[-2000:]}
            board.show_position(rank, {**place, "host": self._start.host, "time": time.time()})
            if not rank:
                fresh_since = time.time() - 3.5 * self._beat_seconds
                self.laggards = laggards(board.positions(world_size), world_size, fresh_since=fresh_since)
