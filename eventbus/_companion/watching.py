"""Follows the runs in some folders, for `eventbus watch`: what is news, who has died, and when all is over."""

import math
from collections.abc import Iterable

from eventbus._companion.playback import Playback, wants_history
from eventbus._record.catalog import Catalog, file_of
from eventbus._record.liveness import CAUSE_OF_SILENCE, is_alive
from eventbus._record.timing import HEARTBEAT_SECONDS
from eventbus._state.attempts import Attempt, Key, RunRecord
from eventbus._state.settings import fingerprint
from eventbus._support.text import error_text
from eventbus._support.warn import WarnOnce
from eventbus._view import format as fmt
from eventbus.events import WENT_WELL

_LONGEST_GAP_IN_A_SWEEP_SECONDS = 600.0
_SECONDS_FOR_A_NEXT_RUN = 2.0
_SECONDS_TO_CATCH_UP = 60.0  # after an outage, a job's companion tries again later than we do
_TWO_BEATS = 2 * HEARTBEAT_SECONDS + 2


class Watching:
    """A folder can hold months of runs. Only the ends of the latest are news, and the rest are history."""

    def __init__(self, catalog: Catalog, playback: Playback, timeout: float, warn: WarnOnce) -> None:
        self._catalog, self._playback, self._timeout, self._clock = catalog, playback, timeout, catalog.clock
        self._takes_history = wants_history(playback.sinks[0])
        self._began = self._clock()
        self._is_first_look = True
        self._awaited: set[object] = set()
        """The series that have had news."""
        self._old: set[Key] = set()
        self._named = set(catalog.paths)
        self._warn = warn

    def poll(self) -> bool:
        """Returns whether there is more to read at once."""
        self._catalog.refresh()
        attempts = self._attempts()
        self._meet([each for each in attempts if not self._playback.has_met(each)])
        has_more = self._playback.play_in_order(attempts, self._note_unreadable)
        self._is_first_look = False
        unread = set(filter(self._playback.is_behind, attempts))
        is_in_touch = not self._catalog.is_cut_off and self._clock() - self._catalog.cut_off_at > _SECONDS_TO_CATCH_UP
        for attempt in list(self._playback.open.values()):
            if attempt not in unread and is_in_touch:
                self._end_if_dead(attempt)
        self._playback.end_round()
        return has_more

    def _attempts(self) -> list[Attempt]:
        chosen = set(self._catalog.runs)
        return [each for each in self._catalog.known.attempts if each.run in chosen and not self._is_starting(each)]

    def _is_starting(self, attempt: Attempt) -> bool:
        """Sinks hear of it once the job has said what it is, or has died."""
        is_provisional = attempt.start.is_starting and attempt.start.number is None
        return is_provisional and is_alive(attempt, self._clock(), self._timeout)

    def _note_unreadable(self, error: OSError) -> None:
        """A network file system may come back. A file that has just been moved is found at the next look."""
        if not isinstance(error, FileNotFoundError):
            self._warn(error.errno, f"a run cannot be read just now: {error_text(error)}")

    def _meet(self, attempts: list[Attempt]) -> None:
        if self._is_first_look:
            self._meet_the_first(attempts)
            return
        for attempt in attempts:
            if attempt.key in self._old:
                continue
            if attempt.time < self._clock() - _LONGEST_GAP_IN_A_SWEEP_SECONDS and not self._was_named(attempt):
                self._take_as_history(attempt, is_shown=False)  # an old run that was copied in
            else:
                self._awaited.add(_series_of(attempt))

    def _meet_the_first(self, attempts: list[Attempt]) -> None:
        newest = max((each.time for each in attempts), default=0.0)
        going = {each for each in attempts if each.run.main is each and is_alive(each, self._clock(), self._timeout)}
        for attempt in attempts:
            if attempt in going or self._was_named(attempt) or attempt.time > newest - _LONGEST_GAP_IN_A_SWEEP_SECONDS:
                self._awaited.add(_series_of(attempt))
        latest = {run.main for run in self._latest_runs()}
        for attempt in attempts:
            # While others are going, an end that came before we looked is not worth a message.
            is_news = attempt in latest and (attempt.status is None or not going)
            self._take_as_history(attempt, is_shown=is_news or attempt in going)

    def _take_as_history(self, attempt: Attempt, *, is_shown: bool) -> None:
        if not is_shown:
            self._old.add(attempt.key)
        if self._takes_history:
            return
        if not is_shown:
            self._playback.pass_over(attempt)
            return
        try:
            self._playback.begin_at_present(attempt)
        except OSError as error:  # it is then played from its start, once it can be read
            self._note_unreadable(error)

    def _was_named(self, attempt: Attempt) -> bool:
        return file_of(attempt) in self._named

    def _end_if_dead(self, attempt: Attempt) -> None:
        now = self._clock()
        # Its supervisor may be about to write the cause, and its host's clock may be behind ours.
        is_sure = min(now - attempt.heard_at, now - self._began) >= min(self._timeout, _TWO_BEATS)
        if (is_sure or attempt.key in self._old) and not is_alive(attempt, now, self._timeout):
            silence = fmt.duration(now - attempt.heard_at)
            self._playback.end_without_word(attempt, f"no sign of life for {silence}: {CAUSE_OF_SILENCE}")

    def _latest_runs(self) -> list[RunRecord]:
        by_series: dict[object, list[Attempt]] = {}
        for attempt in (each for run in self._catalog.runs for each in run.attempts):
            if (series := _series_of(attempt)) in self._awaited and not attempt.only_looked:
                by_series.setdefault(series, []).append(attempt)
        trained = ([each for each in series if each.run.trains] or series for series in by_series.values())
        return [run for series in trained for run in _last_sitting(series)]

    def outcome(self) -> bool | None:
        """Whether the latest runs all ended well, once there is nothing more to wait for."""
        if self._playback.open or self._catalog.is_waiting:
            return None
        if any(self._is_starting(run.main) for run in self._catalog.runs):
            return None
        latest = self._latest_runs()
        went_well = all(run.main.status in WENT_WELL for run in latest)
        quiet = self._clock() - max((each.heard_at for run in latest for each in run.attempts), default=0.0)
        # Training is likely to follow an evaluation that nothing came before.
        awaits_training = went_well and not any(run.trains for run in latest)
        if not latest or quiet <= (self._timeout if awaits_training else _SECONDS_FOR_A_NEXT_RUN):
            return None
        self._catalog.refresh(fully=True)  # a quick look misses a new attempt
        return None if any(map(self._playback.is_behind, self._attempts())) else went_well


def _series_of(attempt: Attempt) -> object:
    """Runs that take each other's place: those that share a file, or else one job that is started again."""
    source = attempt.parts[0][0]
    if len(source.parts) > 1:
        return source.path
    run = attempt.run
    return fingerprint(run.main.start), None if run.id == run.first_attempt else run.id


def _last_sitting(attempts: Iterable[Attempt]) -> set[RunRecord]:
    """The last run. If it was part of a sweep, whose jobs ran side by side, all the sweep's runs."""
    sitting: set[RunRecord] = set()
    is_sweep, last_heard = False, -math.inf
    for attempt in sorted(attempts, key=lambda each: each.start.time):
        gap = attempt.start.time - last_heard
        # Between two jobs of a sweep there can be a gap, while the next ones start up or wait in the queue.
        if gap > 0 and attempt.run not in sitting and not (is_sweep and gap < _LONGEST_GAP_IN_A_SWEEP_SECONDS):
            sitting, is_sweep = set(), False
        sitting.add(attempt.run)
        is_sweep, last_heard = is_sweep or gap <= 0, max(last_heard, attempt.time)
    return sitting
