"""Makes each delivery to Discord, and gives up on a slow one when an alert or an end is waiting."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any

import discord

from eventbus import RunState, SinkContext
from eventbus import events as ev
from eventbus._view.format import error_text
from eventbus.extending import warn
from eventbus.sinks._remote.courier import Courier
from eventbus.sinks._remote.failures import Refused, TryLater, Unusable
from eventbus.sinks._remote.outbox import URGENT, Job
from eventbus.sinks._remote.service import Service
from eventbus.sinks.discord.channel import Channel, Post
from eventbus.sinks.discord.outbox import DiscordOutbox, Wanted

_FIRST_TIMEOUT_SECONDS, _LONGEST_TIMEOUT_SECONDS = 5.0, 40.0
_LONGEST_WAIT_FOR_A_LAST_EDIT = 2.0
_DELETED, _ARCHIVED, _OLD_MESSAGE_QUOTA = 10008, 50083, 30046
_CHANNEL_IS_GONE = (10003, 10015, 50008, 50027, 160005)


class DiscordCourier(Courier[DiscordOutbox]):
    def __init__(
        self,
        channel: Channel,
        wanted: Wanted,
        context: SinkContext,
        on_reactions: Callable[[RunState, list[int]], str | None],
    ) -> None:
        """`on_reactions` is told who has asked a run to stop, and gives the answer to post, if any."""
        self._channel, self._wanted, self._on_reactions = channel, wanted, on_reactions
        self._timeouts = 0
        self._takes_files = True
        self._loop = asyncio.new_event_loop()
        pause = wanted.edit_seconds / 10
        service = Service("Discord", context.patience_seconds, shortest_pause=pause, longest_pause=60 * pause)
        super().__init__(service, context.memory, "discord")

    def new_outbox(self, state: RunState, told: dict[str, Any]) -> DiscordOutbox:
        return DiscordOutbox(state, told, self._wanted)

    def deliver(self, job: Job, outbox: DiscordOutbox) -> None:
        work = {Job.REACTIONS: self._read_reactions, Job.CLOSING: self._delete_outdated}.get(job)
        try:
            self._loop.run_until_complete(self._within_patience(job, work(outbox) if work else self._post(job, outbox)))
        finally:
            outbox.update_told()

    def disconnect(self) -> None:
        self._loop.run_until_complete(self._channel.disconnect())
        self._loop.close()

    async def _within_patience(self, job: Job, work: Coroutine[Any, Any, None]) -> None:
        """Time each request and not the call, which also sleeps to keep within the rate limit."""
        self._channel.asked_at, began = math.inf, monotonic()
        task = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([task], timeout=0.25))[0]:
                waited = monotonic() - self._channel.asked_at
                patience = min(_FIRST_TIMEOUT_SECONDS * 2**self._timeouts, _LONGEST_TIMEOUT_SECONDS)
                # An edit can be made again at no cost, and a new message only at the risk of a duplicate.
                is_slow = waited > 3.0 if job in (Job.OPENING, Job.RESULTS) else monotonic() - began > 1.0
                if is_slow and job not in URGENT and self.agenda.has_urgent:
                    raise TryLater(0.0)
                if waited > patience:
                    self._timeouts = min(self._timeouts + 1, 3)
                    raise TimeoutError(f"no answer within {patience:g} s")
        finally:
            if not task.done():
                task.cancel()
                await asyncio.wait([task])
                await self._channel.disconnect()
        try:
            task.result()
        except discord.LoginFailure as error:
            raise Unusable(str(error)) from None

    async def _post(self, job: Job, outbox: DiscordOutbox) -> None:
        with self.lock:
            post, delivered = outbox.compose(job)
        place, is_live = outbox.place, job in (Job.OPENING, Job.LIVE)
        try:
            if is_live and place.live_message is not None:
                await self._edit(post, outbox)
            else:
                message = await self._with_files_if_allowed(self._channel.send, post, outbox)
                if is_live:
                    place.live_message = message
        except discord.HTTPException as error:
            if error.status in (401, 403) or error.code in _CHANNEL_IS_GONE:
                raise Unusable(str(error)) from None
            with self.lock:
                delivered()
            raise Refused(error_text(error)) from None
        with self.lock:
            delivered()

    async def _edit(self, post: Post, outbox: DiscordOutbox) -> None:
        try:
            await self._with_files_if_allowed(self._channel.edit, post, outbox)
            return
        except TryLater as limit:
            if not outbox.is_closing or limit.seconds <= _LONGEST_WAIT_FOR_A_LAST_EDIT:
                raise
            is_deleted = False
        except discord.HTTPException as error:
            if error.code == _OLD_MESSAGE_QUOTA and not outbox.is_closing:
                raise TryLater(60.0) from None
            if error.code not in (_DELETED, _ARCHIVED, _OLD_MESSAGE_QUOTA):
                raise
            is_deleted = error.code == _DELETED
        with self.lock:
            outbox.abandon_live_message(is_deleted=is_deleted)
        raise TryLater(0.0)

    async def _with_files_if_allowed(self, send: Callable[..., Any], post: Post, outbox: DiscordOutbox) -> Any:
        """A server can refuse uploads alone. The words matter more than the chart."""
        if not (post.files and self._takes_files):
            return await send(post.without_files(), outbox.place)
        try:
            return await send(post, outbox.place)
        except discord.HTTPException as error:
            if error.status not in (400, 403, 413) or error.code in (_ARCHIVED, _OLD_MESSAGE_QUOTA, *_CHANNEL_IS_GONE):
                raise
            result = await send(post.without_files(), outbox.place)
            self._takes_files = error.status == 413
            self.service.warn_once("files", f"Discord refuses files, so messages go without charts: {error}")
            return result

    async def _delete_outdated(self, outbox: DiscordOutbox) -> None:
        try:
            await self._channel.delete(outbox.outdated_messages[0], outbox.place)
        except discord.HTTPException as error:
            if error.code != _DELETED:
                self.service.warn_once("delete", f"an old Discord message still shows the run as going: {error}")
        del outbox.outdated_messages[0]

    async def _read_reactions(self, outbox: DiscordOutbox) -> None:
        try:
            users = await self._channel.who_asks_to_stop(outbox.place)
        except discord.HTTPException as error:
            if error.code not in (_DELETED, _ARCHIVED):  # the next edit posts it anew
                outbox.watches_reactions = False
                warn(f"remote stop is off; the bot needs Read Message History and Add Reactions: {error}")
            return
        if (answer := self._on_reactions(outbox.state, users)) is not None:
            with self.lock:
                outbox.watches_reactions = False
                outbox.alerts.append(ev.Alert(rule="stop", level="info", text=answer, step=outbox.state.step))
