"""Follows one job's attempts, in the companion beside it and in `eventbus run`."""

import time

from eventbus import events as ev
from eventbus._companion.hearing import Heard
from eventbus._companion.playback import Playback
from eventbus._record.catalog import quiet_catalog
from eventbus._record.liveness import is_alive
from eventbus._state.attempts import Attempt
from eventbus._state.runs import Runs

POLL_SECONDS = 0.25
SECONDS_FOR_THE_RECORD = 2.0


class JobsAttempts:
    """The attempts that a job has told of, as its record has them."""

    def __init__(self, heard: Heard) -> None:
        self._heard = heard
        self._catalog = quiet_catalog(())
        self._folders = 0

    def refresh(self) -> list[Attempt]:
        folders = self._heard.folders[self._folders :]
        self._folders += len(folders)
        self._catalog.add(folders)
        self._catalog.refresh()
        return [each for each in self._catalog.known.attempts if each.start.run in self._heard.runs]

    def goes_on(self, attempt: Attempt) -> bool:
        """Once the line is over, only an attempt of some other process can, such as one left in the background."""
        return attempt.start.pid not in (None, self._heard.speaker) and is_alive(attempt, time.time())


class Following:
    def __init__(self, heard: Heard, playback: Playback, *, outlasts_the_job: bool = True) -> None:
        """A job may leave a process in the background, which goes on and ends its attempt itself."""
        self._heard, self._playback, self._outlasts_the_job = heard, playback, outlasts_the_job
        self._record = JobsAttempts(heard)
        self._attempts: dict[str, Attempt] = {}
        self._urgent = 0

    def run(self) -> None:
        """Returns once the job is over and the sinks have everything."""
        while True:
            is_over = self._heard.is_over  # first, so that the look at the record finds all that came before
            attempts = self._record.refresh()
            self._attempts |= {each.start.run: each for each in attempts}
            # A file that cannot be read has just been moved, or its file system may come back.
            has_more = self._playback.play_in_order(attempts, on_error=lambda error: None)
            is_caught_up = not any(map(self._playback.is_behind, attempts))
            self._add_urgent(is_caught_up=is_caught_up, is_last=is_over and is_caught_up)
            if is_over and is_caught_up and self._end_the_dead():
                break
            self._playback.end_round()
            if not has_more:
                time.sleep(POLL_SECONDS)
        self._playback.close()

    def _end_the_dead(self) -> bool:
        """Returns whether there is nothing left to wait for."""
        playback = self._playback
        dead = [each for each in playback.open.values() if not self._record.goes_on(each)]
        is_any_going = len(dead) < len(playback.open)
        if dead and any(map(playback.is_behind, self._record.refresh())):  # it may have written its end as it went
            return False
        for attempt in dead:
            if not self._heard.said_farewell or attempt.start.pid not in (None, self._heard.speaker):
                playback.end_without_word(attempt, "its process was killed")
            elif attempt.start.pid is not None:  # events that were put on a bare bus need no end
                playback.end_without_word(attempt, "its bus was closed before it had reported an end")
        return not (is_any_going and self._outlasts_the_job)

    def _add_urgent(self, *, is_caught_up: bool, is_last: bool) -> None:
        """Send what the record has not brought in time."""
        for event, heard_at in self._heard.urgent[self._urgent :]:
            is_overdue = is_last or time.time() - heard_at >= SECONDS_FOR_THE_RECORD
            attempt = self._attempts.get(event.run)
            is_ready = is_caught_up or (type(event) is not ev.RunEnd and attempt and self._playback.has_met(attempt))
            if not (is_overdue and is_ready):
                return
            self._urgent += 1
            if type(event) is not ev.RunStart and attempt is not None:
                self._playback.add(attempt, event, is_from_line=True)
            elif type(event) is ev.RunStart and attempt is None:  # it has no record at all
                self._attempts[event.run] = attempt = Attempt(event, event.step, event.time)
                Runs([attempt])
                self._playback.play(attempt)
