"""Writes every event to a file, from which the run can be replayed."""

import contextlib
import glob
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, field_validator
from pydantic.dataclasses import dataclass

from eventbus import RunState, Sink
from eventbus._view.paths import DEFAULT_FOLDER, file_stem, file_stems, run_stem, target_path
from eventbus.events import Event, RunStart
from eventbus.extending import EventFile, Rows, Trace, locked
from eventbus.sinks._placing import local_path


@dataclass(config=ConfigDict(extra="forbid"))
class JsonlSink(Sink):
    """The event file: every event, one JSON object a line."""

    path: Path | str | None = Field(
        None, description="a file, or a folder/ for a file per run; runs/<name>.jsonl by default"
    )

    overflow = "wait"
    min_interval = 0.5
    is_durable = takes_rows = fields_are_options = True

    @field_validator("path", mode="plain")
    @classmethod
    def _keep_slash(cls, target: Any) -> Path | str | None:
        return target_path(target)

    def open(self) -> None:
        self._target = local_path(self.path or DEFAULT_FOLDER)
        self._is_per_run = self.path is not None and (isinstance(self.path, str) or self._target.is_dir())
        self._files: dict[str, EventFile] = {}
        self._starts: dict[str, RunStart | None] = {}

    def output_paths(self, start: RunStart) -> list[Path]:
        if self._is_per_run:
            return self._files_of_namesakes(start) or [self._target]
        return [self._target if self.path else self._default_file(start.name)]

    def write(self, events: Sequence[Event | Rows], state: RunState) -> None:
        if self._starts.get(state.run, state.start) is not state.start:  # a new attempt with an old one's id
            self._close(state.run)
        if state.run in self._files:
            self._files[state.run].write(events, state)
        elif events:
            with self._claimed(state) as path:
                self._starts[state.run] = state.start
                self._files[state.run] = EventFile(path, self.bus_context.request_stop)
                self._files[state.run].write(events, state)
        if state.end is not None:
            self._close(state.run)

    @contextlib.contextmanager
    def _claimed(self, state: RunState) -> Iterator[Path]:
        """The attempt's file. No other job can take it before the block has put a start in it."""
        if self._is_per_run:
            with self.bus_context.earlier_attempts(state, self._target, lambda: self._traces(state)) as earlier:
                yield earlier[-1].path if earlier else self._new_file(state)
        elif self.path is not None:
            yield self._target
        else:
            with locked(self._target / f".{file_stem(state.name)}.lock"):
                yield self._default_file(state.name)

    def _default_file(self, name: str) -> Path:
        plain, own = (self._target / f"{stem}.jsonl" for stem in file_stems(name))
        return own if own.exists() or plain.is_dir() or _name_in(plain) not in (None, name) else plain

    def _new_file(self, state: RunState) -> Path:
        run_id = state.start.id if state.start and state.start.id else state.id
        stems = (run_stem(state.name, each) for each in (run_id, state.run))
        paths = [self._target / f"{stem}.jsonl" for stem in stems]
        return next((path for path in paths if not path.exists()), paths[-1])

    def _files_of_namesakes(self, start: RunStart) -> list[Path]:
        found = sorted(self._target.glob(f"{glob.escape(file_stem(start.name))}-*.jsonl"))
        own = self._target / f"{run_stem(start.name, start.id or '')}.jsonl"
        # A sweep's files are too many to read, and an id that has one file to itself needs no others.
        return [path for path in found if _id_in(path) == start.id] if own in found else found

    def _traces(self, state: RunState) -> list[Trace]:
        paths = [] if state.start is None else self._files_of_namesakes(state.start)
        return [trace for path in paths for trace in EventFile.traces(path)]

    def _close(self, run: str) -> None:
        if run in self._files:
            del self._starts[run]
            self._files.pop(run).close()

    def close(self) -> None:
        for run in list(self._files):
            self._close(run)


def _name_in(path: Path) -> object:
    return _first_line(path).get("name")


def _id_in(path: Path) -> object:
    return _first_line(path).get("id")


def _first_line(path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
        record = json.loads(file.readline(2**26))
        return record if isinstance(record, dict) and record.get("kind") == "run_start" else {}
    return {}
