"""Decides what one service is told, and how often."""

from typing import Any

from eventbus import RunState, SinkContext
from eventbus.sinks._remote.courier import Courier
from eventbus.sinks._remote.failures import Unusable
from eventbus.sinks._remote.outbox import Job, Outbox, is_news
from eventbus.sinks._remote.service import Service
from eventbus.sinks.apprise import messages
from eventbus.sinks.apprise.client import AppriseClient

_FIRST_ALERT_GAP_SECONDS, _LONGEST_GAP_SECONDS = 30.0, 3600.0
_SHORTEST_RESULT_GAP_SECONDS = 60.0
# Retries become rare, since not every service says whether a failed message reached some recipients.
_LONGEST_PAUSE_SECONDS = 900.0


class Unsent(Outbox):
    def gaps(self) -> dict[Job, float]:
        """Each message disturbs somebody. So the gap between alerts doubles, and all that waits goes with the end."""
        if self.state.end is not None and not self.told["end"]:
            return {Job.END: 0} if is_news(self.state) or self.alerts or self.results else {}
        gaps = {}
        if self.alerts:
            gaps[Job.ALERTS] = _FIRST_ALERT_GAP_SECONDS * 2.0 ** min(self.told.get("alert_messages", 0) - 1, 10)
        if self.results:
            gaps[Job.RESULTS] = max(_SHORTEST_RESULT_GAP_SECONDS, self.state.elapsed / 10)
        return {job: min(gap, _LONGEST_GAP_SECONDS) for job, gap in gaps.items()}


class AppriseCourier(Courier[Unsent]):
    def __init__(self, url: str, number: int, context: SinkContext, *, wants_results: bool) -> None:
        self._wants_results = wants_results
        name = f"Apprise ({url.partition(':')[0]})"
        service = Service(name, context.patience_seconds, shortest_pause=1.0, longest_pause=_LONGEST_PAUSE_SECONDS)
        try:
            self._client = AppriseClient(url)
        except Unusable as error:  # the other URLs may be good
            service.turn_off(str(error))
        super().__init__(service, context.memory, f"apprise-{number}")

    def new_outbox(self, state: RunState, told: dict[str, Any]) -> Unsent:
        return Unsent(state, told, wants_results=self._wants_results)

    def deliver(self, job: Job, outbox: Unsent) -> None:
        with self.lock:
            state = outbox.state
            alerts = [] if job is Job.RESULTS else list(outbox.alerts)
            results = [] if job is Job.ALERTS else list(outbox.results.items())
        if job is Job.ALERTS:
            message = messages.alerts(alerts, state)
        elif job is Job.RESULTS:
            message = messages.results(results, state)
        else:  # a service does not say why it failed, and the chart may be the reason
            message = messages.ending(alerts, results, state, with_chart=not outbox.failures[job])
        if (reason := self._client.notify(message)) is not None:
            text = f"{self.service.name} did not reach every recipient with all of a message: {reason}"
            self.service.warn_once("partly", text)
        with self.lock:
            outbox.forget_alerts(len(alerts))
            outbox.forget_results(results)
            outbox.told["end"] |= job is Job.END
            if job is Job.ALERTS:
                outbox.told["alert_messages"] = outbox.told.get("alert_messages", 0) + 1
