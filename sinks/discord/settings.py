"""Works out where to post from the options and the environment."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qs, urlsplit

from eventbus.extending import keep_secret
from eventbus.sinks._remote.failures import Unusable

_WEBHOOK_PATH = re.compile(r"/api(?:/v\d+)?/webhooks/(\d+)/([\w-]+)/?")
_HOST = re.compile(r"(\w+\.)?discord(app)?\.com")
_MENTION = re.compile(r"<@([!&]?)(\d{1,20})>|(\d{1,20})")


@dataclass(frozen=True)
class Destination:
    token: str = field(repr=False)
    webhook: int | None
    """Its id, or None for a bot."""
    channel: str
    thread: int | None


def find_destination(url: str, token: str, channel: str, thread: int | None, *, prefers_bot: bool) -> Destination:
    """Options come before the environment, and a webhook before a bot."""
    if url and "/" not in url:  # "discord:#training"
        url, channel = "", url
    if not (url or token or channel or (prefers_bot and os.environ.get("DISCORD_TOKEN"))):
        url = os.environ.get("DISCORD_WEBHOOK_URL", "")
    if url.strip():
        return _webhook(url.strip(), thread)
    token = (token or os.environ.get("DISCORD_TOKEN", "")).strip()
    channel = str(thread or channel or os.environ.get("DISCORD_CHANNEL", "")).strip()
    keep_secret(token)
    if not token:
        raise Unusable("set DISCORD_WEBHOOK_URL, or DISCORD_TOKEN and DISCORD_CHANNEL")
    if not channel:
        raise Unusable("a bot needs a channel: set DISCORD_CHANNEL to its name or id")
    return Destination(token, None, channel, None)


def _webhook(url: str, thread: int | None) -> Destination:
    # discord.py's own parser refuses a version in the path, and drops the thread.
    parts = urlsplit(url)
    match = _WEBHOOK_PATH.fullmatch(parts.path)
    if match is None:
        raise Unusable("the webhook URL should look like https://discord.com/api/webhooks/<id>/<token>")
    keep_secret(match[2])
    if parts.hostname and not _HOST.fullmatch(parts.hostname):
        raise Unusable(f"a webhook must be at discord.com, not {parts.hostname}; for a proxy, set HTTPS_PROXY")
    in_url = parse_qs(parts.query).get("thread_id", [""])[0]
    return Destination(match[2], int(match[1]), "", thread or (int(in_url) if in_url.isdecimal() else None))


def parse_mentions(text: str) -> tuple[list[int], list[int]]:
    """The ids of the users, and of the roles."""
    users: list[int] = []
    roles: list[int] = []
    for word in text.replace(",", " ").split():
        if (match := _MENTION.fullmatch(word)) is None:
            raise ValueError(f"a mention is a user's id, <@user id> or <@&role id>, not {word!r}")
        number = int(match[2] or match[3])
        if match[1] == "&":
            roles.append(number)
        else:
            users.append(number)
    if len(users) + len(roles) > 20:
        raise ValueError("at most 20 users and roles can be mentioned")
    return users, roles
