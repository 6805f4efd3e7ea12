"""Watches a running command, and makes sure that each of its runs is recorded with the right ending."""

import contextlib
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import TYPE_CHECKING

from eventbus import events as ev
from eventbus._launch.ends import Ends
from eventbus._launch.evidence import Evidence
from eventbus._launch.feed import Feed
from eventbus._launch.job import script_of
from eventbus._launch.output import JobOutput
from eventbus._launch.scripts import Script
from eventbus._launch.starting import StartingFile, keep_commands_code
from eventbus._launch.usage import Usage
from eventbus._record.printed_rows import PrintedRows
from eventbus._record.timing import HEARTBEAT_SECONDS
from eventbus._support.inherited import Inherited
from eventbus._support.rank import find_ranks
from eventbus._support.warn import Guard

if TYPE_CHECKING:
    from eventbus._heard.patterns import Pattern
    from eventbus._launch.own_run import OwnRun

_POLL_SECONDS = 0.5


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
        self._output, self._rows = output, PrintedRows()
        if patterns:
            output.on_text = self._rows.add
        self._starting = StartingFile(job)
        if find_ranks().rank == 0:
            keep_commands_code(job)
        self._usage = Usage(process.pid, job.began)
        self._samples: list[ev.SystemStats] = []
        """Those that no run has got yet."""
        self._beat_at = job.began
        self._own: OwnRun | None = None
        self._own_thread = ThreadPoolExecutor(1, "eventbus-own-run")
        self._ends = Ends(feed, evidence, output)
        self._judged: set[Script] = set()
        self._guard = Guard("supervising")

    def run(self) -> None:
        with contextlib.closing(self._feed), self._own_thread:
            while self._process.poll() is None:
                with self._guard:
                    self._output.new_lines()
                    self._read()
                    self._look()
                    self._output.save(self._feed.attempts, self._feed.heard.files)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(_POLL_SECONDS)
            with self._guard:
                self._output.remaining_lines()
                self._rows.end()
                self._read()
            with self._guard:
                self._look()
            with self._guard:
                self._conclude()
            with self._guard:
                self._feed.refresh()
                self._output.close(self._feed.attempts, self._feed.heard.files)

    def _read(self) -> None:
        if rows := self._rows.take():
            self._with_own_run(lambda own: own.read(rows))

    def _look(self) -> None:
        self._evidence.look()
        self._feed.refresh()
        if self._own_attempt is not None or self._is_starting:
            self._measure(time.time())
        self._ends.end_the_gone(has_command_ended=self._process.returncode is not None)
        self._report_silent_trials()

    def _report_silent_trials(self) -> None:
        """A script that logs when the shell starts it with other settings has a run also when it fails before that."""
        scripts, pids = self._evidence.scripts.all, {each.start.pid for each in self._feed.attempts}
        silent = [each for each in scripts if each.gone_at and each.pid not in pids and each not in self._judged]
        if not silent:
            return
        logging = {script_of(each.command) for each in scripts if each.pid in pids} - {None}
        for script in silent:
            if script_of(script.command) not in logging:
                continue
            self._judged.add(script)
            if (cause := self._evidence.of_script(script)).status != "finished":
                from eventbus._launch.own_run import OwnRun

                job = self._job._replace(command=script.command, began=script.began)
                self._on_own_thread(partial(OwnRun(job, [], f"script:{script.pid}").report_failure, cause))

    @property
    def _own_attempt(self) -> str | None:
        return None if self._own is None else self._own.attempt

    @property
    def _is_starting(self) -> bool:
        return not self._starting.is_taken and not self._feed.heard.runs and find_ranks().rank == 0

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
        from eventbus._launch.own_run import OwnRun

        self._own = self._own or OwnRun(self._job, self._patterns, "output")
        self._on_own_thread(partial(work, self._own))

    def _on_own_thread(self, work: Callable[[], None]) -> None:
        """There a session leaves our signals alone, and we can meanwhile empty the line that it speaks on."""
        done = self._own_thread.submit(work)
        while not wait([done], 0.02).done:
            self._feed.refresh()
        done.result()

    def _conclude(self) -> None:
        cause = self._evidence.of_whole_job(self._job.command, self._job.began)
        if self._own_attempt is None and self._is_starting:
            self._with_own_run(lambda own: own.begin_without_numbers(cause))
        if (attempt := self._own_attempt) is not None:
            self._feed.ended_by_us.add(attempt)
            samples = [*self._samples, ev.SystemStats(metrics=self._usage.overall(time.time()))]
            explained = self._ends.explained(cause)
            self._with_own_run(lambda own: own.add_samples(samples))
            self._with_own_run(lambda own: own.finish(explained))
        self._feed.refresh()
        self._ends.add_if_untold(self._evidence.of_command())
