"""Follows the job's part of the event file, and feeds it to the sinks that run outside the job."""

import contextlib
import sys
import time
from collections.abc import Container, Sequence
from pathlib import Path

from eventbus import events as ev
from eventbus._bus.playback import Playback
from eventbus._bus.registry import make_sinks
from eventbus._bus.sink import Sink
from eventbus._record.outline import Outline
from eventbus._record.tail import Tail
from eventbus._state.attempts import Attempt
from eventbus._state.runs import Runs
from eventbus._state.snapshot import RunState
from eventbus._support.text import error_text
from eventbus._support.warn import warn


class Feed:
    def __init__(self, file: Path, offset: int, sinks: Sequence[str], *, has_display: bool) -> None:
        self.attempts: list[Attempt] = []
        """The attempts of this job only. Other jobs may write to the same file."""
        self.ended_by_us: set[str] = set()
        self._tail, self._outline, self._runs = Tail(file, quiet=True, offset=offset), Outline(str(file)), Runs()
        usable = [sink for name in sinks for sink in _usable(name, file)]
        self.playback = Playback(
            [*usable, *[_LastWords(self.ended_by_us)] * has_display], [file], time.time, strict=False
        )

    def poll(self, own_attempts: "Container[str]") -> None:
        for records in self._tail.new_records():
            own = [each for each in records if each.run in own_attempts]
            self._outline.take(own)
            for attempt in self._outline.attempts[len(self.attempts) :]:
                self.attempts.append(attempt)
                self._runs.add(attempt)
            for attempt, events in self._outline.sorted_out(own):
                self.playback.play(attempt, events)
        self.playback.end_round()


def _usable(name: str, file: Path) -> list[Sink]:
    try:
        sinks = make_sinks(name)
        for sink in sinks:
            sink.check_environment()
    except (ImportError, ValueError) as error:
        warn(f"a sink is left out, and the job goes on; eventbus replay {file} can feed it later: {error_text(error)}")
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
