"""Maps one attempt's events to TensorBoard's tags."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eventbus import RunState
from eventbus import events as ev
from eventbus._view import board_messages as messages
from eventbus._view import matrix, phrases
from eventbus._view.paths import file_stem
from eventbus._view.series import Tags, series_of
from eventbus.extending import AppendFile, Rows
from eventbus.sinks.tensorboard import records, summaries
from eventbus.sinks.tensorboard.folders import Place
from eventbus.sinks.tensorboard.superseded import hide_after

_LONGEST_TEXT = 50_000
_MOST_SUB_RUNS = 32
_MOST_REMARKS = 50


class _File:
    """Gathers records, and writes them in one go. They are kept until that has worked."""

    def __init__(self, path: Path, time: float) -> None:
        self.records: list[bytes] = []
        self.output = AppendFile(path, whole_lines=False)
        self.output.header = records.record(wall_time=time, file_version="brain.Event:2")


def _restart(start: ev.RunStart) -> bytes:
    """Makes TensorBoard's Python loader forget the later steps. It ignores the first mark, so every file has one."""
    mark = messages.event.SessionLog(status=messages.event.SessionLog.START)
    return records.record(wall_time=start.time, step=start.step + 1, session_log=mark)


class RunWriter:
    def __init__(self, place: Place, folder: Path, start: ev.RunStart, *, keras: bool, texts_after: int = -1) -> None:
        """`folder` is the run's own, or one beside it that serves until the first step."""
        self._place, self._folder, self._start, self._keras = place, folder, start, keras
        self._main = _File(folder / place.file_name, start.time)
        self._files = {"": self._main}
        self._texts: defaultdict[str, tuple[int, str]] = defaultdict(lambda: (texts_after, ""))
        self._tags, self._charts = Tags(), set[str]()
        self._charted: tuple[str, ...] = ()
        self._has_settings = self.has_steps = False

    def write(self, events: Sequence[ev.Event | Rows], state: RunState) -> None:
        self._add(events, state)
        for sub_run, file in self._files.items():
            file.output.append(b"".join(file.records))
            file.records = []
            if self.has_steps and self._folder != self._place.home:
                os.renames(file.output.path, path := self._place.home / sub_run / self._place.file_name)
                file.output.path = path
        if self.has_steps:
            self._folder = self._place.home

    def discard(self) -> None:
        for file in self._files.values():
            file.records = []

    def _add(self, events: Sequence[ev.Event | Rows], state: RunState) -> None:
        if state.trains and not self.has_steps and state.step > self._start.step:
            self._supersede_earlier_attempts()
            self.has_steps = True
        if state.trains and not self._has_settings and (self.has_steps or state.end):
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
        remarks = []
        for sub_run, paths in self._place.earlier.items():
            remarks += hide_after(paths, start.step)
            self._sub_run(sub_run)
        for file in self._files.values():
            file.records.append(_restart(start))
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
        self._has_settings, start = True, self._start
        self._add_summaries([summaries.session_start(state.config, start.time)], start.step, start.time)
        if state.config:
            self._add_text("config", summaries.settings_text(state.config), start.step, start.time)

    def _add_summaries(self, values: list[Any], step: int, time: float) -> None:
        self._main.records += (records.summary_record(value, step, time) for value in values)

    def _sub_run(self, name: str) -> _File:
        if name not in self._files:
            self._files[name] = _File(self._folder / name / self._place.file_name, self._start.time)
            if self.has_steps:
                self._files[name].records.append(_restart(self._start))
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
                lines = [phrases.ENDINGS[event.status]]
                if event.error:
                    lines.append(event.error.traceback)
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
        last_step, earlier = self._texts[tag]
        if step < last_step:
            text, step = f"About step {step}:\n{text}", last_step + 1
        elif step == last_step:
            text = f"{earlier[-_LONGEST_TEXT:]}\n\n{text}"
        self._texts[tag] = step, text
        self._add_summaries([summaries.text(tag, text)], step, time)


def _summaries_of(event: ev.Event, state: RunState) -> list[Any]:
    match event:
        case ev.RunEnd() if state.trains:
            return [summaries.session_end(event)]
        case ev.Histogram() if any(event.counts):
            return [summaries.histogram(event)]
        case ev.Image() if max(event.width, event.height) < 2**31:
            return [summaries.image(event.name, event.png, event.width, event.height)]
        case ev.Matrix() if drawn := matrix.draw(event):
            return [summaries.image(event.name, *drawn)]
    return []
