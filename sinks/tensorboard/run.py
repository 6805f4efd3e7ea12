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
from eventbus._view.series import Tags, series_of
from eventbus.extending import AppendFile, Rows
from eventbus.sinks.tensorboard import messages, records, summaries
from eventbus.sinks.tensorboard.folders import new_file
from eventbus.sinks.tensorboard.superseded import hide_after
from eventbus.sinks.tensorboard.traces import FILES

_LONGEST_TEXT = 50_000
_MOST_SUB_RUNS = 32
_MOST_REMARKS = 50


class _File:
    """Gathers records, and writes them in one go. They are kept until that has worked."""

    def __init__(self, folder: Path, time: float, header: bytes = b"") -> None:
        self.records: list[bytes] = []
        self.path = new_file(folder)
        self._file = AppendFile(self.path, whole_lines=False)
        self._file.header = records.record(wall_time=time, file_version="brain.Event:2") + header
        if not any(folder.glob(FILES)):  # TensorBoard's Python loader ignores the first mark it sees
            self._file.header += _restart(0, time)

    def flush(self) -> None:
        self._file.append(b"".join(self.records))
        self.records = []

    def touch(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.path)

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
        self._tags, self._charts = Tags(), set[str]()
        self._charted: tuple[str, ...] = ()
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
            self._supersede_earlier_attempts()
        if state.trains and not self._has_settings and (self._has_steps or state.end):
            self._add_settings(state)
        for event in events:
            if isinstance(event, Rows):
                self._file_for("train").records.append(records.row_records(event, self._training_tags))
            elif isinstance(event, ev.Step | ev.Log | ev.EvalEnd | ev.PredictEnd | ev.SystemStats):
                self._add_scalars(event)
            else:
                if (text := self._text_of(event, state)) is not None:
                    self._add_text(*text, event.step, event.time)
                self._add_summaries(_summaries_of(event, state), event.step, event.time)

    def _supersede_earlier_attempts(self) -> None:
        start = self._start
        for sub_run in [path.name for path in self._folder.glob("*") if self._keras and self._is_split(path)]:
            self._sub_run(sub_run)
        remarks = []
        for file in self._files.values():
            file.records.append(_restart(start.step + 1, start.time))
            remarks += hide_after(file.path.parent, start.step, spared=file.path)
        for tag in dict.fromkeys(each.tag for each in remarks):
            texts = [f"An earlier attempt, at step {each.step}:\n{each.text}" for each in remarks if each.tag == tag]
            self._add_text(tag, "\n\n".join(texts[-_MOST_REMARKS:]), start.step + 1, start.time)

    def _training_tags(self, names: tuple[str, ...]) -> tuple[str, ...]:
        tags = self._tags.of_training(names)
        return self._chart(tuple(tag.removeprefix("train/") for tag in tags) if self._keras else tags)

    def _add_scalars(self, event: ev.Step | ev.Log | ev.EvalEnd | ev.PredictEnd | ev.SystemStats) -> None:
        metrics, file = self._tags.metrics_of(event), self._main
        if not isinstance(event, ev.SystemStats):
            split = "train" if isinstance(event, ev.Step | ev.Log) else series_of(event.split)
            if (file := self._file_for(split)) is not self._main:
                metrics = {tag.removeprefix(f"{split}/"): value for tag, value in metrics.items()}
            self._chart(tuple(metrics))
        file.records.append(records.scalars_record(metrics, event.step, event.time))

    def _chart(self, tags: tuple[str, ...]) -> tuple[str, ...]:
        """Add a chart once there is something on it. TensorBoard takes the last layout that it reads."""
        if tags != self._charted and not (titles := summaries.loss_charts_for(tags)) <= self._charts:
            self._charts |= titles
            self._add_summaries([summaries.loss_charts(self._charts)], self._start.step, self._start.time)
        self._charted = tags
        return tags

    def _add_settings(self, state: RunState) -> None:
        """As late as this, because the HParams tab keeps the first that it sees."""
        self._has_settings, start = True, self._start.model_copy(update={"config": dict(state.config)})
        values = [summaries.start(start)] * (start.config != self._start.config)
        values += [summaries.session_start(start)]
        self._add_summaries(values, start.step, start.time)
        if start.config:
            self._add_text("config", summaries.settings_text(start.config), start.step, start.time)

    def _add_summaries(self, values: list[Any], step: int, time: float) -> None:
        self._main.records += (records.summary_record(value, step, time) for value in values)

    def _is_split(self, path: Path) -> bool:
        return path.is_dir() and not path.name.startswith(("run-", "evaluation-at-", "."))

    def _sub_run(self, name: str) -> _File:
        if name not in self._files:
            self._files[name] = _File(self._folder / name, self._start.time)
        return self._files[name]

    def _file_for(self, split: str) -> _File:
        has_room = split == "train" or file_stem(split) in self._files or len(self._files) < _MOST_SUB_RUNS
        return self._sub_run(file_stem(split)) if self._keras and has_room else self._main

    def _text_of(self, event: ev.Event, state: RunState) -> tuple[str, str] | None:
        """The tag and the text."""
        match event:
            case ev.ConfigUpdate() if self._has_settings and event.step > self._start.step:
                return "config", summaries.settings_text(state.config)
            case ev.RunEnd() if state.trains:
                lines = [phrases.ENDINGS[event.status], *([event.error.traceback] if event.error else [])]
                return "status", "\n".join([*lines, *phrases.system(event.system)])
            case ev.Sample():
                expected = "" if event.expected is None else f"\nexpected: {event.expected}"
                return "samples", f"input:    {event.input}\noutput:   {event.output}{expected}"
            case ev.Alert():
                return "alerts", f"{event.level}, {phrases.source(event, event.rule)}: {event.text}"
            case ev.Message() if event.level in ("warning", "error"):
                return "messages", f"{phrases.source(event, event.level)}: {event.text}"
        return None

    def _add_text(self, tag: str, text: str, step: int, time: float) -> None:
        """TensorBoard keeps one text for a tag and step, and forgets the later ones when it meets an earlier step."""
        last_step, earlier = self._texts.get(tag, (-1, ""))
        if step < last_step:
            text, step = f"About step {step}:\n{text}", last_step + 1
        elif step == last_step:
            text = f"{earlier[-_LONGEST_TEXT:]}\n\n{text}"
        self._texts[tag] = step, text
        self._add_summaries([summaries.text(tag, text)], step, time)

    def close(self) -> None:
        for file in self._files.values():
            file.close()


def _summaries_of(event: ev.Event, state: RunState) -> list[Any]:
    match event:
        case ev.RunEnd() if state.trains:
            return [summaries.session_end(event), summaries.end(event)]
        case ev.Histogram() if any(event.counts):
            return [summaries.histogram(event)]
        case ev.Image() if max(event.width, event.height) < 2**31:
            return [summaries.image(event.name, event.png, event.width, event.height)]
        case ev.Matrix() if drawn := matrix.draw(event):
            return [summaries.image(event.name, *drawn)]
    return []
