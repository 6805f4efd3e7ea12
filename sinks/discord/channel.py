"""Posts and edits through discord.py, as a webhook or as a bot, over REST alone."""

import io
import logging
import math
import urllib.request
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import discord

from eventbus import __version__
from eventbus.extending import redact
from eventbus.sinks._remote.failures import TryLater, Unusable
from eventbus.sinks.discord.embeds import Embed
from eventbus.sinks.discord.settings import Destination

STOP = "🛑"
_USER_AGENT = f"DiscordBot (https://pypi.org/project/training-eventbus, {__version__})"
_FORUM_NEEDS_THREAD = 220001
_TEXT_CHANNELS = (0, 5)  # a guild's, and its announcements


@dataclass
class Post:
    embeds: list[Embed]
    files: dict[str, bytes] = field(default_factory=dict)
    notifies: bool = False
    pings: bool = False
    nonce: str | None = None
    """The same for every try, so that Discord can drop a bot's duplicates."""

    def without_files(self) -> "Post":
        embeds = [{name: part for name, part in embed.items() if name != "image"} for embed in self.embeds]
        return replace(self, embeds=embeds, files={})


@dataclass
class Place:
    """Where one run's messages are."""

    title: str
    thread: int | None = None
    live_message: int | None = None


class Channel:
    """Makes one try at each call. discord.py would retry for up to half a minute, with stale content."""

    def __init__(self, destination: Destination, users: list[int], roles: list[int]) -> None:
        self.asked_at = math.inf
        """When the request that now awaits its answer was sent."""
        self._destination = destination
        self._mention = " ".join([*(f"<@{user}>" for user in users), *(f"<@&{role}>" for role in roles)])
        self._mentioned = discord.AllowedMentions(
            everyone=False, users=list(map(discord.Object, users)), roles=list(map(discord.Object, roles))
        )
        self._channel_id = int(destination.channel) if destination.channel.isdecimal() else None
        self._client: discord.Client | None = None
        self._session: aiohttp.ClientSession | None = None
        self._target: Any = None
        self._limited_until: dict[str, float] = {}
        """By HTTP method, which tells our routes apart. A global limit is under ""."""

    async def send(self, post: Post, place: Place) -> int:
        target = await self._connect()
        pings = post.pings and bool(self._mention)

        def content() -> dict[str, Any]:
            return {
                "content": self._mention if pings else None,
                "embeds": list(map(discord.Embed.from_dict, post.embeds)),
                "files": _files(post),
                "silent": not post.notifies,
                "allowed_mentions": self._mentioned if pings else discord.AllowedMentions.none(),
            }

        if self._destination.webhook is None:
            return int((await target.send(**content(), nonce=post.nonce)).id)
        try:
            return int((await target.send(**content(), **self._thread(place), wait=True)).id)
        except discord.HTTPException as error:
            if error.code != _FORUM_NEEDS_THREAD:
                raise
        message = await target.send(**content(), thread_name=place.title, wait=True)
        place.thread = message.channel.id
        return int(message.id)

    async def edit(self, post: Post, place: Place) -> None:
        target = await self._connect()
        content = {
            "embeds": list(map(discord.Embed.from_dict, post.embeds)),
            "attachments": _files(post),
            "allowed_mentions": discord.AllowedMentions.none(),
        }
        if self._destination.webhook is None:
            await target.get_partial_message(place.live_message).edit(**content)
        else:
            await target.edit_message(place.live_message, **content, **self._thread(place))

    async def delete(self, message: int, place: Place) -> None:
        target = await self._connect()
        if self._destination.webhook is None:
            await target.get_partial_message(message).delete()
        else:
            await target.delete_message(message, **self._thread(place))

    async def who_asks_to_stop(self, place: Place) -> list[int]:
        """Offers the stop reaction on the live message, and gives the users who have added it."""
        message = await (await self._connect()).fetch_message(place.live_message)
        reaction = next((each for each in message.reactions if each.emoji == STOP), None)
        if reaction is None or not reaction.me:
            await message.add_reaction(STOP)
        if reaction is None or reaction.count <= reaction.me:
            return []
        kinds = [None, discord.ReactionType.burst] if reaction.burst_count else [None]
        return [user.id for kind in kinds async for user in reaction.users(limit=200, type=kind)]

    def _thread(self, place: Place) -> dict[str, Any]:
        thread = place.thread or self._destination.thread
        return {} if thread is None else {"thread": discord.Object(thread)}

    async def _connect(self) -> Any:
        if self._target is not None:
            return self._target
        await self.disconnect()
        trace, destination = self._trace(), self._destination
        client = self._client = discord.Client(intents=discord.Intents(guilds=True), proxy=_proxy(), http_trace=trace)
        if destination.webhook is not None:
            session = self._session = aiohttp.ClientSession(
                headers={"User-Agent": _USER_AGENT}, trust_env=True, trace_configs=[trace]
            )
            # Without a client, discord.py 2.7 fails to parse a message that has a reaction.
            self._target = discord.Webhook.partial(
                destination.webhook, destination.token, session=session, client=client
            )
        else:
            await client.login(destination.token)
            self._channel_id = self._channel_id or await _find_channel(client, destination.channel)
            self._target = client.get_partial_messageable(self._channel_id)
        return self._target

    async def disconnect(self) -> None:
        """Also after a cancelled call, which can leave a client's locks held."""
        client, session = self._client, self._session
        self._client = self._session = self._target = None
        if session is not None:
            await session.close()
        if client is not None:
            await client.http.close()

    def _trace(self) -> aiohttp.TraceConfig:
        async def asked(_session: Any, _context: Any, details: Any) -> None:
            seconds = max(self._limited_until.get(route, 0.0) for route in ("", details.method)) - monotonic()
            if seconds > 0:
                raise TryLater(seconds)
            self.asked_at = monotonic()

        async def answered(_session: Any, _context: Any, details: Any) -> None:
            response = details.response
            await response.read()
            self.asked_at = math.inf
            if response.status == 429:
                body = await response.json() if response.content_type == "application/json" else {}
                seconds = float(body.get("retry_after") or response.headers.get("Retry-After", 5))
                # An answer that is not Discord's own JSON is Cloudflare's, and is about our address.
                self._limited_until["" if body.get("global", not body) else details.method] = monotonic() + seconds
                raise TryLater(seconds)
            if response.status >= 500:
                raise ConnectionError(f"the server answered {response.status}")

        trace = aiohttp.TraceConfig()
        trace.on_request_start.append(asked)
        trace.on_request_end.append(answered)
        return trace


def _files(post: Post) -> list[discord.File]:
    return [discord.File(io.BytesIO(data), name) for name, data in post.files.items()]


def _proxy() -> str | None:
    """A bot's client ignores the environment."""
    api = urlsplit(discord.http.Route.BASE)
    return None if urllib.request.proxy_bypass(api.hostname or "") else urllib.request.getproxies().get(api.scheme)


async def _find_channel(client: discord.Client, name: str) -> int:
    name = name.removeprefix("#").lower()
    found = {
        int(channel["id"]): guild.name
        async for guild in client.fetch_guilds(limit=None)
        # Unparsed, because discord.py raises if the guild has any channel of a type that is newer than it is.
        for channel in await client.http.get_all_guild_channels(guild.id)
        if channel["type"] in _TEXT_CHANNELS and channel["name"].lower() == name
    }
    if not found:
        raise Unusable(f"the bot sees no text channel named #{name}")
    if len(found) > 1:
        choices = ", ".join(f"{number} in {guild}" for number, guild in found.items())
        raise Unusable(f"#{name} is ambiguous, so give its id: {choices}")
    return next(iter(found))


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), None
    return True


# Its debug log has the webhook's token, and it warns about voice support, which nothing here uses.
logging.getLogger("discord.webhook.async_").addFilter(_redact_record)
logging.getLogger("discord.client").addFilter(lambda record: "voice will NOT be supported" not in str(record.msg))
