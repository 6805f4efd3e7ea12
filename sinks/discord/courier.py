"""Delivers the outboxes on a thread of its own, through rate limits and outages."""

import asyncio
import contextlib
import math
import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from time import monotonic
from typing import Any

import discord

from eventbus import RunState
from eventbus import events as ev
from eventbus._view.format import error_text
from eventbus.extending import WarnOnce, start_thread, warn
from eventbus.sinks.discord.channel import CannotEdit, Channel, RateLimited
from eventbus.sinks.discord.outbox import Job, Outbox, Wanted
from eventbus.sinks.discord.settings import Unusable

_URGENT = (Job.ALERTS, Job.END)
_MOST_RUNS = 100
_FIRST_TIMEOUT_SECONDS, _LONGEST_TIMEOUT_SECONDS = 5.0, 40.0
_LONGEST_RETRY_SECONDS = 30.0
_MESSAGE_IS_GONE = (10008, 30046, 50083)  # deleted, too old to edit, or in an archived thread
_CHANNEL_IS_GONE = (10003, 10015, 50008, 50027, 160005)


class _Overtaken(Exception):
    """A slow request has made way for an alert or an end."""


class Courier:
    def __init__(self, channel: Channel, wanted: Wanted, on_reactions: Callable[[RunState, list[int]], str | None]):
        """`on_reactions` is told who has asked a run to stop, and gives the answer to post, if any."""
        self._channel, self._wanted, self._on_reactions = channel, wanted, on_reactions
        self._outboxes: dict[str, Outbox] = {}
        self._waiters: dict[str, threading.Event] = {}
        self._failures = self._timeouts = 0
        self._retry_at = self._limited_until = -math.inf
        self._is_closed = False
        self._warn = WarnOnce()
        self._changed = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(_Inline())
        self._task = self._loop.create_task(self._serve())
        self._thread = start_thread("discord", self._run)

    def add(self, events: Sequence[ev.Event], state: RunState) -> threading.Event:
        """Gives an event that is set once nothing is left to say about this run."""
        settled = threading.Event()
        self._loop.call_soon_threadsafe(self._add, events, state, settled)
        return settled

    def close(self) -> list[str]:
        """Gives the runs whose end or alerts were never delivered."""
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join(0.5)
        outboxes = tuple(self._outboxes.values())
        return [outbox.state.name for outbox in outboxes if not outbox.due_times().keys().isdisjoint(_URGENT)]

    def _add(self, events: Sequence[ev.Event], state: RunState, settled: threading.Event) -> None:
        if self._is_closed:
            settled.set()
            return
        if state.run not in self._outboxes:
            self._outboxes[state.run] = Outbox(state, self._wanted)
            if len(self._outboxes) > _MOST_RUNS:
                self._warn("full", "Discord is too far behind, so it will miss some runs")
                self._forget(next(iter(self._outboxes)))
        self._outboxes[state.run].add(events, state)
        self._waiters[state.run] = settled
        if state.end is not None or any(isinstance(event, ev.Alert) for event in events):
            self._retry_at = min(self._retry_at, monotonic() + 0.5)
        self._changed.set()

    def _forget(self, run: str) -> None:
        self._outboxes.pop(run, None)
        self._waiters.pop(run, threading.Event()).set()

    def _run(self) -> None:
        with contextlib.suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)
        self._loop.run_until_complete(self._channel.disconnect())
        self._loop.close()

    async def _serve(self) -> None:
        while True:
            self._changed.clear()
            now, jobs = monotonic(), self._jobs()
            held_until = max(self._retry_at, self._limited_until)
            due = [(job, outbox) for time, job, outbox in jobs if max(time, held_until) <= now]
            if due:
                await self._attempt(*min(due, key=lambda entry: entry[0]))
                continue
            next_time = max(min((time for time, _, _ in jobs), default=now + 3600), held_until)
            timer = self._loop.call_later(next_time - now, self._changed.set)
            await self._changed.wait()
            timer.cancel()

    def _jobs(self) -> list[tuple[float, Job, Outbox]]:
        jobs = []
        for run, outbox in tuple(self._outboxes.items()):
            times = outbox.due_times()
            jobs += [(time, job, outbox) for job, time in times.items()]
            if not times and outbox.state.end is not None:
                self._forget(run)
        return jobs

    async def _attempt(self, job: Job, outbox: Outbox) -> None:
        try:
            await self._within_patience(job, self._do(job, outbox))
        except _Overtaken:
            pass
        except RateLimited as limit:
            self._limited_until = monotonic() + limit.seconds
        except (Unusable, discord.LoginFailure) as error:
            self._give_up(str(error))
        except Exception as error:
            self._note_failure(error)
        else:
            self._failures = 0
            outbox.mark_done(job, monotonic())

    async def _within_patience(self, job: Job, work: Coroutine[Any, Any, None]) -> None:
        """Time each request and not the call, which also sleeps to keep within the rate limit."""
        self._channel.asked_at = math.inf
        task = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([task], timeout=0.25))[0]:
                patience = min(_FIRST_TIMEOUT_SECONDS * 2**self._timeouts, _LONGEST_TIMEOUT_SECONDS)
                urgent = [(other, box) for _, other, box in self._jobs() if other in _URGENT]
                if any(box.state.end is not None for _, box in urgent):  # the exit's deadline is near
                    patience = _FIRST_TIMEOUT_SECONDS
                waited = monotonic() - self._channel.asked_at
                # An edit can be made again at no cost, and a new message only at the risk of a duplicate.
                if urgent and job not in _URGENT and waited > (1.0 if job is Job.LIVE else 3.0):
                    raise _Overtaken
                if waited > patience:
                    self._timeouts = min(self._timeouts + 1, 3)
                    raise TimeoutError(f"no answer within {patience:g} s")
        finally:
            if not task.done():
                task.cancel()
                await asyncio.wait([task])
                await self._channel.disconnect()
        task.result()

    async def _do(self, job: Job, outbox: Outbox) -> None:
        if job is Job.REACTIONS:
            await self._read_reactions(outbox)
            return
        post, delivered = outbox.compose(job)
        place, is_live = outbox.place, job in (Job.OPENING, Job.LIVE)
        try:
            if is_live and place.live_message is not None:
                await self._channel.edit(post, place)
            else:
                message = await self._channel.send(post, place)
                place.live_message = message if is_live else place.live_message
        except (CannotEdit, discord.HTTPException) as error:
            if is_live and place.live_message is not None and _is_message_gone(error):
                outbox.abandon_live_message()
                await self._do(job, outbox)
                return
            self._refused(error)
        delivered()

    def _refused(self, error: Exception) -> None:
        if isinstance(error, discord.HTTPException) and (error.status in (401, 403) or error.code in _CHANNEL_IS_GONE):
            raise Unusable(str(error)) from None
        self._warn("refused", f"Discord refused a message, which is dropped: {error_text(error)}")

    async def _read_reactions(self, outbox: Outbox) -> None:
        try:
            users = await self._channel.who_asks_to_stop(outbox.place)
        except discord.HTTPException as error:
            if not _is_message_gone(error):  # the next edit posts it anew
                outbox.watches_reactions = False
                warn(f"remote stop is off; the bot needs Read Message History and Add Reactions: {error}")
            return
        if (answer := self._on_reactions(outbox.state, users)) is not None:
            outbox.watches_reactions = False
            outbox.alerts.append(ev.Alert(rule="stop", level="info", text=answer, step=outbox.state.step))

    def _note_failure(self, error: Exception) -> None:
        if not self._failures:
            warn(f"Discord cannot be reached; training goes on, and we keep trying: {error_text(error)}")
        self._failures += 1
        is_ending = any(outbox.state.end is not None for outbox in self._outboxes.values()) and self._failures < 60
        pause = min(self._wanted.edit_seconds / 10 * 2 ** min(self._failures, 12), _LONGEST_RETRY_SECONDS)
        self._retry_at = monotonic() + (min(pause, 1.0) if is_ending else pause)

    def _give_up(self, cause: str) -> None:
        # Discord bans an address that keeps sending refused requests, and a cluster may share one.
        warn(f"Discord is off for good, and training goes on without it: {cause}")
        self._is_closed = True
        for run in tuple(self._outboxes):
            self._forget(run)


def _is_message_gone(error: Exception) -> bool:
    return isinstance(error, CannotEdit) or getattr(error, "code", None) in _MESSAGE_IS_GONE


class _Inline(ThreadPoolExecutor):
    """Host lookups run in the loop's executor, and at exit no pool takes work any more."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        future: Future[Any] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future
