"""Writes every event to a file, from which the run can be replayed."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import Field
from pydantic.dataclasses import dataclass

from eventbus._delivery.builtin import OPTIONS, BuiltinSink
from eventbus._recording.files import AppendFile, safe_name
from eventbus._recording.writing import HEARTBEAT_SECONDS, encode, heartbeat
from eventbus._state.snapshot import RunState
from eventbus.events import Event


@dataclass(config=OPTIONS)
class JsonlSink(BuiltinSink):
    """The event file: every event, one JSON object a line."""

    path: Path | None = Field(None, description="the file to append to; runs/<name>.jsonl by default")

    overflow = "wait"
    min_interval = 0.5

    def _file_for(self, name: str) -> Path:
        return (self.path or Path("runs", f"{safe_name(name)}.jsonl")).expanduser()

    def open(self) -> None:
        self._base = Path.cwd()  # the program may change directory later
        self._files: dict[Path, AppendFile] = {}
        self._written_at: dict[str, float] = {}
        self._unwritten_starts: dict[str, bytes] = {}

    def write(self, events: Sequence[Event], state: RunState) -> None:
        if not events and (state.end or state.time - self._written_at.get(state.run, 0.0) < HEARTBEAT_SECONDS):
            return
        self._written_at[state.run] = state.time
        path = self._base / self._file_for(state.name)
        file = self._files.setdefault(path, AppendFile(path, whole_lines=True))
        # A run's start is tried again after a failure, since it names and dates all that follows.
        data = self._unwritten_starts.get(state.run, b"") + (encode(events) or heartbeat(state.run, state.time))
        if events and events[0] is state.start:
            file.header = self._unwritten_starts[state.run] = encode(events[:1])
        file.append(data)
        self._unwritten_starts.pop(state.run, None)
        if state.end is not None:
            del self._written_at[state.run]
            self._files.pop(path).close()

    def close(self) -> None:
        for file in self._files.values():
            file.close()
