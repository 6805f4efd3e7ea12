"""Records what the event files of one folder hold, as the hooks would have heard it."""

import dataclasses
import heapq
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from eventbus import events as ev
from eventbus._bus.bus import Bus
from eventbus._heard.board_file import BoardFile
from eventbus._heard.board_tree import LIGHTNING_SETTINGS, Part
from eventbus._heard.folders import Trials, is_placeholder, log_dir_of, source_of
from eventbus._heard.run import HeardRun, id_of, step_in
from eventbus._run.options import RunOptions
from eventbus._state.names import split_of
from eventbus._support.config import plain_config

_KERAS_REPEAT = re.compile(r"evaluation_.+_vs_iterations")
_SECONDS_TO_WRITE = 600.0


class _Writer:
    """One file's values, under the names and steps that they get in the run."""

    def __init__(self, part: Part, *, has_own_settings: bool) -> None:
        self.part, self.file = part, BoardFile(part.path)
        file = self.file
        self.hparams = [] if has_own_settings else file.hparams
        self.last_time = max([max(file.times, default=-math.inf), *(time for time, _ in self.hparams)])
        counts = Counter(file.tags)
        self.gives_steps = any(file.steps) or not part.is_summary
        self.repeats_tags = len(counts) < len(file.tags)
        self._names = {tag: self._name_of(tag, counts) for tag in counts}
        self.first_steps: dict[str, int] = {}
        for tag, step in zip(file.tags, file.steps, strict=True):
            if (name := self._names[tag]) is not None and step:
                self.first_steps.setdefault(name, step)

    def _name_of(self, tag: str, tags: Mapping[str, int]) -> str | None:
        part = self.part
        if part.place.split is not None and part.path.endswith(".v2"):  # as Keras's callback writes them
            if _KERAS_REPEAT.fullmatch(tag):
                self.file.left_out["of Keras's repeats of a result by iteration"] += tags[tag]
                return None
            if tag.removeprefix("epoch_") not in tags:
                tag = tag.removeprefix("epoch_")
        return part.place.name_of(part.tag or tag)

    def calls(self) -> Iterator[tuple[float, "_Writer", Any, int | None, float]]:
        """The time, this writer, and then a name with its step and value, or else a mapping of hparams."""
        hparams = ((time, self, each, None, 0.0) for time, each in self.hparams)
        return heapq.merge(hparams, self._scalars(), key=_time_of)

    def _scalars(self) -> Iterator[tuple[float, "_Writer", Any, int | None, float]]:
        file = self.file
        for time, tag, step, value in zip(file.times, file.tags, file.steps, file.values, strict=True):
            if (name := self._names[tag]) is not None and not is_placeholder(tag, value, step):
                yield time, self, name, step_in(step) if self.gives_steps else None, value


def _time_of(call: tuple[Any, ...]) -> float:
    time: float = call[0]
    return time


class BoardRun:
    def __init__(self, folder: str, parts: list[Part]) -> None:
        """Reads the files."""
        self._folder = folder
        self.left_out: Counter[str] = Counter()
        self.problems: list[str] = []
        self.value_count = self._trial = 0
        self._process: str | None = None
        settings = self._lightning_settings()
        self._settings = {**settings, "log_dir": log_dir_of(folder)}
        self._writers = [_Writer(each, has_own_settings=bool(settings)) for each in parts]
        # A missing step is written as 0. Beside other steps, or with one value for each tag, that may be a true one.
        has_steps = any(each.first_steps for each in self._writers)
        is_counted = not has_steps and any(each.repeats_tags for each in self._writers)
        for writer in self._writers:
            self.left_out += writer.file.left_out
            writer.gives_steps &= not is_counted
        self.began = self._now = min(each.file.began for each in self._writers)

    def _lightning_settings(self) -> dict[str, Any]:
        """They have their types and their nesting, which the event file's have lost."""
        path = Path(self._folder, LIGHTNING_SETTINGS)
        try:
            return plain_config(path) if path.exists() else {}
        except (ValueError, ImportError, OSError) as error:
            self.problems.append(str(error))
            return {}

    def record(self, options: RunOptions) -> None:
        """`options` has the name, the folder and the labels."""
        with Bus([], strict=True, rank=0, close_seconds=_SECONDS_TO_WRITE, clock=lambda: self._now) as bus:
            self._options = dataclasses.replace(
                options, sinks=None, bus=bus, rank=0, alerts=False, system=False, output=False
            )
            self._play()

    def _play(self) -> None:
        met: set[_Writer] = set()
        busy_until, trials = -math.inf, None
        try:
            for time, writer, what, step, value in heapq.merge(*map(_Writer.calls, self._writers), key=_time_of):
                is_next_file = writer not in met and time >= busy_until
                if trials is None or (is_next_file and self._is_started_again(writer, trials)):
                    trials = self._start_attempt(writer, trials, time)
                met.add(writer)
                busy_until = max(busy_until, writer.last_time)
                if isinstance(what, str):
                    run = trials.run_for_value(what, step)
                    self._begin(run, time)
                    run.add({what: value}, step)
                    self.value_count += 1
                else:
                    run = trials.run_for_hparams(plain_config(what))
                    run.update_settings(what)
                    self._begin(run, time)
        finally:
            if trials is not None:
                _end(trials.run)

    def _begin(self, run: HeardRun, time: float) -> None:
        self._now = time
        if not run.attempts:
            run.start_fields["time"] = min(run.start_fields["time"], time)
            run.begin()

    def _is_started_again(self, writer: _Writer, trials: Trials) -> bool:
        """Whether a file that follows the others is that of a new job, and not of a writer that was opened again."""
        if not any(split_of(name)[0] in (None, "train") for name in writer.first_steps) or writer.part.is_summary:
            return False
        if writer.file.purge_step > 0:
            return True
        if writer.file.process is not None and self._process is not None:
            return writer.file.process != self._process
        return any(step < trials.last_steps.get(name, 0) for name, step in writer.first_steps.items())

    def _start_attempt(self, writer: _Writer, earlier: Trials | None, time: float) -> Trials:
        start_step = 0
        if earlier is not None:
            if earlier.run.session is not None and writer.file.purge_step <= earlier.run.session.step:
                start_step = max(0, writer.file.purge_step - 1)
            _end(earlier.run)
            self._now = min(time, max(self._now, writer.file.began))
        first_trial, self._process = self._trial, writer.file.process

        def make_run(count: int) -> HeardRun:
            self._trial = first_trial + count
            options = dataclasses.replace(self._options, config=writer.file.arguments | self._settings)
            # The time tells it from a later run in a folder that was emptied.
            id = id_of(f"{source_of(self._folder, self._trial)}@{self.began}")
            run = HeardRun(source_of(self._folder, self._trial), dataclasses.replace(options, id=id), self._now)
            run.start_fields |= {"host": "", "pid": None, "world_size": 1}
            run.origin_fields = dict(ev.Origin(source=run.source))
            run.arguments = {"start_step": 0 if count else start_step}
            return run

        return Trials(make_run, _end)


def _end(run: HeardRun) -> None:
    """No event file says how its job ended."""
    run.finish("unknown")
