"""Watches a running command, and makes sure that each of its runs is recorded with the right ending."""

import contextlib
import os
import subprocess
import time
from pathlib import Path
from typing import Any

from eventbus import events as ev
from eventbus._launch.causes import Cause, cause_of
from eventbus._launch.feed import Feed
from eventbus._launch.job import STACKS, Job
from eventbus._launch.stand_in import StandIn
from eventbus._record.liveness import process_lives
from eventbus._state.attempts import SECONDS_TO_ANSWER_A_SIGNAL, Attempt
from eventbus._support.inherited import Inherited
from eventbus._support.rank import find_ranks
from eventbus._support.secrets import keep_environment_secret
from eventbus._support.warn import Guard
from eventbus.events import WENT_WELL

_POLL_SECONDS = 0.5
_SECONDS_FOR_A_RUN_TO_START = 5.0


class Supervisor:
    def __init__(
        self, job: Inherited, line: int, process: "subprocess.Popen[bytes]", sinks: list[str], began: float, kills: int
    ) -> None:
        keep_environment_secret()
        self._process, self._began, self._kills_before = process, began, kills
        self._job = Job(os.path.dirname(job.line))
        self._feed = Feed(job, line, sinks)
        self.has_companion = self._feed.has_companion
        self._stand_in = StandIn(job, self._feed, process, began)
        self._needs_stand_in = find_ranks().rank == 0
        self._guard = Guard("supervising")

    def run(self, signals: list[int]) -> None:
        signalled_at: list[float] = []
        with contextlib.closing(self._feed):
            while self._process.poll() is None:
                with self._guard:
                    self._look()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(_POLL_SECONDS)
                signalled_at += [time.monotonic()] * (len(signals) - len(signalled_at))
            ages = (time.monotonic() - each for each in signalled_at)
            self._conclude([number for number in signals if next(ages, 0.0) < SECONDS_TO_ANSWER_A_SIGNAL])

    def _look(self) -> None:
        self._feed.refresh()
        notes, now = self._job.notes(), time.time()
        if self._feed.heard.runs - {self._stand_in.run}:
            self._needs_stand_in = False
            if self._stand_in.is_open:  # the job's own run takes over from it
                self._stand_in.end(status="finished")
        elif self._needs_stand_in:
            patience = max(
                [_SECONDS_FOR_A_RUN_TO_START, *(each["seconds"] for each in notes if each["kind"] == "patience")]
            )
            if not self._stand_in.is_open and now - self._began > patience:
                self._stand_in.open()
            self._stand_in.keep_up(now)
        # An earlier attempt's process may have died while the command went on. The command's exit code will not explain
        # that, so end the attempt now.
        gone = [each for each in self._open_attempts()[:-1] if process_lives(each.start) is False]
        if gone:
            self._feed.refresh()  # it may have written its end just before it went
        for attempt in gone:
            if attempt.status is None:
                self._end(attempt.end_without_word("its process ended, and the command went on"))

    def _open_attempts(self) -> list[Attempt]:
        return [
            each for each in self._feed.attempts if self._feed.is_open(each) and each.start.run != self._stand_in.run
        ]

    def _conclude(self, signals: list[int]) -> None:
        self._look()
        errors = [note for note in self._job.notes() if note["kind"] == "error"]
        stacks = ""
        with contextlib.suppress(OSError):
            stacks = Path(self._job.folder, STACKS).read_text(errors="replace")[:100_000]
        cause = cause_of(self._process.returncode, signals, errors, stacks, self._kills_before)
        fields: dict[str, Any] = {"status": cause.status, "error": cause.error and ev.ErrorInfo(**cause.error)}
        if self._needs_stand_in:
            self._feed.ended_by_us.add(self._stand_in.run)
            if not self._stand_in.is_open:
                self._stand_in.open()
            self._stand_in.end(**fields)
        elif unfinished := self._open_attempts():
            for attempt in unfinished:
                if process_lives(attempt.start):  # a process in the background goes on, and ends its run itself
                    continue
                has_exited = attempt.start.run in self._feed.heard.exited or attempt.start.pid == self._process.pid
                if cause.status == "finished" and not has_exited:  # the exit code is that of a shell around it
                    self._end(attempt.end_without_word("its process was killed, and the command went on"))
                else:
                    self._end(ev.RunEnd(run=attempt.start.run, step=attempt.step, epoch=attempt.epoch, **fields))
        elif self._feed.attempts:
            self._add_late_failure(self._feed.attempts[-1].run.main, cause, fields)

    def _add_late_failure(self, last: Attempt, cause: Cause, fields: dict[str, Any]) -> None:
        """If the command failed after training went well, as in saving the model, record one more attempt."""
        if cause.status == "failed" and all(each.status in WENT_WELL for each in last.run.attempts[-1:]):
            run = f"{self._stand_in.run}-end"
            update = {"run": run, "time": time.time(), "step": last.step, "awaits_step": False}
            start = last.start.model_copy(update={**update, "continues": (last.start.run,)})
            self._feed.open_after(last, start)
            self._end(ev.RunEnd(run=run, step=last.step, **fields))

    def _end(self, end: ev.RunEnd) -> None:
        self._feed.ended_by_us.add(end.run)
        self._feed.append(end.run, [end])
