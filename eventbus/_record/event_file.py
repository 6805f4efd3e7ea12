"""One attempt's part of an event file."""

import contextlib
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from eventbus._record.files import AppendFile
from eventbus._record.outline import outline_of
from eventbus._record.stop_requests import StopRequest
from eventbus._record.timing import HEARTBEAT_SECONDS
from eventbus._record.traces import Trace
from eventbus._record.writing import encode, heartbeat
from eventbus._state.rows import Rows
from eventbus._state.snapshot import RunState
from eventbus.events import ConfigUpdate, Event

_claims: dict[tuple[str, int], object] = {}
_MOST_CLAIMS = 64


def _claim(path: Path, state: RunState) -> bool:
    """False if another sink writes this very start there, as when a script and `eventbus run` name one file."""
    claim = [state.start]  # it keeps the start alive, and so its id unique
    is_first = _claims.setdefault((os.path.realpath(path), id(state.start)), claim) is claim
    for stale in list(_claims)[:-_MOST_CLAIMS]:
        _claims.pop(stale, None)
    return is_first


class EventFile:
    """Appends one attempt to an event file, which other attempts may share. `eventbus.read_events` reads it."""

    def __init__(self, path: Path, request_stop: Callable[[str], str | None] | None = None) -> None:
        """With `request_stop`, such as the bus context's, the attempt also listens for `eventbus stop`."""
        self._request_stop = request_stop
        self._is_second = False
        self._stop_request: StopRequest | None = None
        self._file = AppendFile(path, whole_lines=True)
        self._written_at = 0.0
        self._signal: str | None = None

    def write(self, events: Sequence[Event | Rows], state: RunState) -> None:
        """Pass on what `Sink.write` gets. With no events, this leaves a heartbeat every five seconds."""
        if self._stop_request is None:
            self._stop_request = StopRequest(self._file.path, state.run)
            self._is_second = bool(events) and events[0] is state.start and not _claim(self._file.path, state)
        if self._is_second:
            return
        if self._request_stop is not None:
            self._stop_request.heed(partial(self._request_stop, state.run))
        signal = None if state.end or state.signal == self._signal else state.signal
        is_beat_due = not events and not state.end and not 0 <= state.time - self._written_at < HEARTBEAT_SECONDS
        if not (events or is_beat_due or signal):
            return
        if events and events[0] is state.start:
            self._file.header, events = encode(events[:1]), events[1:]
        self._file.append(encode(events) + (heartbeat(state.run, state.time, signal) if is_beat_due or signal else b""))
        self._written_at, self._signal = state.time, state.signal
        if state.start is not None and any(type(event) is ConfigUpdate for event in events):
            update = ConfigUpdate(
                run=state.run, time=state.start.time, step=state.start.step, config=dict(state.config)
            )
            self._file.header = encode([state.start, update])

    def close(self) -> None:
        self._file.close()
        if self._request_stop is not None and self._stop_request is not None:
            self._stop_request.withdraw()

    @staticmethod
    def traces(path: Path) -> list[Trace]:
        """The attempts in a file. There are none in one that cannot be read."""
        with contextlib.suppress(OSError, ValueError):
            return [
                Trace(path, each.start.model_copy(update={"config": each.settings}), each.step, each.time, each.status)
                for each in outline_of(path)
            ]
        return []
