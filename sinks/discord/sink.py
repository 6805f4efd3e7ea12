"""The options, and the hand-over to the courier."""

import os
import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

from pydantic import ConfigDict, Field, SecretStr, field_validator
from pydantic.dataclasses import dataclass

from eventbus import RunState
from eventbus import events as ev
from eventbus.extending import require, warn
from eventbus.sinks._remote.chat import ChatSink
from eventbus.sinks._remote.courier import Courier
from eventbus.sinks.discord.settings import find_destination, parse_mentions


@dataclass(config=ConfigDict(extra="forbid", hide_input_in_errors=True))
class DiscordSink(ChatSink):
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

    def prepare_run(self, run: str) -> str | None:
        """The API's address, in case the program has pointed discord.py at a proxy or a stand-in."""
        http = sys.modules.get("discord.http")
        return None if http is None else str(http.Route.BASE)

    def write(self, events: Sequence[ev.Event], state: RunState) -> None:
        if address := self.bus_context.prepared.get(state.run):
            sys.modules["discord.http"].Route.BASE = address
        super().write(events, state)

    def make_couriers(self) -> list[Courier[Any]]:
        from eventbus.sinks.discord.channel import Channel
        from eventbus.sinks.discord.courier import DiscordCourier
        from eventbus.sinks.discord.outbox import Wanted

        is_bot = self._destination.webhook is None
        if self.stop_users and not is_bot:
            warn("remote stop is off: it needs a bot, since a webhook cannot see who reacted")
        self.min_interval = min(2.0, self.edit_seconds / 2)
        wanted = Wanted(self.results, self.logs, self.samples, is_bot and bool(self.stop_users), self.edit_seconds)
        mentioned = parse_mentions(str(self.mention or os.environ.get("DISCORD_MENTION", "")))
        return [
            DiscordCourier(Channel(self._destination, *mentioned), wanted, self.bus_context, self._answer_reactions)
        ]

    def _answer_reactions(self, state: RunState, users: list[int]) -> str | None:
        allowed = next((user for user in users if user in self.stop_users), None)
        if allowed is None:
            return None
        refusal = self.bus_context.request_stop(state.run)
        return f"User {allowed} asked the run to stop. {refusal or 'It stops after its current step.'}"
