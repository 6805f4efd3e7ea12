"""Hears where the job records its attempts, adds what the job cannot write itself, and feeds the sinks outside it."""

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Container, Sequence
from pathlib import Path

from eventbus import events as ev
from eventbus._bus.companion_line import CompanionLine, runs_in_companion
from eventbus._bus.context import SinkContext
from eventbus._bus.line import Message, about_event, about_file
from eventbus._bus.registry import make_sinks
from eventbus._bus.sink import Sink
from eventbus._bus.sink_names import DISPLAYS
from eventbus._bus.uploads import close_uploads, local_target
from eventbus._companion.following import Following, JobsAttempts
from eventbus._companion.hearing import Heard, messages_in
from eventbus._companion.playback import CLOSE_SECONDS, Playback
from eventbus._record.attempt_file import AttemptFile
from eventbus._record.catalog import file_of
from eventbus._record.files import AppendFile
from eventbus._record.folders import attempt_path
from eventbus._record.folds import Folds
from eventbus._record.writing import encode
from eventbus._state.attempts import Attempt
from eventbus._state.snapshot import RunState
from eventbus._support.inherited import Inherited
from eventbus._support.secrets import keep_environment_secret
from eventbus._support.text import error_text
from eventbus._support.threads import start_thread
from eventbus._support.warn import Guard, warn
from eventbus._view.paths import default_folder

_SECONDS_FOR_SERVICES = 10.0


class Feed:
    def __init__(self, job: Inherited, line: int, sinks: Sequence[str]) -> None:
        keep_environment_secret()
        self.heard = Heard(os.getpid())
        self.attempts: list[Attempt] = []
        self.ended_by_us: set[str] = set()
        self._line, self._unfinished = line, b""
        os.set_blocking(line, False)
        self._record, self._guard = JobsAttempts(self.heard), Guard("writing the record")
        if job.starting_file:
            local_target(default_folder())  # for a URL, this starts the upload, which the job then leaves to us
        usable = [sink for name in sinks for sink in _usable(name)]
        remote = list(filter(runs_in_companion, usable))
        # It may outlast us, so it takes over the folder in which the job may keep a temporary record.
        self._companion = CompanionLine(remote, Path(job.line).parent) if remote else None
        self.has_companion = bool(remote)
        local = [sink for sink in usable if not runs_in_companion(sink)]
        if any(each in DISPLAYS for each in job.sinks):
            local.append(_LastWords(self.ended_by_us))
        following = Following(self.heard, Playback(local, SinkContext(), time.time), outlasts_the_job=False)
        self._cursor = start_thread("cursor", following.run)

    def refresh(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                self._unfinished += os.read(self._line, 2**16)
        *lines, self._unfinished = self._unfinished.split(b"\n")
        for message in messages_in(lines):
            self._pass_on(message)
        self.attempts = self._record.refresh()

    def _pass_on(self, message: Message) -> None:
        is_new = "run" in message and message["run"] not in self.heard.runs
        self.heard.take(message)
        if self._companion is not None:
            if is_new:
                self._companion.prepare_run(message["run"])
            self._companion.send(message)

    def is_open(self, attempt: Attempt) -> bool:
        """Its end may have come on the line alone, if the disk is full."""
        return attempt.status is None and attempt.start.run not in self.heard.ended

    def open_after(self, last: Attempt, start: ev.RunStart) -> None:
        """Record one more attempt at the same run."""
        config = dict(Folds().figures_of(last).config)
        for number in itertools.count((last.start.number or 0) + 1):
            with contextlib.suppress(FileExistsError):
                start = start.model_copy(update={"number": number, "config": config})
                file = AttemptFile(attempt_path(file_of(last).parent, number), start)
                break
        self._pass_on(about_file(start.run, file.path))
        self._pass_on(about_event(start))
        for path in list(self.heard.copies.get(last.start.run, ())):
            self.heard.take(about_file(start.run, path, is_copy=True))
            self._write(path, encode([start]))

    def end(self, end: ev.RunEnd) -> None:
        """End an attempt whose process has gone."""
        self.ended_by_us.add(end.run)
        for path in filter(None, (self.heard.files.get(end.run), *self.heard.copies.get(end.run, ()))):
            self._write(path, encode([end]))
        self._pass_on(about_event(end))

    def _write(self, path: Path, data: bytes) -> None:
        with self._guard, contextlib.closing(AppendFile(path, whole_lines=True)) as file:
            file.append(data)

    def close(self) -> None:
        self.heard.said_farewell = self.heard.is_over = True
        os.close(self._line)
        self._cursor.join(CLOSE_SECONDS)
        if self._cursor.is_alive():
            warn(f"a sink has not got everything after {CLOSE_SECONDS:g} s; `eventbus replay` can send it the run")
        if self._companion is not None:
            self._companion.close(time.monotonic() + _SECONDS_FOR_SERVICES)
        close_uploads()


def _usable(name: str) -> list[Sink]:
    try:
        sinks = make_sinks(name)
        for sink in sinks:
            sink.check_environment()
    except (ImportError, ValueError) as error:
        warn(f"a sink is left out, and the job goes on; `eventbus replay` can feed it later: {error_text(error)}")
        return []
    return sinks


class _LastWords(Sink):
    """Prints the summary of a run that the job could not end itself. All other progress is shown by the job."""

    event_types = (ev.RunEnd,)

    def __init__(self, ended_by_us: Container[str]) -> None:
        self._ended_by_us = ended_by_us
        (self._terminal,) = make_sinks("terminal")

    def open(self) -> None:
        with contextlib.redirect_stdout(sys.stderr):  # keep stdout for the command's own output
            self._terminal.open()

    def write(self, events: Sequence[ev.Event], state: RunState) -> None:
        if events and state.run in self._ended_by_us:
            self._terminal.write(events, state)
