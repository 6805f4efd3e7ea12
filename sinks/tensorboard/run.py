"""Maps one attempt's events to TensorBoard's tags."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eventbus import RunState
from eventbus import events as ev
from eventbus._view import matrix, phrases
from eventbus._view.paths import file_stem
from eventbus.extending import AppendFile, Rows
from eventbus.sinks.tensorboard import messages, records, summaries
from eventbus.sinks.tensorboard.folders import new_file

_LONGEST_TEXT = 50_000
_MOST_SUB_RUNS = 32


class _File:
    """Gathers records, and writes them in one go. They are kept until that has worked."""

    def __init__(self, folder: Path, time: float, header: bytes = b"") -> None:
        self.records: list[bytes] = []
        self._file = AppendFile(new_file(folder), whole_lines=False)
        self._file.header = records.record(wall_time=time, file_version="brain.Event:2") + header
        if not any(folder.glob("events.out.tfevents.*")):  # TensorBoard's Python loader ignores the first mark it sees
            self._file.header += _restart(0, time)

    def flush(self) -> None:
        self._file.append(b"".join(self.records))
        self.records = []

    def touch(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self._file.path)

    def close(self) -> None:
        self._file.close()


def _restart(step: int, time: float) -> bytes:
    """Makes TensorBoard forget what earlier files hold from this step on."""
    mark = messages.event.SessionLog(status=messages.event.SessionLog.START)
    return records.record(wall_time=time, step=step, session_log=mark)


class RunWriter:
    def __init__(self, folder: Path, start: ev.RunStart, *, keras: bool) -> None:
        self._folder, self._start, self._keras = folder, start, keras
        self._main = _File(folder, start.time, records.summary_record(summaries.start(start), start.step, start.time))
        self._files = {"": self._main}
        self._texts: dict[str, tuple[int, str]] = {}
        self._has_settings = self._has_steps = False
        self._unwritten: object = None

    def write(self, events: Sequence[ev.Event | Rows], state: RunState) -> None:
        if events is not self._unwritten:  # otherwise it is a second try, and the records are there
            for file in self._files.values():
                file.records = []
            self._add(events, state)
        self._unwritten = events
        for file in self._files.values():
            file.flush()
        self._unwritten = None
        self._main.touch()  # a sign of life, for a job that wonders whether to continue this run

    def _add(self, events: Sequence[ev.Event | Rows], state: RunState) -> None:
        if state.trains and not self._has_steps and state.step > self._start.step:
            self._has_steps = True
            for sub_run in (
                (path.name for path in self._folder.iterdir() if self._is_split(path)) if self._keras else ()
            ):
                self._sub_run(sub_run)
            for file in self._files.values():
                file.records.append(_restart(self._start.step + 1, self._start.time))
        if state.trains and not self._has_settings and (self._has_steps or state.end):
            self._add_settings(state)
        for event in events:
            if isinstance(event, Rows):
                file, prefix = self._destination("train")
                file.records.append(records.row_records(prefix, event))
            elif isinstance(event, ev.Step | ev.Log):
                file, prefix = self._destination("train")
                file.records.append(records.scalars_record(prefix, event.metrics, event.step, event.time))
            elif isinstance(event, ev.EvalEnd | ev.PredictEnd):
                file, prefix = self._destination(phrases.series_of(event.split))
                file.records.append(records.scalars_record(prefix, event.metrics, event.step, event.time))
            elif isinstance(event, ev.SystemStats):
                self._main.records.append(records.scalars_record("system/", event.metrics, event.step, event.time))
            else:
                self._add_summaries(self._summaries(event, state), event.step, event.time)

    def _add_settings(self, state: RunState) -> None:
        """As late as this, because the HParams tab keeps the first that it sees."""
        self._has_settings, start = True, self._start.model_copy(update={"config": dict(state.config)})
        values = [summaries.start(start)] * (start.config != self._start.config)
        values += [summaries.loss_charts(), summaries.session_start(start)]
        values += [self._text("config", summaries.settings_text(start.config), start.step)] if start.config else []
        self._add_summaries(values, start.step, start.time)

    def _add_summaries(self, values: list[Any], step: int, time: float) -> None:
        self._main.records += (records.summary_record(value, step, time) for value in values)

    def _is_split(self, path: Path) -> bool:
        return path.is_dir() and not path.name.startswith(("run-", "evaluation-at-", "."))

    def _sub_run(self, name: str) -> _File:
        if name not in self._files:
            self._files[name] = _File(self._folder / name, self._start.time)
        return self._files[name]

    def _destination(self, split: str) -> tuple[_File, str]:
        """A split's file, and the prefix of its tags."""
        if self._keras and (file_stem(split) in self._files or len(self._files) < _MOST_SUB_RUNS):
            return self._sub_run(file_stem(split)), ""
        return self._main, f"{split}/"

    def _summaries(self, event: ev.Event, state: RunState) -> list[Any]:
        match event:
            case ev.ConfigUpdate() if self._has_settings and event.step > self._start.step:
                return [self._text("config", summaries.settings_text(state.config), event.step)]
            case ev.RunEnd() if state.trains:
                ending = phrases.ENDINGS[event.status] + (f"\n{event.error.traceback}" if event.error else "")
                ending += "".join(f"\n{figure}" for figure in phrases.system(event.system))
                return [self._text("status", ending, event.step), summaries.session_end(event), summaries.end(event)]
            case ev.Sample():
                expected = "" if event.expected is None else f"\nexpected: {event.expected}"
                return [
                    self._text("samples", f"input:    {event.input}\noutput:   {event.output}{expected}", event.step)
                ]
            case ev.Alert():
                return [
                    self._text(
                        "alerts", f"{event.level}, {phrases.source(event, event.rule)}: {event.text}", event.step
                    )
                ]
            case ev.Message() if event.level in ("warning", "error"):
                return [self._text("messages", f"{phrases.source(event, event.level)}: {event.text}", event.step)]
            case ev.Histogram() if any(event.counts):
                return [summaries.histogram(event)]
            case ev.Image() if max(event.width, event.height) < 2**31:
                return [summaries.image(event.name, event.png, event.width, event.height)]
            case ev.Matrix() if drawn := matrix.draw(event):
                return [summaries.image(event.name, *drawn)]
        return []

    def _text(self, tag: str, text: str, step: int) -> Any:
        """TensorBoard keeps one text for a tag and step, so a second one repeats the first."""
        last_step, earlier = self._texts.get(tag, (-1, ""))
        text = f"{earlier[-_LONGEST_TEXT:]}\n\n{text}" if step == last_step else text
        self._texts[tag] = step, text
        return summaries.text(tag, text)

    def close(self) -> None:
        for file in self._files.values():
            file.close()
