"""Decides what one service is told, and how often."""

from collections import Counter
from time import monotonic

from eventbus import RunState
from eventbus.sinks._remote.courier import HelperCourier
from eventbus.sinks._remote.failures import Outage
from eventbus.sinks._remote.helper import Helper, is_trained_here
from eventbus.sinks._remote.notices import Notices, is_news
from eventbus.sinks._remote.outbox import Job
from eventbus.sinks.apprise import messages

_FIRST_ALERT_GAP_SECONDS, _LONGEST_GAP_SECONDS = 30.0, 3600.0
_SHORTEST_RESULT_GAP_SECONDS = 60.0
_FIRST_RETRY_SECONDS = 2.0


class Unsent(Notices):
    def __init__(self, state: RunState, *, wants_results: bool) -> None:
        super().__init__(state, wants_results=wants_results)
        self.is_checked = False
        self.alert_messages = 0
        self.failures: Counter[Job] = Counter()

    def gaps(self) -> dict[Job, float | None]:
        """Each message disturbs somebody. So the gap between alerts doubles, and all that waits goes with the end."""
        if self.state.end is not None:
            has_words = is_news(self.state) or self.alerts or self.results
            return {Job.END: 0 if has_words and not self.end_is_told else None}
        alert_gap = _FIRST_ALERT_GAP_SECONDS * 2 ** min(self.alert_messages - 1, 10)
        result_gap = max(_SHORTEST_RESULT_GAP_SECONDS, self.state.elapsed / 10)
        return {
            Job.OPENING: 0 if self.state.trains and not self.is_checked else None,
            Job.ALERTS: min(alert_gap, _LONGEST_GAP_SECONDS) if self.alerts else None,
            Job.RESULTS: min(result_gap, _LONGEST_GAP_SECONDS) if self.results else None,
        }


class AppriseCourier(HelperCourier[Unsent]):
    def __init__(self, url: str, *, wants_results: bool) -> None:
        helper = Helper("eventbus.sinks.apprise.client:AppriseClient", url=url)
        self._wants_results = wants_results
        super().__init__(f"Apprise ({url.partition(':')[0]})", "apprise", helper, shortest_pause=1.5)

    def new_outbox(self, state: RunState) -> Unsent:
        return Unsent(state, wants_results=self._wants_results)

    def deliver(self, job: Job, outbox: Unsent) -> None:
        """Retries become rare, since not every service says whether a failed message reached some recipients."""
        try:
            self._send(job, outbox)
        except Outage:
            outbox.failures[job] += 1
            pause = min(_FIRST_RETRY_SECONDS * 4 ** min(outbox.failures[job] - 1, 9), _LONGEST_GAP_SECONDS)
            outbox.hold(job, monotonic() + pause, had_ended=job is Job.END)
            raise
        outbox.failures[job] = 0

    def _send(self, job: Job, outbox: Unsent) -> None:
        with self.lock:
            state, results = outbox.state, list(outbox.results.items())
            alerts, dropped = list(outbox.alerts), outbox.dropped_alerts
        if job is Job.OPENING:  # this also finds a bad URL now, and not at the crash
            self._helper.call("expect_end", state.run, messages.death(state) if is_trained_here(state) else None)
            outbox.is_checked = True
        elif job is Job.ALERTS:
            self._tell("notify", messages.alerts(alerts, dropped, state))
            with self.lock:
                outbox.alerts = [each for each in outbox.alerts if not any(each is told for told in alerts)]
                outbox.dropped_alerts -= dropped
                outbox.alert_messages += 1
        elif job is Job.RESULTS:
            self._tell("notify", messages.results(results, state))
            with self.lock:
                outbox.forget_results(results)
        else:
            # A service does not say why it failed, and the chart may be the reason.
            message = messages.ending(alerts, dropped, results, state, with_chart=not outbox.failures[job])
            self._tell("tell_end", state.run, message)
            outbox.end_is_told, outbox.alerts = True, []

    def _tell(self, method: str, *arguments: object) -> None:
        if (reason := self._helper.call(method, *arguments)) is not None:
            self.warn_once("partly", f"{self.service} did not reach every recipient with all of a message: {reason}")
