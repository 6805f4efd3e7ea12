"""Decides which lines the record gets, and where they go."""

import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Any, get_args

from pydantic import ConfigDict, Field, field_validator
from pydantic.dataclasses import dataclass

from eventbus import RunState, Sink
from eventbus import events as ev
from eventbus._view.ansi import unpainted
from eventbus._view.console import Screen, has_bar, print_above_bars
from eventbus._view.paths import local_path, run_stem, target_path
from eventbus.extending import AppendFile
from eventbus.sinks.terminal import lines
from eventbus.sinks.terminal.table import ResultsTable

_LOG_WIDTH = 120
_LEVELS = get_args(ev.Level)


@dataclass(config=ConfigDict(extra="forbid"))
class TerminalSink(Sink):
    """The scrolling record, on standard output or in a file."""

    path: Path | str | None = Field(
        None, description="a file, or a folder/ for a file per run, instead of standard output"
    )
    _: KW_ONLY
    progress_seconds: float = Field(30.0, gt=0, description="time between progress lines when there is no bar")
    level: ev.Level = Field("info", description="the lowest level of message to show")

    min_interval = 1.0
    event_types = (
        *(ev.RunStart, ev.RunEnd, ev.EpochEnd, ev.EvalEnd, ev.PredictEnd),
        *(ev.Message, ev.Alert, ev.Sample, ev.Checkpoint),
    )

    fields_are_options = True

    @field_validator("path", mode="plain")
    @classmethod
    def _keep_slash(cls, target: Any) -> Path | str | None:
        return target_path(target)

    def __post_init__(self) -> None:
        self.replaces_progress_bar, self.is_durable = self.path is None, self.path is not None
        self.snapshot_seconds = min(self.progress_seconds, 1e9)

    def output_paths(self, start: ev.RunStart) -> list[Path]:
        return [] if self._target is None else [self._target]

    def open(self) -> None:
        self._target = local_path(self.path) if self.path else None
        self._files: dict[str, AppendFile] = {}
        self._unwritten: tuple[object, str] = (None, "")
        self._screen = Screen(None if self.path else sys.stdout)
        self._tables: dict[str, ResultsTable] = {}
        self._progress_shown: dict[str, float] = {}

    def write(self, events: Sequence[ev.Event], state: RunState) -> None:
        if events is not self._unwritten[0]:  # otherwise it is a second try, and the tables have moved on
            self._unwritten = events, self._text_for(events, state)
        if (text := self._unwritten[1]) and self._target is None:
            print_above_bars(self._screen, text)
        elif text and self._target is not None:
            self._file_for(self._target, state).append(text.encode())
        self._unwritten = None, ""
        if state.end is not None and state.run in self._files:
            self._files.pop(state.run).close()

    def _file_for(self, target: Path, state: RunState) -> AppendFile:
        if state.run not in self._files:
            is_per_run = isinstance(self.path, str) or target.is_dir()
            path = target / f"{run_stem(state.name, state.id)}.log" if is_per_run else target
            self._files[state.run] = AppendFile(path, whole_lines=True)
        return self._files[state.run]

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _text_for(self, events: Sequence[ev.Event], state: RunState) -> str:
        table = self._tables.setdefault(state.run, ResultsTable())
        printed = [line for event in events for line in self._lines_for(event, state, table)]
        if state.end is not None:
            del self._tables[state.run]
            self._progress_shown.pop(state.run, None)
        elif self._is_progress_due(state):
            printed.append(lines.progress(state))
        text = "".join(f"{line}\n" for line in printed)
        return text if self._screen.is_coloured else unpainted(text)

    def _lines_for(self, event: ev.Event, state: RunState, table: ResultsTable) -> list[str]:
        width = self._screen.width or _LOG_WIDTH
        match event:
            case ev.RunStart():
                return lines.header(event, state, width)
            case ev.EvalEnd() | ev.PredictEnd():
                return table.result(event, state, width)
            case ev.EpochEnd():
                return table.epoch(event, state, width)
            case ev.Message() if _LEVELS.index(event.level) >= _LEVELS.index(self.level):
                return lines.notice(event, event.level, event.level, event.text)
            case ev.Alert():
                return lines.notice(event, f"ALERT {event.rule}", event.level, event.text)
            case ev.Checkpoint():
                return lines.notice(event, "saved", "info", event.path)
            case ev.Sample():
                table.interrupt()
                return lines.sample(event)
            case ev.RunEnd():
                summary = lines.summary(event, state, width, unicode=self._screen.is_unicode)
                # On a terminal, Python is about to print the traceback itself.
                if event.error is not None and not self._screen.is_terminal:
                    summary += lines.traceback(event.error)
                return summary
        return []

    def _is_progress_due(self, state: RunState) -> bool:
        """Once an interval, on the multiples at which the bus cuts its batches."""
        interval = state.time // self.progress_seconds
        shown = self._progress_shown.setdefault(state.run, (state.time - state.elapsed) // self.progress_seconds)
        if interval <= shown or has_bar(self._screen):
            return False
        self._progress_shown[state.run] = interval
        return True
