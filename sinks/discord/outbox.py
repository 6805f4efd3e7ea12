"""Turns what one run has yet to say into Discord's messages."""

import secrets
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from eventbus import RunState
from eventbus import events as ev
from eventbus._view.chart import MESSAGE_INCHES, LiveChart
from eventbus.sinks._remote.outbox import Job, Newest, Outbox, is_news
from eventbus.sinks.discord import embeds
from eventbus.sinks.discord.channel import Place, Post
from eventbus.sinks.discord.text import plain

_MOST_TEXT, _MOST_EMBEDS = 6000, 10
_MOST_ALERTS_BEFORE_THE_END = 30
_LONGEST_EDIT_SECONDS = 300.0
_LONGEST_TRACEBACK = 1_000_000


class Wanted(NamedTuple):
    results: bool
    logs: bool
    samples: bool
    reactions: bool
    edit_seconds: float


class DiscordOutbox(Outbox):
    def __init__(self, state: RunState, told: dict[str, Any], wanted: Wanted) -> None:
        super().__init__(state, told, wants_results=wanted.results)
        self.place = Place(plain(state.name, 90), told.get("thread"), told.get("live_message"))
        self.watches_reactions = told.get("watches_reactions", wanted.reactions)
        self.outdated_messages: list[int] = list(told.get("outdated_messages", ()))
        """Live messages that take no more edits. They are deleted, or they would show a running job for ever."""
        self._wanted = wanted
        self._chart = LiveChart(MESSAGE_INCHES)
        self._shown: RunState | None = None
        self._salt = self.told.setdefault("salt", secrets.token_hex(5))
        self._abandoned = told.get("abandoned", 0)
        self._was_tried = bool(told)

    def update_told(self) -> None:
        self.told.update(
            thread=self.place.thread,
            live_message=self.place.live_message,
            outdated_messages=list(self.outdated_messages),
            abandoned=self._abandoned,
            watches_reactions=self.watches_reactions,
        )
        if self._shown is not None and self._shown.end is not None:
            self.told["shows_end"] = True

    def add(self, events: Sequence[ev.Event], state: RunState) -> None:
        if self._wanted.logs and state.training and (state.step != self.state.step or self._shown is None):
            self.keep("Training", ev.Log(step=state.step, time=0, metrics=dict(state.training)), counts=False)
        super().add(events, state)
        for event in events:
            if isinstance(event, ev.Sample) and self._wanted.samples:
                self.keep("Sample", event, counts=False)

    def gaps(self) -> dict[Job, float]:
        shortest, gaps = self._wanted.edit_seconds, dict[Job, float]()
        # The live message goes first on its first try. After a failure, alerts and the end go ahead of it.
        if not self._was_tried:
            gaps[Job.OPENING] = 0
        if self.state.end is not None and not self.told["end"]:
            gaps[Job.END] = 0
        if self.alerts and not (Job.END in gaps and len(self.alerts) > _MOST_ALERTS_BEFORE_THE_END):
            gaps[Job.ALERTS] = shortest / 2
        if self._shown is not self.state and not self.told.get("shows_end"):
            gaps[Job.LIVE] = max(shortest, min(self.state.elapsed / 30, _LONGEST_EDIT_SECONDS))
        if self.results:
            gaps[Job.RESULTS] = 2 * shortest
        if self.watches_reactions and self.place.live_message and not self.is_closing:
            gaps[Job.REACTIONS] = 2 * shortest
        if self.outdated_messages:
            gaps[Job.CLOSING] = 0
        return gaps

    def compose(self, job: Job) -> tuple[Post, Callable[[], None]]:
        """The job's message as of now, and what to call once it has been delivered or refused."""
        state, self._was_tried = self.state, True
        if job is Job.ALERTS:
            alerts = _fitting([embeds.alert(alert, state) for alert in islice(self.alerts, _MOST_EMBEDS)])
            pings = any(alert.level in ("warning", "error") for alert in islice(self.alerts, len(alerts)))
            post = Post(alerts, notifies=True, pings=pings, nonce=f"{self._salt}a{self.told['alerts']}-{len(alerts)}")
            return post, lambda: self.forget_alerts(len(alerts))
        if job in (Job.END, Job.RESULTS):
            return self._results_post(with_end=job is Job.END)
        post = Post([embeds.live(state)], nonce=f"{self._salt}l{self._abandoned}")
        # If Discord drops a second try as a duplicate, the message has older content and needs an edit.
        shown = state if job is Job.OPENING or self.place.live_message is not None else None
        return self._with_chart(post), lambda: setattr(self, "_shown", shown)

    def abandon_live_message(self, *, is_deleted: bool) -> None:
        """The next turn posts a new one, unless the run has ended: its last message says the same."""
        if self.place.live_message is not None and not is_deleted:
            self.outdated_messages.append(self.place.live_message)
        if self.is_closing:
            self._shown = self.state
        self.place.live_message = None
        self._abandoned += 1

    def _results_post(self, *, with_end: bool) -> tuple[Post, Callable[[], None]]:
        state = self.state
        last = [embeds.ending(state)] if with_end else []  # results still waiting ride along with the end
        waiting = [self._embed(*item) for item in islice(self.results.items(), _MOST_EMBEDS)]
        fitting = _fitting([*last, *waiting])[len(last) :]
        told = list(self.results.items())[: len(fitting)]
        pings = with_end and is_news(state)
        post = Post([*fitting, *last], notifies=pings, pings=pings, nonce=f"{self._salt}end" if with_end else None)
        if with_end and state.end is not None and (error := state.end.error) is not None and error.traceback:
            post.files["traceback.txt"] = error.traceback[-_LONGEST_TRACEBACK:].encode()

        def delivered() -> None:
            self.told["end"] |= with_end
            self.forget_results(told)

        if with_end:
            post = self._with_chart(post)
        return post, delivered

    def _embed(self, title: str, result: Newest) -> embeds.Embed:
        if isinstance(result.event, ev.Sample):
            return embeds.sample(result.event, self.state)
        return embeds.result(title, result.event, result.merged, self.state)

    def _with_chart(self, post: Post) -> Post:
        if (png := self._chart.png(self.state)) is not None:
            post.files["chart.png"] = png
            post.embeds[-1]["image"] = {"url": "attachment://chart.png"}
        return post


def _fitting(candidates: list[embeds.Embed]) -> list[embeds.Embed]:
    """As many of the first as one message holds."""
    while len(candidates) > _MOST_EMBEDS or sum(map(embeds.length, candidates)) > _MOST_TEXT:
        candidates = candidates[:-1]
    return candidates
