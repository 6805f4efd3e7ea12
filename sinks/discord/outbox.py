"""Turns what one run has yet to say into Discord's messages."""

import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple

from eventbus import RunState
from eventbus import events as ev
from eventbus._view.chart import MESSAGE_INCHES, LiveChart
from eventbus.sinks._remote.notices import FIRST_ALERTS, Newest, Notices, is_news
from eventbus.sinks._remote.outbox import Job
from eventbus.sinks.discord import embeds
from eventbus.sinks.discord.channel import Place, Post
from eventbus.sinks.discord.text import plain

_MOST_TEXT, _MOST_EMBEDS = 6000, 10
_LONGEST_EDIT_SECONDS = 300.0
_LONGEST_TRACEBACK = 1_000_000


class Wanted(NamedTuple):
    results: bool
    logs: bool
    samples: bool
    reactions: bool
    edit_seconds: float


class Outbox(Notices):
    def __init__(self, state: RunState, wanted: Wanted) -> None:
        super().__init__(state, wants_results=wanted.results)
        self.place = Place(plain(state.name, 90))
        self.watches_reactions = wanted.reactions
        self.outdated_messages: list[int] = []
        """Live messages that take no more edits. They are deleted, or they would show a running job for ever."""
        self._wanted = wanted
        self._chart = LiveChart(MESSAGE_INCHES, lively_seconds=0)
        self._shown: RunState | None = None
        self._salt = secrets.token_hex(5)
        self._alerts_told = self._live_messages = 0
        self._was_tried = False

    def add(self, events: Sequence[ev.Event], state: RunState) -> None:
        if self._wanted.logs and state.training and (state.step != self.state.step or self._shown is None):
            self.keep("Training", ev.Log(step=state.step, metrics=dict(state.training)), counts=False)
        super().add(events, state)
        for event in events:
            if isinstance(event, ev.Sample) and self._wanted.samples:
                self.keep("Sample", event, counts=False)

    def gaps(self) -> dict[Job, float | None]:
        ended, shortest = self.state.end is not None, self._wanted.edit_seconds
        interval = max(shortest, min(self.state.elapsed / 30, _LONGEST_EDIT_SECONDS))
        return {
            # The live message goes first on its first try. After a failure, alerts and the end go ahead of it.
            Job.OPENING: None if self._was_tried else 0,
            Job.ALERTS: shortest / 2 if self.alerts else None,
            Job.END: 0 if ended and not self.end_is_told else None,
            Job.LIVE: interval if self._shown is not self.state else None,
            Job.RESULTS: 2 * shortest if self.results else None,
            Job.REACTIONS: 2 * shortest if self.watches_reactions and self.place.live_message and not ended else None,
            Job.CLOSING: 0 if self.outdated_messages else None,
        }

    def compose(self, job: Job) -> tuple[Post, Callable[[], None]]:
        """The job's message as of now, and what to call once it has been delivered or refused."""
        state, self._was_tried = self.state, True
        if job is Job.ALERTS:
            alerts = _fitting([embeds.alert(alert, state) for alert in self.alerts[:FIRST_ALERTS]])
            pings = any(alert.level in ("warning", "error") for alert in self.alerts[: len(alerts)])
            if dropped := self.dropped_alerts:
                alerts[-1]["footer"]["text"] += f" · {dropped:,} more alerts were left out"
            post = Post(alerts, notifies=True, pings=pings, nonce=f"{self._salt}a{self._alerts_told}-{len(alerts)}")
            return post, lambda: self._forget_alerts(len(alerts), dropped)
        if job in (Job.END, Job.RESULTS):
            return self._results_post(with_end=job is Job.END)
        post = Post([embeds.live(state)], nonce=f"{self._salt}l{self._live_messages}")
        # If Discord drops a second try as a duplicate, the message has older content and needs an edit.
        shown = state if job is Job.OPENING or self.place.live_message is not None else None
        return self._with_chart(post), lambda: setattr(self, "_shown", shown)

    def abandon_live_message(self, *, is_deleted: bool) -> None:
        """The next turn posts a new one, unless the run has ended: its last message says the same."""
        if self.place.live_message is not None and not is_deleted:
            self.outdated_messages.append(self.place.live_message)
        if self.state.end is not None:
            self._shown = self.state
        self.place.live_message = None
        self._live_messages += 1

    def _results_post(self, *, with_end: bool) -> tuple[Post, Callable[[], None]]:
        state = self.state
        last = [embeds.ending(state)] if with_end else []  # results still waiting ride along with the end
        fitting = _fitting([*last, *(self._embed(*item) for item in self.results.items())])[len(last) :]
        told = list(self.results.items())[: len(fitting)]
        pings = with_end and is_news(state)
        post = Post([*fitting, *last], notifies=pings, pings=pings, nonce=f"{self._salt}end" if with_end else None)
        if with_end and state.end is not None and (error := state.end.error) is not None and error.traceback:
            post.files["traceback.txt"] = error.traceback[-_LONGEST_TRACEBACK:].encode()

        def delivered() -> None:
            self.end_is_told |= with_end
            self.forget_results(told)

        return self._with_chart(post) if with_end else post, delivered

    def _embed(self, title: str, result: Newest) -> embeds.Embed:
        if isinstance(result.event, ev.Sample):
            return embeds.sample(result.event, self.state)
        return embeds.result(title, result.event.metrics, result.event.step, result.merged, self.state)

    def _with_chart(self, post: Post) -> Post:
        if (png := self._chart.png(self.state)) is not None:
            post.files["chart.png"] = png
            post.embeds[-1]["image"] = {"url": "attachment://chart.png"}
        return post

    def _forget_alerts(self, count: int, dropped: int) -> None:
        del self.alerts[:count]
        self._alerts_told += count
        self.dropped_alerts -= dropped


def _fitting(candidates: list[embeds.Embed]) -> list[embeds.Embed]:
    """As many of the first as one message holds, with room for a note."""
    while len(candidates) > _MOST_EMBEDS or sum(map(embeds.length, candidates)) > _MOST_TEXT - 100:
        candidates = candidates[:-1]
    return candidates
