"""One attempt's part of an event file."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from eventbus._capture.rows import Rows
from eventbus._recording.files import AppendFile
from eventbus._recording.outline import outline_of
from eventbus._recording.traces import Trace
from eventbus._recording.writing import HEARTBEAT_SECONDS, encode, heartbeat
from eventbus._state.snapshot import RunState
from eventbus.events import ConfigUpdate, Event


class EventFile:
    """Appends one attempt to an event file, which other attempts may share. `eventbus.read_events` reads it."""

    def __init__(self, path: Path) -> None:
        self._file = AppendFile(path, whole_lines=True)
        self._written_at = 0.0
        self._signal: str | None = None

    def write(self, events: Sequence[Event | Rows], state: RunState) -> None:
        """Pass on what `Sink.write` gets. With no events, this leaves a heartbeat every five seconds."""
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

    @staticmethod
    def traces(path: Path) -> list[Trace]:
        """The attempts in a file. There are none in one that cannot be read."""
        with contextlib.suppress(OSError, ValueError):
            return [
                Trace(path, each.start.model_copy(update={"config": each.settings}), each.step, each.time, each.status)
                for each in outline_of(path, quiet=True)
            ]
        return []
