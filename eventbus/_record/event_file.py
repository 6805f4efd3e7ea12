"""Writes one attempt to an event file."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from eventbus import events as ev
from eventbus._record.files import AppendFile
from eventbus._record.stop_requests import StopRequest
from eventbus._record.timing import HEARTBEAT_SECONDS
from eventbus._record.writing import encode, heartbeat
from eventbus._state.rows import Item
from eventbus._state.snapshot import RunState


class EventFile:
    """One attempt's lines in a file, and its ear for `eventbus stop`."""

    def __init__(self, path: Path, start: ev.RunStart, *, is_shared: bool, has_start: bool = True) -> None:
        self.path, self.start = path, start
        self._file = AppendFile(path, whole_lines=is_shared)
        if has_start:
            self._file.header = encode([start])
        self._stop_request = StopRequest(path, start.run)
        self._written_at = 0.0
        self._signal: str | None = None

    def write(self, items: Sequence[Item], state: RunState, request_stop: Callable[[str], str | None]) -> None:
        """Pass on what `Sink.write` gets. With no events, this leaves a heartbeat every five seconds."""
        if state.start is not self.start:
            self._revise_start(state)
            self._stop_request = StopRequest(self.path, state.run)  # the file may have moved
        self._stop_request.heed(partial(request_stop, state.run), may_wait=state.start.world_size > 1)
        signal = None if state.end or state.signal == self._signal else state.signal
        is_beat_due = not items and not state.end and not 0 <= state.time - self._written_at < HEARTBEAT_SECONDS
        if not (items or is_beat_due or signal):
            return
        items = [each for each in items if type(each) is not ev.RunStart]
        beat = heartbeat(state.run, state.time, signal) if is_beat_due or signal else b""
        self._append(encode(items) + beat, items, state)
        self._written_at, self._signal = state.time, state.signal
        if any(type(each) is ev.ConfigUpdate for each in items):
            update = ev.ConfigUpdate(
                run=state.run, time=self.start.time, step=self.start.step, config=dict(state.config)
            )
            self._file.header = encode([self.start, update])

    def _append(self, data: bytes, items: Sequence[Item], state: RunState) -> None:
        self._file.append(data)

    def _revise_start(self, state: RunState) -> None:
        self._file.append(line := encode([state.start]))
        self.start, self._file.header = state.start, line

    def close(self) -> None:
        self._file.close()
        self._stop_request.withdraw()
