"""Watches a running command, and makes sure that each of its runs is recorded with the right ending."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TYPE_CHECKING

from eventbus import events as ev
from eventbus._launch.causes import Cause, with_last_lines
from eventbus._launch.evidence import Evidence
from eventbus._launch.feed import Feed
from eventbus._launch.output import JobOutput
from eventbus._launch.starting import StartingFile
from eventbus._launch.usage import Usage
from eventbus._monitor.reports import lost_a_peer
from eventbus._record.liveness import process_lives
from eventbus._record.timing import HEARTBEAT_SECONDS
from eventbus._state.attempts import Attempt
from eventbus._support.inherited import Inherited
from eventbus._support.rank import find_ranks
from eventbus._support.warn import Guard
from eventbus.events import WENT_WELL

if TYPE_CHECKING:
    from eventbus._heard.patterns import Pattern
    from eventbus._launch.own_run import OwnRun

_POLL_SECONDS = 0.5
# How long the command may take to end after one of its processes has. torchrun first waits for the other ranks.
_SECONDS_TO_FOLLOW, _SECONDS_TO_FOLLOW_A_RANK = 5.0, 60.0


class Supervisor:
    def __init__(
        self,
        job: Inherited,
        feed: Feed,
        process: "subprocess.Popen[bytes]",
        evidence: Evidence,
        patterns: Sequence["Pattern"],
        output: JobOutput,
    ) -> None:
        self._job, self._feed, self._process, self._evidence, self._patterns = job, feed, process, evidence, patterns
        self._output = output
        self._starting = StartingFile(job)
        self._usage = Usage(process.pid, job.began)
        self._samples: list[ev.SystemStats] = []
        """Those that no run has got yet."""
        self._beat_at = job.began
        self._own: OwnRun | None = None
        self._own_thread = ThreadPoolExecutor(1, "eventbus-own-run")
        self._gone_at: dict[str, float] = {}
        self._guard = Guard("supervising")

    def run(self) -> None:
        with contextlib.closing(self._feed), self._own_thread:
            while self._process.poll() is None:
                with self._guard:
                    self._output.new_lines()
                    self._look()
                    self._output.save(self._feed.attempts, self._feed.heard.files)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(_POLL_SECONDS)
            with self._guard:
                self._output.remaining_lines()
            self._look()
            self._conclude(self._evidence.of_command())
            self._feed.refresh()
            self._output.close(self._feed.attempts, self._feed.heard.files)

    def _look(self) -> None:
        self._evidence.look()
        self._feed.refresh()
        if self._own_attempt is not None or self._is_starting:
            self._measure(time.time())
        self._end_the_gone()

    @property
    def _own_attempt(self) -> str | None:
        return None if self._own is None else self._own.attempt

    @property
    def _is_starting(self) -> bool:
        return not self._feed.heard.runs and not self._starting.is_taken and find_ranks().rank == 0

    def _measure(self, now: float) -> None:
        figures = self._usage.sample_if_due(now)
        new = [ev.SystemStats(run=self._job.attempt, time=now, metrics=figures)] if figures else []
        self._samples += new
        if self._own_attempt is not None:
            samples, self._samples = self._samples, []
            self._with_own_run(lambda own: own.add_samples(samples))
        elif new or now >= self._beat_at:
            self._beat_at = now + HEARTBEAT_SECONDS
            self._starting.append(new, now)

    def _with_own_run(self, work: Callable[["OwnRun"], None]) -> None:
        """On another thread, where it leaves our signals alone, and where we can empty the line that it speaks on."""
        from eventbus._launch.own_run import OwnRun

        self._own = self._own or OwnRun(self._job, self._patterns)
        done = self._own_thread.submit(work, self._own)
        while not wait([done], 0.02).done:
            self._feed.refresh()
        done.result()

    def _end_the_gone(self) -> None:
        has_ended = self._process.returncode is not None
        # A process in the background goes on, and ends its run itself. One that we cannot see went with the command.
        is_gone = (False, None) if has_ended else (False,)
        gone = [
            each for each in self._feed.attempts if self._feed.is_open(each) and process_lives(each.start) in is_gone
        ]
        if gone:
            self._feed.refresh()  # it may have written its end just before it went
        for attempt in filter(self._feed.is_open, gone):
            start = attempt.start
            gone_at = self._gone_at.setdefault(start.run, time.time())
            has_exited = start.run in self._feed.heard.exited
            is_followed = any(each.start.time > attempt.time for each in self._feed.attempts)
            patience = _SECONDS_TO_FOLLOW_A_RANK if start.world_size > 1 else _SECONDS_TO_FOLLOW
            cause = self._evidence.of_process(start.pid, gone_at, has_exited=has_exited, is_last=not is_followed)
            last_lines = [] if is_followed else self._output.last_lines()  # or they are another attempt's
            if cause is not None:
                self._end(attempt, start.run, cause.with_last_lines(last_lines))
            elif has_ended or is_followed or time.time() - gone_at > patience:
                how = "exited" if has_exited else "was killed"
                end = attempt.end_without_word(f"its process {how}, and the command went on")
                if end.status == "unknown" and end.error is not None and not has_exited:
                    error = ev.ErrorInfo(**with_last_lines(dict(end.error), last_lines))
                    end = end.model_copy(update={"error": error})
                self._feed.end(end)

    def _conclude(self, cause: Cause) -> None:
        explained = cause.with_last_lines(self._output.last_lines())
        if self._own_attempt is None and self._is_starting:
            self._with_own_run(lambda own: own.begin_without_numbers(cause))
        if (attempt := self._own_attempt) is not None:
            self._feed.ended_by_us.add(attempt)
            overall = ev.SystemStats(metrics=self._usage.overall(time.time()))
            self._with_own_run(lambda own: own.add_samples([*self._samples, overall]))
            self._with_own_run(lambda own: own.finish(explained))
        self._feed.refresh()
        if self._feed.attempts and cause.status == "failed" and self._lacks(cause):
            self._add_late_failure(self._feed.attempts[-1].run.main, explained)

    def _lacks(self, cause: Cause) -> bool:
        """Whether no run says why the command failed."""
        ends = [self._feed.end_of(run.main) for run in {each.run for each in self._feed.attempts}]
        if any(end is None for end in ends):
            return False
        return all(end.status in WENT_WELL or self._only_followed(end, cause) for end in ends if end is not None)

    def _only_followed(self, end: ev.RunEnd, cause: Cause) -> bool:
        """Whether it ended because another rank had: it lost its connection, or its launcher told it to stop."""
        if cause.error is None or not cause.error.get("traceback") or lost_a_peer(cause.error):
            return False
        if end.status == "failed":
            return end.error is not None and lost_a_peer(dict(end.error))
        return end.status == "interrupted" and not self._evidence.recent_signals()

    def _add_late_failure(self, last: Attempt, cause: Cause) -> None:
        """If the command failed after training, as in saving the model, record one more attempt."""
        run = os.urandom(6).hex()
        update = {"run": run, "time": time.time(), "step": last.step, "awaits_step": False}
        self._feed.open_after(last, last.start.model_copy(update={**update, "continues": (last.start.run,)}))
        self._end(last, run, cause)

    def _end(self, reached: Attempt, run: str, cause: Cause) -> None:
        self._feed.end(
            ev.RunEnd(run=run, step=reached.step, epoch=reached.epoch, status=cause.status, error=cause.info)
        )
