"""Follows all the runs in an event file as it grows, and tells when a writer has died."""

import contextlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from eventbus import events as ev
from eventbus._record.liveness import CAUSE_OF_SILENCE, process_lives, silence_limit
from eventbus._record.outline import Outline, without_middles
from eventbus._record.reading import Record
from eventbus._record.tail import Tail
from eventbus._record.timing import HEARTBEAT_SECONDS
from eventbus._state.attempts import Attempt, RunRecord
from eventbus._state.runs import Runs, last_sitting
from eventbus._support.warn import WarnOnce
from eventbus._view import format as fmt
from eventbus.events import WENT_WELL

_SECONDS_FOR_A_NEXT_RUN = 2.0
_SECONDS_FOR_A_FIRST_STEP = 3.0
_TWO_BEATS = 2 * HEARTBEAT_SECONDS + 2


class Player(Protocol):
    open: dict[Attempt, None]

    def play(self, attempt: Attempt, events: list[ev.Event]) -> None: ...
    def end_without_word(self, attempt: Attempt, cause: str) -> None: ...
    def as_history(self) -> contextlib.AbstractContextManager[None]: ...


class Known:
    """What the followers of several files share, since a requeued job may write to a new file."""

    def __init__(self) -> None:
        self.runs = Runs(WarnOnce())
        self.heard: dict[Attempt, float] = {}
        """When each attempt last gave a sign of life, by our own clock."""


class Preview:
    """A quick first pass over a file, which finds its attempts."""

    def __init__(self, path: Path) -> None:
        self.outline, self.tail = Outline(str(path)), Tail(path, quiet=True)

    def read_on(self, on_progress: Callable[[int], object]) -> None:
        for records in self.tail.new_records(on_progress, without_middles):
            self.outline.take(records)

    @property
    def began(self) -> float:
        """Like `last_heard`, it is infinite if the file has no runs yet."""
        return min((each.start.time for each in self.outline.attempts), default=math.inf)

    @property
    def last_heard(self) -> float:
        return max((each.time for each in self.outline.attempts), default=math.inf)


class Follower:
    def __init__(
        self, path: Path, player: Player, timeout: float, clock: Callable[[], float], known: Known | None = None
    ) -> None:
        known = known or Known()
        self._path, self._player, self._timeout, self._clock = path, player, timeout, clock
        self._last_growth = self._started = clock()
        self._warn = WarnOnce()
        self._tail, self._outline, self._runs = Tail(path), Outline(str(path)), known.runs
        self._heard = known.heard
        self._held: dict[Attempt, tuple[float, list[ev.Event]]] = {}
        """Attempts whose run is not yet known: since when, and their events."""
        self._met = 0
        self.has_news = False
        """Whether anything in the file has been told as news."""

    @property
    def is_new(self) -> bool:
        """Whether the file has had no run in it so far."""
        return not self._outline.attempts

    def catch_up(self, preview: Preview, on_progress: Callable[[int], object], *, is_news: bool = True) -> None:
        """Take in what the file holds already. Of its ends, at most those of the last runs are news."""
        preview.read_on(on_progress)
        self._outline, self._last_growth = preview.outline, min(self._clock(), preview.tail.written_at)
        attempts, newest = self._outline.attempts, preview.last_heard
        self._heard.update({each: self._last_growth - (newest - each.time) for each in attempts})
        self._place_new_attempts()
        latest = self._latest_runs()
        is_going = bool(self._held) or any(run.main.status is None and self._may_speak(run.main) for run in latest)
        self.has_news = is_going or (is_news and bool(latest))
        latest = latest if self.has_news else set()
        news = set() if is_going else {run.main for run in latest}
        ends: list[tuple[Attempt, list[ev.Event]]] = []
        with self._player.as_history():
            for records in self._tail.new_records(on_progress, until=preview.tail.offset):
                for attempt, events in self._outline.sorted_out(records):
                    if attempt in news:
                        ends.append((attempt, [each for each in events if type(each) is ev.RunEnd]))
                        events = [each for each in events if type(each) is not ev.RunEnd]
                    self._pass_on(attempt, events)
            for attempt in [each for each in self._open() if each.run not in latest]:
                self._end_if_dead(attempt, (newest - attempt.time) if latest else self._clock() - self._heard[attempt])
        for attempt, events in ends:
            self._pass_on(attempt, events)

    def poll(self) -> None:
        try:
            for records in self._tail.new_records():
                self._take(records)
        except OSError as error:  # a network file system may come back, and its silence is not the run's
            self._warn(error.errno, f"{self._path} cannot be read just now: {fmt.error_text(error)}")
            self._heard.update(dict.fromkeys(self._outline.attempts, self._clock()))
        self._place_new_attempts()
        if self._clock() - self._started >= min(self._timeout, _TWO_BEATS):  # the file's clock may not be ours
            for attempt in self._open():
                self._end_if_dead(attempt, self._clock() - self._heard[attempt])

    def outcome(self) -> bool | None:
        """Whether the last runs ended well, once there is nothing more to wait for."""
        if self._open() or self._held or not self._outline.attempts:
            return None
        latest, quiet = self._latest_runs(), self._clock() - self._last_growth
        went_well = all(run.main.status in WENT_WELL for run in latest)
        # Training is likely to follow an evaluation that nothing came before.
        awaits_training = went_well and not any(run.trains for run in latest)
        return went_well if quiet > (self._timeout if awaits_training else _SECONDS_FOR_A_NEXT_RUN) else None

    def _open(self) -> list[Attempt]:
        """The player may have other files' attempts too."""
        return [each for each in self._player.open if each.source == str(self._path)]

    def _latest_runs(self) -> set[RunRecord]:
        placed = [each for each in self._outline.attempts if each not in self._held]
        return last_sitting([each for each in placed if each.run.trains] or placed)

    def _take(self, records: list[Record]) -> None:
        self._last_growth, self.has_news = self._clock(), self.has_news or bool(records)
        self._heard.update(dict.fromkeys(self._outline.take(records), self._last_growth))
        self._place_new_attempts()
        for attempt, events in self._outline.sorted_out(records):
            self._pass_on(attempt, events)

    def _pass_on(self, attempt: Attempt, events: list[ev.Event]) -> None:
        if attempt in self._held:
            self._held[attempt][1].extend(events)
        elif events:
            self._player.play(attempt, events)

    def _place_new_attempts(self) -> None:
        for attempt in self._outline.attempts[self._met :]:
            self._held[attempt] = (self._heard.get(attempt, self._clock()) - (attempt.time - attempt.start.time), [])
        self._met, waiting_names = len(self._outline.attempts), set()
        for attempt, (began, events) in list(self._held.items()):
            name = attempt.start.name
            if attempt.may_continue and (name in waiting_names or self._is_in_doubt(attempt, self._clock() - began)):
                waiting_names.add(name)
            else:
                del self._held[attempt]
                self._runs.add(attempt)
                self._pass_on(attempt, events)

    def _is_in_doubt(self, attempt: Attempt, age: float) -> bool:
        """Whether the next few lines could change which run it continues."""
        if not attempt.trains or age >= _TWO_BEATS:
            return False
        candidates = self._runs.candidates_for(attempt)
        may_yet_choose = len(candidates) > 1 or (not attempt.start.step and attempt.given_id is not None)
        if may_yet_choose and not attempt.has_steps and attempt.status is None and age < _SECONDS_FOR_A_FIRST_STEP:
            return True
        silent = (each for run in candidates for each in run.attempts if each.status is None and each.trains)
        return any(not each.was_alive_at(attempt) and self._may_speak(each) for each in silent)

    def _may_speak(self, attempt: Attempt) -> bool:
        return process_lives(attempt.start) is not False and self._clock() - self._heard[attempt] < self._timeout

    def _end_if_dead(self, attempt: Attempt, silence: float) -> None:
        limit = max(silence_limit(attempt.start, self._timeout), min(self._timeout, _TWO_BEATS))
        if attempt.status is None and silence > limit:
            cause = f"no sign of life for {fmt.duration(silence)}: {CAUSE_OF_SILENCE}"
            self._player.end_without_word(attempt, cause)
