"""Writes the ends that the job's processes could not write themselves."""

import os
import time

from eventbus import events as ev
from eventbus._launch.causes import Cause, with_last_lines
from eventbus._launch.evidence import Evidence
from eventbus._launch.feed import Feed
from eventbus._launch.output import JobOutput
from eventbus._monitor.reports import lost_a_peer
from eventbus._record.liveness import process_lives
from eventbus._run.scheduler import scheduler_cause
from eventbus._state.attempts import Attempt
from eventbus.events import WENT_WELL

# How long the command may take to end after one of its processes has. torchrun first waits for the other ranks.
_SECONDS_TO_FOLLOW, _SECONDS_TO_FOLLOW_A_RANK = 5.0, 60.0


class Ends:
    def __init__(self, feed: Feed, evidence: Evidence, output: JobOutput) -> None:
        self._feed, self._evidence, self._output = feed, evidence, output
        self._gone_at: dict[str, float] = {}

    def explained(self, cause: Cause, *, is_last: bool = True) -> Cause:
        """With what the scheduler and the job's last lines add to it."""
        was_signalled = cause.status == "interrupted" or (cause.error or {}).get("type") == "SIGKILL"
        if is_last and was_signalled and (scheduled := scheduler_cause()) is not None:
            return Cause("interrupted", dict(scheduled))
        return cause.with_last_lines(self._output.last_lines() if is_last else [])

    def end_the_gone(self, *, has_command_ended: bool) -> None:
        # A process in the background goes on, and ends its run itself. One that we cannot see went with the command.
        is_gone = (False, None) if has_command_ended else (False,)
        gone = [
            each for each in filter(self._feed.is_open, self._feed.attempts) if process_lives(each.start) in is_gone
        ]
        if gone:
            self._feed.refresh()  # it may have written its end just before it went
        for attempt in filter(self._feed.is_open, gone):
            self._end_if_known(attempt, has_command_ended=has_command_ended)

    def _end_if_known(self, attempt: Attempt, *, has_command_ended: bool) -> None:
        start = attempt.start
        gone_at = self._gone_at.setdefault(start.run, time.time())
        has_exited = start.run in self._feed.heard.exited
        is_last = all(each.start.time <= attempt.time for each in self._feed.attempts)
        patience = _SECONDS_TO_FOLLOW_A_RANK if start.world_size > 1 else _SECONDS_TO_FOLLOW
        cause = self._evidence.of_process(start.pid, gone_at, has_exited=has_exited, is_last=is_last)
        if cause is not None:
            self._end(attempt, start.run, self.explained(cause, is_last=is_last))
        elif has_command_ended or not is_last or time.time() - gone_at > patience:
            how = "exited" if has_exited else "was killed"
            end = attempt.end_without_word(f"its process {how}, and the command went on")
            if is_last and not has_exited and end.status == "unknown" and end.error is not None:
                error = ev.ErrorInfo(**with_last_lines(dict(end.error), self._output.last_lines()))
                end = end.model_copy(update={"error": error})
            self._feed.end(end)

    def add_if_untold(self, cause: Cause) -> None:
        """If the command failed and no run says why, as after training went well, record one more attempt."""
        if cause.status != "failed" or not self._feed.attempts:
            return
        ends = {each.event.run: each.event for each in self._feed.heard.urgent if type(each.event) is ev.RunEnd}
        if not all(self._leaves_untold(ends.get(each.run.main.start.run), cause) for each in self._feed.attempts):
            return
        last, run = self._feed.attempts[-1].run.main, os.urandom(6).hex()
        update = {"run": run, "time": time.time(), "step": last.step, "awaits_step": False}
        self._feed.open_after(last, last.start.model_copy(update={**update, "continues": (last.start.run,)}))
        self._end(last, run, self.explained(cause))

    def _leaves_untold(self, end: ev.RunEnd | None, cause: Cause) -> bool:
        if end is None or end.status in WENT_WELL:
            return end is not None
        if cause.error is None or not cause.error.get("traceback") or lost_a_peer(cause.error):
            return False
        # Another rank has failed, and this one only lost its connection, or was told to stop by their launcher.
        if end.status == "failed":
            return end.error is not None and lost_a_peer(dict(end.error))
        return end.status == "interrupted" and not self._evidence.recent_signals()

    def _end(self, reached: Attempt, run: str, cause: Cause) -> None:
        self._feed.end(
            ev.RunEnd(run=run, step=reached.step, epoch=reached.epoch, status=cause.status, error=cause.info)
        )
