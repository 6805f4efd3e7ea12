"""The run that the supervisor reports itself: for a job that only prints, or that ends before it has logged."""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from eventbus import events as ev
from eventbus._bus.sink_names import DISPLAYS
from eventbus._heard.patterns import STEP, Pattern
from eventbus._heard.run import HeardRun, step_in
from eventbus._heard.session import HeardSession
from eventbus._launch.causes import Cause
from eventbus._launch.starting import kept_code_of
from eventbus._record.code import move_code
from eventbus._record.printed_rows import Row
from eventbus._run.command import use_words
from eventbus._run.options import RunOptions
from eventbus._run.origin import find_origin
from eventbus._support.inherited import VARIABLE, Inherited, inherited

_HOW_TO_GET_NUMBERS = (
    "no numbers were recorded; log them with SummaryWriter, wandb.log or eventbus.track, "
    "or take them from printed lines, as in --read 'iter {step}: loss {loss}'"
)


class _OwnSession(HeardSession):
    def _keep_code(self, attempt_file: Path) -> None:
        if (job := inherited()) is not None:
            move_code(kept_code_of(job), attempt_file)

    def use_clock(self, clock: Callable[[], float]) -> None:
        self._sender.clock = clock


class OwnRun:
    """It reports as a process of the job would, but draws no bar: the terminal is the command's."""

    def __init__(self, job: Inherited, patterns: Sequence[Pattern], source: str) -> None:
        self._job, self._patterns = job, patterns
        self._act_as_child()
        self._run = HeardRun(source, RunOptions(sinks=[], system=False), job.began)
        self._run.session_type = _OwnSession
        self._line_time: float | None = None
        self._last_drawn: dict[str, float] | None = None
        origin = find_origin(with_git=False, command=job.command)
        self._run.origin_fields |= {"command": origin.command, "versions": {}}  # ours need not be the job's

    def _act_as_child(self) -> None:
        """A session learns from these what `eventbus run` was told."""
        job = self._job._replace(sinks=[each for each in self._job.sinks if each not in DISPLAYS])
        os.environ[VARIABLE] = json.dumps(job._asdict())
        use_words(job.command)

    def _begun(self) -> _OwnSession:
        if self._run.session is None:
            self._act_as_child()
        return cast(_OwnSession, self._run.begin())

    @property
    def attempt(self) -> str | None:
        return None if self._run.session is None else self._run.session.start.run

    def read(self, rows: Sequence[Row]) -> None:
        for row in rows:
            values: dict[str, float] = {}
            for pattern in self._patterns:
                values |= pattern.values_in(row.text)
            # A bar is drawn by the clock, so only its own step tells a new state from a repeated one.
            if values == self._last_drawn or (row.is_drawn_over and STEP not in values):
                continue
            if values:
                self._last_drawn = dict(values) if row.is_drawn_over else None
            step = step_in(values.pop(STEP, None))
            if values:
                self._line_time = row.time
                self._begun().use_clock(self._now)
                self._run.add(values, step)
        self._line_time = None

    def _now(self) -> float:
        """Lines come in batches, and a step has the time at which it was printed."""
        return self._line_time or time.time()

    def add_samples(self, samples: Sequence[ev.SystemStats]) -> None:
        for each in samples:
            self._begun().emit(ev.SystemStats, metrics=each.metrics, time=each.time)

    def begin_without_numbers(self, cause: Cause) -> None:
        self._run.start_fields["is_starting"] = True
        session = self._begun()
        if cause.status == "failed":
            return
        text = _HOW_TO_GET_NUMBERS
        if self._patterns:
            text = f"no numbers were recorded, because no printed line matched --read {self._patterns[0].text!r}"
        session.emit(ev.Message, text=text)
        if self._patterns or any(each in DISPLAYS for each in self._job.sinks):
            print(f"eventbus: {text}", file=sys.stderr)

    def finish(self, cause: Cause) -> None:
        self._run.finish(cause.status, cause.info)

    def report_failure(self, cause: Cause) -> None:
        self._run.start_fields["is_starting"] = True
        self._begun()
        self.finish(cause)
