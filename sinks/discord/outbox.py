"""What one run has yet to say. Only the newest progress and results are kept."""

import enum
import math
import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple

from eventbus import RunState
from eventbus import events as ev
from eventbus._view.chart import LiveChart
from eventbus.sinks.discord import embeds
from eventbus.sinks.discord.channel import Place, Post
from eventbus.sinks.discord.text import plain

_CHART_INCHES = (4.4, 2.3)  # small, so that its text is legible on a phone
_MOST_TEXT, _MOST_EMBEDS = 6000, 10
_MOST_ALERTS, _MOST_RESULTS = 30, 30
_LONGEST_EDIT_SECONDS = 300.0
_LONGEST_TRACEBACK = 1_000_000


class Job(enum.IntEnum):
    """In order of urgency."""

    OPENING = enum.auto()
    ALERTS = enum.auto()
    END = enum.auto()
    LIVE = enum.auto()
    RESULTS = enum.auto()
    REACTIONS = enum.auto()


class Wanted(NamedTuple):
    results: bool
    logs: bool
    samples: bool
    reactions: bool
    edit_seconds: float


class _Result(NamedTuple):
    event: ev.EvalEnd | ev.PredictEnd | ev.Log | ev.Sample
    merged: int


class Outbox:
    """Used on the courier's thread alone."""

    def __init__(self, state: RunState, wanted: Wanted) -> None:
        self.state = state
        self.place = Place(plain(state.name, 90))
        self.watches_reactions = wanted.reactions
        self.dropped_alerts = 0
        self.alerts: list[ev.Alert] = []
        self._wanted = wanted
        self._chart = LiveChart(_CHART_INCHES)
        self._results: dict[str, _Result] = {}
        self._shown: RunState | None = None
        self._salt = secrets.token_hex(5)
        self._alerts_told = self._live_messages = 0
        self._end_is_told = self._was_tried = False
        self._done_at = dict.fromkeys(Job, -math.inf)

    def add(self, events: Sequence[ev.Event], state: RunState) -> None:
        if self._wanted.logs and state.training and (state.step != self.state.step or self._shown is None):
            self._keep("Training", ev.Log(step=state.step, metrics=dict(state.training)), counts=False)
        self.state = state
        self._end_is_told &= state.end is not None  # a run that was taken for dead may speak again
        for event in events:
            if isinstance(event, ev.Alert):
                self.alerts.append(event)
            elif isinstance(event, ev.EvalEnd | ev.PredictEnd) and event.metrics and self._wanted.results:
                self._keep(event.split, event, counts=True)
            elif isinstance(event, ev.Sample) and self._wanted.samples:
                self._keep("Sample", event, counts=False)
        # The first alerts name the cause, and the last ones the present.
        excess = max(0, len(self.alerts) - _MOST_ALERTS)
        del self.alerts[_MOST_EMBEDS : _MOST_EMBEDS + excess]
        self.dropped_alerts += excess

    def _keep(self, title: str, event: ev.EvalEnd | ev.PredictEnd | ev.Log | ev.Sample, *, counts: bool) -> None:
        earlier = self._results.get(title)
        if earlier is not None or len(self._results) < _MOST_RESULTS:
            self._results[title] = _Result(event, 1 + (earlier.merged if earlier and counts else 0))

    def due_times(self) -> dict[Job, float]:
        """When each job that has something to do should next run. Nothing waits once the run has ended."""
        ended, shortest = self.state.end is not None, self._wanted.edit_seconds
        interval = max(shortest, min(self.state.elapsed / 30, _LONGEST_EDIT_SECONDS))
        gaps = {
            # In order while all is well. After a failure the live message waits its turn.
            Job.OPENING: None if self._was_tried else 0,
            Job.ALERTS: shortest / 2 if self.alerts else None,
            Job.END: 0 if ended and not self._end_is_told else None,
            Job.LIVE: interval if self._shown is not self.state else None,
            Job.RESULTS: 2 * shortest if self._results else None,
            Job.REACTIONS: 2 * shortest if self.watches_reactions and self.place.live_message and not ended else None,
        }
        return {job: self._done_at[job] + (0 if ended else gap) for job, gap in gaps.items() if gap is not None}

    def compose(self, job: Job) -> tuple[Post, Callable[[], None]]:
        """The job's message as of now, and what to call once it has been delivered or refused."""
        state, self._was_tried = self.state, True
        if job is Job.ALERTS:
            alerts = _fitting([embeds.alert(alert, state) for alert in self.alerts[:_MOST_EMBEDS]])
            pings = any(alert.level in ("warning", "error") for alert in self.alerts[: len(alerts)])
            if self.dropped_alerts:
                alerts[-1]["footer"]["text"] += f" · {self.dropped_alerts:,} more alerts were left out"
            post = Post(alerts, notifies=True, pings=pings, nonce=f"{self._salt}a{self._alerts_told}-{len(alerts)}")
            return post, lambda: self._forget_alerts(len(alerts))
        if job in (Job.END, Job.RESULTS):
            return self._results_post(with_end=job is Job.END)
        post = Post([embeds.live(state)], nonce=f"{self._salt}l{self._live_messages}")
        # If Discord drops a second try as a duplicate, the message has older content and needs an edit.
        shown = state if job is Job.OPENING or self.place.live_message is not None else None
        return self._with_chart(post), lambda: setattr(self, "_shown", shown)

    def abandon_live_message(self) -> None:
        self.place.live_message = None
        self._live_messages += 1

    def _results_post(self, *, with_end: bool) -> tuple[Post, Callable[[], None]]:
        state = self.state
        last = [embeds.ending(state)] if with_end else []  # results still waiting ride along with the end
        fitting = _fitting([*last, *(self._embed(*item) for item in self._results.items())])[len(last) :]
        told = list(self._results.items())[: len(fitting)]
        is_news = with_end and embeds.is_worth_a_ping(state)
        post = Post([*fitting, *last], notifies=is_news, pings=is_news, nonce=f"{self._salt}end" if with_end else None)
        if with_end and state.end is not None and (error := state.end.error) is not None and error.traceback:
            post.files["traceback.txt"] = error.traceback[-_LONGEST_TRACEBACK:].encode()

        def delivered() -> None:
            self._end_is_told |= with_end
            self._results = {title: each for title, each in self._results.items() if (title, each) not in told}

        return self._with_chart(post) if with_end else post, delivered

    def _embed(self, title: str, result: _Result) -> embeds.Embed:
        if isinstance(result.event, ev.Sample):
            return embeds.sample(result.event, self.state)
        return embeds.result(title, result.event.metrics, result.event.step, result.merged, self.state)

    def _with_chart(self, post: Post) -> Post:
        if (png := self._chart.png(self.state)) is not None:
            post.files["chart.png"] = png
            post.embeds[-1]["image"] = {"url": "attachment://chart.png"}
        return post

    def _forget_alerts(self, count: int) -> None:
        del self.alerts[:count]
        self._alerts_told += count
        self.dropped_alerts = 0

    def mark_done(self, job: Job, now: float) -> None:
        self._done_at[Job.LIVE if job is Job.OPENING else job] = now


def _fitting(candidates: list[embeds.Embed]) -> list[embeds.Embed]:
    """As many of the first as one message holds, with room for a note."""
    while len(candidates) > _MOST_EMBEDS or sum(map(embeds.length, candidates)) > _MOST_TEXT - 100:
        candidates = candidates[:-1]
    return candidates
