"""The sinks that write event files: the record itself, and copies of it."""

import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, field_validator
from pydantic.dataclasses import dataclass

from eventbus._bus.sink import Sink
from eventbus._bus.uploads import local_target
from eventbus._record.attempt_file import AttemptFile
from eventbus._record.decoding import is_compressed
from eventbus._record.event_file import EventFile
from eventbus._state.snapshot import RunState
from eventbus._view.paths import default_folder, target_path
from eventbus._view.urls import Place, place_of, require_library, url_in
from eventbus.events import RunStart


class FileSink(Sink):
    overflow = "wait"
    min_interval = 1.0
    is_durable = takes_rows = True

    on_file: Callable[[str, Path], None] | None = None
    """Is told each attempt's file, and again if that moves."""

    def open(self) -> None:
        self._files: dict[str, EventFile] = {}
        self._told: dict[str, Path] = {}

    @abstractmethod
    def _file_for(self, state: RunState, first: object) -> EventFile | None: ...

    def write(self, events: Sequence[Any], state: RunState) -> None:
        file = self._files.get(state.run)
        if events and type(events[0]) is RunStart and file and file.start.time != events[0].time:
            self._close(state.run)  # a new attempt with an old one's id
            file = None
        if file is None and (not events or (file := self._file_for(state, events[0])) is None):
            return
        self._files[state.run] = file
        file.write(events, state, self.bus_context.request_stop)
        if self.on_file is not None and self._told.get(state.run) != file.path:
            self._told[state.run] = file.path
            self.on_file(state.run, file.path)
        if state.end is not None:
            self._close(state.run)

    def _close(self, run: str) -> None:
        self._told.pop(run, None)
        self._files.pop(run).close()

    def close(self) -> None:
        for run in list(self._files):
            self._close(run)


class RecordSink(FileSink):
    """Writes each attempt to the file that its session has opened. `temporary` is for one that has no record."""

    def __init__(self, temporary: Path | None) -> None:
        self.opened: dict[str, AttemptFile] = {}
        self._temporary = temporary

    def _file_for(self, state: RunState, first: object) -> EventFile | None:
        if state.run in self.opened:
            return self.opened.pop(state.run)
        root = state.folder or self._temporary  # its disk was full at the start, or it wants no record
        return None if root is None else AttemptFile.placed_in(root, state)


@dataclass(config=ConfigDict(extra="forbid"), eq=False)
class JsonlSink(FileSink):
    """Event files, with one JSON object a line: the folder for the record, or one file for a copy of it."""

    path: Path | str | None = Field(None, description="a folder/ for the record, or a file for a copy")

    fields_are_options = True

    @field_validator("path", mode="plain")
    @classmethod
    def _keep_slash(cls, target: Any) -> Path | str | None:
        path = target_path(target)
        if path is not None and (url := url_in(path)):
            require_library(url)
        elif path is not None and is_compressed(path):
            raise ValueError("it is written as plain text, so it cannot end in .gz; gzip it once the run has ended")
        return path

    @property
    def folder(self) -> Place | None:
        """The one that the target names, if it does."""
        if isinstance(self.path, str):
            return place_of(self.path) if self.path.endswith(("/", os.sep)) else None
        return self.path if self.path is not None and self.path.expanduser().is_dir() else None

    def __eq__(self, other: object) -> bool:
        """Two that wrote to one file would mix their lines, as when a script and `eventbus run` both name it."""
        if not isinstance(other, JsonlSink) or self.path is None or other.path is None:
            return isinstance(other, JsonlSink) and self.path == other.path
        return _real(self.path) == _real(other.path)

    def open(self) -> None:
        super().open()
        self._is_one_file = self.path is not None and self.folder is None and url_in(self.path) is None
        self._target = local_target(self.path or default_folder())
        if self._is_one_file:
            import_module("filelock")  # now, since a fork during an import on another thread can hang the child

    def output_paths(self, start: RunStart) -> list[Path]:
        return [self._target]

    def _file_for(self, state: RunState, first: object) -> EventFile | None:
        if self._is_one_file:
            return EventFile(self._target, state.start, is_shared=True, has_start=type(first) is RunStart)
        if state.folder is not None and (self.path is None or _real(self._target) == _real(state.folder)):
            return None  # this is the record, which its session has opened
        return AttemptFile.placed_in(self._target, state)


def _real(path: Path | str) -> str:
    return url_in(path) or os.path.realpath(os.path.expanduser(path))
