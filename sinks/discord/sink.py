"""The options, and the hand-over to the courier."""

import os
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import KW_ONLY
from time import monotonic

from pydantic import ConfigDict, Field, SecretStr, field_validator
from pydantic.dataclasses import dataclass

from eventbus import RunState, Sink
from eventbus import events as ev
from eventbus.extending import require, warn
from eventbus.sinks.discord.embeds import is_worth_a_ping
from eventbus.sinks.discord.settings import find_destination, parse_mentions


@dataclass(config=ConfigDict(extra="forbid", hide_input_in_errors=True))
class DiscordSink(Sink):
    """A live message in a Discord channel, with results, alerts and the end."""

    webhook_url: SecretStr | None = Field(None, description="instead of DISCORD_WEBHOOK_URL")
    _: KW_ONLY
    token: SecretStr | None = Field(None, description="a bot's, instead of DISCORD_TOKEN")
    channel: str | int | None = Field(None, description="the bot's channel by name or id, instead of DISCORD_CHANNEL")
    thread: int | None = Field(None, description="the id of a thread to post in")
    mention: str | int | None = Field(None, description="whom alerts and the end ping, instead of DISCORD_MENTION")
    results: bool = Field(True, description="post evaluations")
    logs: bool = Field(False, description="post training metrics")
    samples: bool = Field(False, description="post prediction samples")
    edit_seconds: float = Field(5.0, gt=0, description="the shortest time between edits")
    stop_users: tuple[int, ...] = Field((), description="ids of the users whose reaction stops the run; needs a bot")

    event_types = (ev.EvalEnd, ev.PredictEnd, ev.Alert, ev.Sample)
    fields_are_options = True

    @field_validator("mention")
    @classmethod
    def _check_mention(cls, mention: str | int | None) -> str | int | None:
        parse_mentions(str(mention or ""))
        return mention

    def __post_init__(self) -> None:
        require("the discord sink", "discord", "discord", "PIL")

    def check_environment(self) -> None:
        self._destination = find_destination(
            self.webhook_url.get_secret_value() if self.webhook_url else "",
            self.token.get_secret_value() if self.token else "",
            str(self.channel or ""),
            self.thread,
            prefers_bot=bool(self.stop_users),
        )

    def open(self) -> None:
        self.check_environment()
        from eventbus.sinks.discord.channel import Channel
        from eventbus.sinks.discord.courier import Courier
        from eventbus.sinks.discord.outbox import Wanted

        is_bot = self._destination.webhook is None
        if self.stop_users and not is_bot:
            warn("remote stop is off: it needs a bot, since a webhook cannot see who reacted")
        self.min_interval = min(2.0, self.edit_seconds / 2)
        self._ends: deque[ev.RunEnd] = deque(maxlen=100)
        self._unsettled: dict[str, threading.Event] = {}
        wanted = Wanted(self.results, self.logs, self.samples, is_bot and bool(self.stop_users), self.edit_seconds)
        mentioned = parse_mentions(str(self.mention or os.environ.get("DISCORD_MENTION", "")))
        self._courier = Courier(Channel(self._destination, *mentioned), wanted, self._answer_reactions)

    def write(self, events: Sequence[ev.Event], state: RunState) -> None:
        if state.end is not None and state.end in self._ends:  # events that follow a run's end
            return
        settled = self._courier.add(events, state)
        self._unsettled = {run: each for run, each in self._unsettled.items() if not each.is_set()}
        if state.end is not None:
            # Long enough for a healthy server. On a shared bus, the courier carries on afterwards.
            settled.wait(self.bus_context.close_seconds * 0.2)
            self._ends.append(state.end)
            if is_worth_a_ping(state):
                self._unsettled[state.run] = settled

    def close(self) -> None:
        deadline = monotonic() + self.bus_context.close_seconds * 0.65  # with the wait in `write`, inside the bus's own
        for settled in self._unsettled.values():
            settled.wait(max(0.0, deadline - monotonic()))
        if missed := self._courier.close():
            warn(f"Discord was not told the end or alerts of {', '.join(missed)}")

    def _answer_reactions(self, state: RunState, users: list[int]) -> str | None:
        allowed = next((user for user in users if user in self.stop_users), None)
        if allowed is None:
            return None
        refusal = self.bus_context.request_stop(state.run)
        return f"User {allowed} asked the run to stop. {refusal or 'It stops after its current step.'}"
