"""Decides which lines the record gets, and where they go."""

import io
import os
import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY
from pathlib import Path
from typing import get_args

from pydantic import Field
from pydantic.dataclasses import dataclass
from rich.console import Console
from rich.text import Text

from eventbus import events as ev
from eventbus._delivery.builtin import OPTIONS, BuiltinSink
from eventbus._recording.files import AppendFile
from eventbus._state.snapshot import RunState
from eventbus._view.screen import Screen, bars_lifted
from eventbus.sinks.terminal import lines
from eventbus.sinks.terminal.table import ResultsTable

_LOG_WIDTH = 120
_LEVELS = get_args(ev.Level)


@dataclass(config=OPTIONS)
class TerminalSink(BuiltinSink):
    """The scrolling record, on standard output or in a file."""

    path: Path | None = Field(None, description="a file to append to, instead of standard output")
    _: KW_ONLY
    progress_seconds: float = Field(30.0, gt=0, description="time between progress lines when there is no bar")
    level: ev.Level = Field("info", description="the lowest level of message to show")

    min_interval = 0.5
    event_types = (
        *(ev.RunStart, ev.RunEnd, ev.EpochEnd, ev.EvalEnd, ev.PredictEnd),
        *(ev.Message, ev.Alert, ev.Sample, ev.Checkpoint),
    )

    def __post_init__(self) -> None:
        self._is_display = self.path is None

    def _file_for(self, name: str) -> Path | None:
        return self.path and self.path.expanduser()

    def open(self) -> None:
        self._narration_seconds = min(self.progress_seconds, 1e9)
        self._file = AppendFile(self.path.expanduser().absolute(), whole_lines=True) if self.path else None
        self._screen = Screen(None if self.path else sys.stdout)
        self._tables: dict[str, ResultsTable] = {}
        self._progress_shown: dict[str, float] = {}
        coloured = self._screen.is_terminal and not os.environ.get("NO_COLOR")
        self._console = Console(
            file=io.StringIO(),
            color_system="standard" if coloured else None,
            force_jupyter=False,
            soft_wrap=True,
        )

    def write(self, events: Sequence[ev.Event], state: RunState) -> None:
        table = self._tables.setdefault(state.run, ResultsTable())
        printed = [line for event in events for line in self._lines_for(event, state, table)]
        if state.end is not None:
            del self._tables[state.run]
            self._progress_shown.pop(state.run, None)
        elif self._is_progress_due(state):
            printed.append(lines.progress(state))
        if printed:
            self._print(printed)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _lines_for(self, event: ev.Event, state: RunState, table: ResultsTable) -> list[Text]:
        width = self._screen.width or _LOG_WIDTH
        match event:
            case ev.RunStart():
                return lines.header(event, width)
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
        if interval <= shown or self._screen.has_bar:
            return False
        self._progress_shown[state.run] = interval
        return True

    def _print(self, printed: list[Text]) -> None:
        with self._console.capture() as captured:
            for line in printed:
                self._console.print(line)
        if self._file is not None:
            self._file.append(captured.get().encode())
        else:
            with bars_lifted():
                self._screen.write(captured.get())
