"""Maps one run's events to TensorBoard's tags."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eventbus import events as ev
from eventbus._recording.files import safe_name
from eventbus._state.snapshot import RunState
from eventbus._view import matrix, phrases
from eventbus.sinks.tensorboard import summaries
from eventbus.sinks.tensorboard.folders import choose_folder
from eventbus.sinks.tensorboard.writer import EventWriter

_LONGEST_TEXT = 50_000
_MOST_SUB_RUNS = 32


class RunWriter:
    def __init__(self, root: Path, first: ev.Event, *, keras: bool) -> None:
        started = isinstance(first, ev.RunStart)
        resumes = first.step > (0 if started else 1)
        self._trains = not isinstance(first, ev.RunStart) or first.task == "train"
        self._folder = choose_folder(root, resumes=resumes, trains=self._trains)
        self._keras, self._start_time = keras, first.time
        # A fresh run marks its start too: TensorBoard's Python loader ignores the first mark it sees.
        self._first_step = first.step + started if self._trains or not resumes else None
        self._writers: dict[str, EventWriter] = {}
        self._texts: dict[str, tuple[int, str]] = {}
        self._main = self._writer("")

    def _writer(self, sub_run: str) -> EventWriter:
        if sub_run not in self._writers:
            folder = self._folder / sub_run
            self._writers[sub_run] = EventWriter(folder, self._start_time, self._first_step, trains=self._trains)
        return self._writers[sub_run]

    def _destination(self, split: str) -> tuple[EventWriter, str]:
        """A split's file, and the prefix of its tags."""
        if self._keras and (safe_name(split) in self._writers or len(self._writers) < _MOST_SUB_RUNS):
            return self._writer(safe_name(split)), ""
        return self._main, f"{split}/"

    def write(self, events: Sequence[ev.Event], state: RunState) -> None:
        training, prefix = self._destination("train")
        for event in events:
            if type(event) is ev.Step or type(event) is ev.Log:
                training.scalars(prefix, event.metrics, event.step, event.time)
            elif isinstance(event, ev.EvalEnd | ev.PredictEnd):
                writer, tag = self._destination(phrases.series_of(event.split))
                writer.scalars(tag, event.metrics, event.step, event.time)
            elif isinstance(event, ev.SystemStats):
                self._main.scalars("system/", event.metrics, event.step, event.time)
            else:
                for value in self._summaries(event):
                    self._main.summary(value, event.step, event.time)
        for writer in self._writers.values():
            writer.flush()

    def _summaries(self, event: ev.Event) -> list[Any]:
        match event:
            case ev.RunStart() if self._trains:
                config = [self._text("config", summaries.settings_text(event.config), event)] if event.config else []
                return [summaries.loss_charts(), summaries.session_start(event), *config]
            case ev.RunEnd() if self._trains:
                ending = phrases.ENDINGS[event.status] + (f"\n{event.error.traceback}" if event.error else "")
                ending += "".join(f"\n{figure}" for figure in phrases.system(event.system))
                return [summaries.session_end(event), self._text("status", ending, event)]
            case ev.Sample():
                expected = "" if event.expected is None else f"\nexpected: {event.expected}"
                return [self._text("samples", f"input:    {event.input}\noutput:   {event.output}{expected}", event)]
            case ev.Alert():
                return [
                    self._text("alerts", f"{event.level}, {phrases.source(event, event.rule)}: {event.text}", event)
                ]
            case ev.Image() if max(event.width, event.height) < 2**31:
                return [summaries.image(event.name, event.png, event.width, event.height)]
            case ev.Matrix() if drawn := matrix.draw(event):
                return [summaries.image(event.name, *drawn)]
        return []

    def _text(self, tag: str, text: str, event: ev.Event) -> Any:
        """TensorBoard keeps one text for a tag and step, so a second one repeats the first."""
        step, earlier = self._texts.get(tag, (-1, ""))
        text = f"{earlier[-_LONGEST_TEXT:]}\n\n{text}" if step == event.step else text
        self._texts[tag] = event.step, text
        return summaries.text(tag, text)

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()
