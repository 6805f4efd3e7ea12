"""Writes every event to a file, from which the run can be replayed."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import Field
from pydantic.dataclasses import dataclass

from eventbus._builtin import OPTIONS, BuiltinSink
from eventbus._eventfile import encode
from eventbus._files import AppendFile, safe_name
from eventbus._state.snapshot import RunState
from eventbus.events import Event


@dataclass(config=OPTIONS)
class JsonlSink(BuiltinSink):
    """The event file: every event, one JSON object a line."""

    path: Path | None = Field(None, description="the file to append to; runs/<name>.jsonl by default")

    overflow = "wait"
    min_interval = 0.5

    def open(self) -> None:
        self._base = Path.cwd()  # the program may change directory later
        self._files: dict[Path, AppendFile] = {}
        self._unwritten_starts: dict[str, bytes] = {}

    def write(self, events: Sequence[Event], state: RunState) -> None:
        if not events:
            return
        path = self._base / (self.path or Path("runs", f"{safe_name(state.name)}.jsonl")).expanduser()
        file = self._files.setdefault(path, AppendFile(path, whole_lines=True))
        # A run's start is tried again after a failure, since it names and dates all that follows.
        data = self._unwritten_starts.get(state.run, b"") + encode(events)
        if events[0] is state.start:
            file.header = self._unwritten_starts[state.run] = encode(events[:1])
        file.append(data)
        self._unwritten_starts.pop(state.run, None)
        if state.end is not None:
            self._files.pop(path).close()

    def close(self) -> None:
        for file in self._files.values():
            file.close()
