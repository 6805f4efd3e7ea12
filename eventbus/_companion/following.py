"""Follows one job's attempts, in the companion beside it and in `eventbus run`."""

import contextlib
import time

from eventbus import events as ev
from eventbus._companion.hearing import Heard
from eventbus._companion.playback import Playback
from eventbus._record.catalog import Catalog
from eventbus._record.liveness import is_alive
from eventbus._state.attempts import Attempt
from eventbus._state.runs import Runs

POLL_SECONDS = 0.25
_SECONDS_FOR_THE_RECORD = 2.0


class JobsAttempts:
    """The attempts that a job has told of, as its record has them."""

    def __init__(self, heard: Heard) -> None:
        self._heard = heard
        self._catalog = Catalog((), may_be_absent=True, warn=lambda key, text: None)
        self._folders = 0

    def refresh(self) -> list[Attempt]:
        folders = self._heard.folders[self._folders :]
        self._folders += len(folders)
        self._catalog.add(folders)
        self._catalog.refresh()
        return [each for each in self._catalog.known.attempts if each.start.run in self._heard.runs]


class Following:
    def __init__(self, heard: Heard, playback: Playback, *, outlasts_the_job: bool = True) -> None:
        """A job may leave a process in the background, which goes on and ends its attempt itself."""
        self._heard, self._playback, self._outlasts_the_job = heard, playback, outlasts_the_job
        self._record = JobsAttempts(heard)
        self._attempts: dict[str, Attempt] = {}
        self._urgent = 0

    def run(self) -> None:
        """Returns once the job is over and the sinks have everything."""
        while not self.poll():
            if not any(map(self._playback.is_behind, self._attempts.values())):
                time.sleep(POLL_SECONDS)
        self._playback.close()

    def poll(self) -> bool:
        """Returns whether all is told."""
        is_over, playback = self._heard.is_over, self._playback
        attempts = self._record.refresh()
        self._attempts |= {each.start.run: each for each in attempts}
        with contextlib.suppress(OSError):  # it has just been moved, or its file system may come back
            playback.play_in_order(attempts)
        is_caught_up = not any(map(playback.is_behind, attempts))
        self._add_urgent(is_caught_up=is_caught_up, is_last=is_over and is_caught_up)
        if is_over and is_caught_up:
            for attempt in [each for each in playback.open.values() if not is_alive(each, time.time())]:
                self._record.refresh()
                if not playback.is_behind(attempt):
                    playback.end_without_word(attempt, "its process was killed")
        playback.end_round()
        return is_over and is_caught_up and not (playback.open and self._outlasts_the_job)

    def _add_urgent(self, *, is_caught_up: bool, is_last: bool) -> None:
        """Send what the record has not brought in time. The playback drops whichever comes second."""
        for event, heard_at in self._heard.urgent[self._urgent :]:
            is_overdue = is_last or time.time() - heard_at >= _SECONDS_FOR_THE_RECORD
            attempt = self._attempts.get(event.run)
            is_ready = is_caught_up or (type(event) is not ev.RunEnd and attempt and self._playback.has_met(attempt))
            if not (is_overdue and is_ready):
                return
            self._urgent += 1
            if type(event) is not ev.RunStart and attempt is not None:
                self._playback.add(attempt, event)
            elif type(event) is ev.RunStart and attempt is None:  # it has no record at all
                self._attempts[event.run] = attempt = Attempt(event, event.step, event.time)
                Runs([attempt])
                self._playback.play(attempt)
