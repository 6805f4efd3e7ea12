"""Carries other ranks' warnings, alerts, crashes and positions to rank 0, on a background thread with no collective."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eventbus import events as ev
from eventbus._monitor import store
from eventbus._monitor.laggards import Position, laggards, names
from eventbus._monitor.options import BUILTIN
from eventbus._monitor.reports import LONGEST_TEXT, Letter, RankReports, crash_report, lost_a_peer, may_follow_another
from eventbus._monitor.roster import Roster
from eventbus._state.rows import Block, Item
from eventbus._support.text import error_text
from eventbus._support.threads import start_torch_thread
from eventbus._support.warn import warn
from eventbus.events import WENT_WELL

_POLL_SECONDS = 0.5
_BEATS_A_SECOND = 250  # of all ranks together, which bounds the work of the store
_SHORTEST_BEAT_SECONDS, _LONGEST_BEAT_SECONDS = 1.0, 10.0
_BEATS_A_RENEWAL = 4
_CLOSE_SECONDS = 2.0
_MOST_MESSAGES, _MESSAGE_SECONDS = 10, 10.0
_DEPUTY = 1
"""This rank watches rank 0, which cannot report its own death. It has no sinks, so it prints."""


class Relay:
    def __init__(
        self,
        start: ev.RunStart,
        run_key: str,
        stall_seconds: float,
        *,
        position: Callable[[], Position],
        deliver: Callable[[type[ev.Event], dict[str, Any]], None],
        compare: Callable[[Mapping[int, Position]], None],
        abort: Callable[[str], None] | None,
    ) -> None:
        """All four are called on the relay's thread, and `position` gives what this rank shows of itself.

        On rank 0, `deliver` gets the other ranks' reports, and `compare` all positions. On the others, `abort` is
        called when the job is being aborted.
        """
        self._start, self._position, self._deliver = start, position, deliver
        self._run_key, self._compare, self._abort = run_key, compare, abort
        paced = min(max(start.world_size / _BEATS_A_SECOND, _SHORTEST_BEAT_SECONDS), _LONGEST_BEAT_SECONDS)
        self._beat_seconds = min(paced, stall_seconds / 8)
        self._silent_seconds = max(4.5 * self._beat_seconds, min(stall_seconds / 2, 30.0))
        # Reading all positions is most of rank 0's work, so in a large job it skips every other beat.
        self._beats_a_reading = 2 if _SHORTEST_BEAT_SECONDS < paced < stall_seconds / 10 else 1
        self._beats = 0
        self._next_beat = self._next_messages = -math.inf
        self._outgoing: deque[Letter] = deque(maxlen=100)
        self._messages = 0
        self._reports, self._roster = RankReports(), Roster()
        self._end: ev.RunEnd | None = None
        self._roll_call_seconds = 0.0
        self._lost: list[int] = []
        self._is_aborting = self._has_failed = False
        self._wake = threading.Event()
        self._thread = start_torch_thread("relay", self._run)

    def send(self, events: Sequence[Item]) -> None:
        if events and type(events[0]) is Block:
            self._reports.note_progress(events[0].time)
        if not self._start.rank:
            return
        for event in events:
            if type(event) is ev.Alert:
                self._post(event, rule=event.rule, level=event.level, is_rule=event.rule in BUILTIN, text=event.text)
            elif type(event) is ev.Message and event.level in ("warning", "error"):
                self._post_message(event)

    def _post_message(self, message: ev.Message) -> None:
        if (now := time.monotonic()) >= self._next_messages:
            self._next_messages, self._messages = now + _MESSAGE_SECONDS, 0
        self._messages += 1
        if self._messages <= _MOST_MESSAGES:
            more = " (this rank's next warnings are left out)" if self._messages == _MOST_MESSAGES else ""
            self._post(message, level=message.level, text=message.text + more)

    def is_news(self, rule: str, level: str, step: int) -> bool:
        """On rank 0, whether its own alert adds to what other ranks have said."""
        return self._start.rank > 0 or rule not in BUILTIN or self._reports.changes_incident(rule, level, 0, step)

    def laggards(self) -> str:
        """On rank 0, where all ranks are. Empty if the store is gone, as their silence then proves nothing."""
        silent = self._silent()
        if self._has_failed or 0 in silent:
            return ""
        return laggards(self._roster.positions, self._start.world_size, silent)

    def silent_leader(self) -> str:
        """On the deputy, rank 0's name if it has stopped answering."""
        return names([0], self._roster.positions) if 0 in self._silent() and not self._has_failed else ""

    def _silent(self) -> list[int]:
        return self._roster.silent(time.monotonic() - self._silent_seconds)

    def figures(self, *, closing: bool = False) -> dict[int, dict[str, float]]:
        """On rank 0, the system figures of the other ranks: those that are running, or those that have ended."""
        silent = set(self._silent())
        return {
            rank: each["figures"]
            for rank, each in self._roster.positions.items()
            if rank and rank not in silent and each.get("figures") and each.get("has_ended", False) == closing
        }

    def abort_all(self) -> None:
        self._is_aborting = True
        self._wake.set()

    def close(self, end: ev.RunEnd, seconds: float) -> ev.RunEnd:
        """Exchange reports once more, before the launcher kills the surviving ranks.

        Return the end with its true cause. The other ranks get at most `seconds` to answer.
        """
        # Ranks that are aborted only repeat what the stall alert has said.
        if self._start.rank and end.status == "failed" and not self._is_aborting:
            self._post(end, **crash_report(end.error or ev.ErrorInfo(type="Failure")))
        self._roll_call_seconds = min(self._seconds_for_answers(end), max(0.0, seconds))
        self._end = end
        self._wake.set()
        self._thread.join(max(_CLOSE_SECONDS, self._roll_call_seconds + _POLL_SECONDS))
        has_lost_both = self._has_failed and end.status == "failed" and may_follow_another(end)
        if has_lost_both and self._start.rank == _DEPUTY and 0 in self._roster.running():
            warn(f"{names([0], self._roster.positions)} is out of reach: a peer and the job's store have both gone")
        if not self._lost:
            return self._reports.blamed(end)
        text = (
            f"{names(self._lost, self._roster.positions)} stopped answering with no error, as when a process is killed"
        )
        if self._start.rank:
            warn(text)
        else:
            self._deliver(ev.Alert, {"rule": "crash", "level": "error", "rank": self._lost[0], "text": text})
        return self._reports.blamed(end, lost=text)

    def _post(self, event: ev.Event, *, text: str, **fields: Any) -> None:
        place = {"rank": self._start.rank, "host": self._start.host, "step": event.step}
        self._outgoing.append({**place, "text": text[: 2 * LONGEST_TEXT], **fields})
        self._wake.set()

    def _run(self) -> None:
        board = None
        try:
            while True:
                self._wake.clear()
                end = self._end
                # The process group may be set up after the run has started.
                if board is None and (found := store.default_store()) is not None:
                    board = store.Board(found, self._run_key, is_reader=not self._start.rank)
                if board is not None:
                    self._exchange(board, end)
                if end is not None:
                    return
                if board is not None and self._start.rank and not board.may_have_to_post_again:
                    self._wake.wait(self._next_beat - time.monotonic())
                else:
                    self._wake.wait(min(self._beat_seconds, _POLL_SECONDS))
        except Exception as error:
            self._has_failed = True
            if self._end is None:
                warn(f"the ranks can no longer report to rank 0, and training goes on: {error_text(error)}")

    def _exchange(self, board: store.Board, end: ev.RunEnd | None) -> None:
        has_letters = self._outgoing or board.may_have_to_post_again
        if has_letters or end is not None or not self._beats % _BEATS_A_RENEWAL or not self._start.rank:
            board.renew()
        while self._outgoing:
            board.post(self._outgoing.popleft())
        if self._is_aborting and self._start.rank <= _DEPUTY:
            board.ask_to_abort()
        if end is not None:
            self._show(board, has_ended=True, figures=dict(end.system))
            self._call_the_roll(board, end)
        elif time.monotonic() >= self._next_beat:
            self._next_beat = store.seconds_to_tick(self._beat_seconds) + time.monotonic()
            self._beat(board)
        if not self._start.rank:
            letters = board.collect()
            if self._lost:  # the others' broken connections are only its echo
                letters = [each for each in letters if "error" not in each or not lost_a_peer(each["error"])]
            for kind, fields in self._reports.news(letters):
                self._deliver(kind, fields)

    def _show(self, board: store.Board, **more: Any) -> None:
        position = {**self._position(), "collectives": store.collectives_started(), "host": self._start.host}
        board.show_position(self._start.rank, {**position, "beat": time.monotonic(), **more})

    def _beat(self, board: store.Board) -> None:
        self._show(board)
        if not self._beats % self._beats_a_reading:
            self._listen(board)
            self._compare(self._roster.positions)
        self._beats += 1
        if self._start.rank and self._abort is not None and not self._is_aborting and board.is_asked_to_abort():
            self._is_aborting = True
            self._abort("the job has stalled")

    def _listen(self, board: store.Board) -> None:
        if self._start.rank <= _DEPUTY:
            ranks = range(1 if self._start.rank else self._start.world_size)
            self._roster.update(board.positions(ranks), time.monotonic())

    def _seconds_for_answers(self, end: ev.RunEnd) -> float:
        if self._start.rank > _DEPUTY:
            return 0.0
        if may_follow_another(end) or self._is_aborting:
            return self._beat_seconds + _CLOSE_SECONDS
        return 1.0 if not self._start.rank and end.status in WENT_WELL and end.system else 0.0

    def _call_the_roll(self, board: store.Board, end: ev.RunEnd) -> None:
        """Wait for the other ranks' ends. After a bad end a sign of life will do, and those that give none are lost."""
        if not (seconds := self._roll_call_seconds):
            return
        self._listen(board)
        began, is_searching = time.monotonic(), may_follow_another(end)
        while (
            awaited := self._roster.silent(began if is_searching else math.inf)
        ) and time.monotonic() < began + seconds:
            time.sleep(0.05)
            self._roster.update(board.positions(awaited), time.monotonic())
        if is_searching and seconds >= self._beat_seconds + _CLOSE_SECONDS:  # otherwise some have not had their turn
            self._lost = awaited
