"""Talks to one service through Apprise."""

import re
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import apprise

from eventbus._view import chart
from eventbus._view import format as fmt
from eventbus.sinks._remote.failures import Outage, Unusable
from eventbus.sinks.apprise.messages import Message

_BLANK = "\u200b"
# Several services read markup even in what Apprise sends as plain text, and no escape works in all of them.
_LOOK_ALIKES = str.maketrans("*`~|", "∗ˋ∼∣")
_OUTER_UNDERSCORES = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
_OPENS_MARKUP = re.compile(r"[@<&]|\](?=[(\[:])|:(?=//)|^ *(?=[#>+-])", re.MULTILINE)


def inert(text: str) -> str:
    """Return text that looks the same, but cannot mention anyone or be read as Markdown or a link."""
    return _OPENS_MARKUP.sub(rf"\g<0>{_BLANK}", _OUTER_UNDERSCORES.sub("ˍ", text.translate(_LOOK_ALIKES)))


class AppriseClient:
    def __init__(self, url: str) -> None:
        self._apprise = apprise.Apprise()
        if not self._apprise.add(url):
            raise Unusable("Apprise cannot use the URL; `apprise --details` lists each service's form")
        self._service = self._apprise[0]
        self._service.overflow_mode = apprise.OverflowMode.TRUNCATE  # split, one message could become many
        self._secrets = sorted(re.findall(r"[^/:@?&=,]{4,}", url.partition("://")[2]), key=len, reverse=True)
        self._has_reached_someone = False
        self._watch_deliveries(self._service)

    def _watch_deliveries(self, service: Any) -> None:
        """Apprise gives one result for all the recipients of a URL. But most services mark each that they reach."""
        mark_delivered = service.mark_delivered

        def note(key: object, per_message: bool = False) -> None:
            self._has_reached_someone |= not per_message  # which is set for an icon that goes ahead of the text
            mark_delivered(key, per_message)

        service.mark_delivered = note

    def notify(self, message: Message) -> str | None:
        """Raises `Outage` if nobody got it. If only some did, it returns the reason, as a retry would repeat it."""
        self._has_reached_someone = False
        body = "\n".join(message.lines)
        is_email = type(self._service).__name__ == "NotifyEmail"  # it has no mentions, and plain text stays plain
        with tempfile.TemporaryDirectory() as folder:
            picture = Path(folder, "chart.png")
            if message.charts and self._service.attachment_support:
                picture.write_bytes(chart.draw(message.charts, chart.MESSAGE_INCHES))
            result = self._apprise.notify(
                body if is_email else inert(body),
                message.title if is_email else inert(message.title),
                message.kind,
                body_format=apprise.NotifyFormat.TEXT,
                attach=str(picture) if picture.exists() else None,
            )
        if result:
            return None
        reason = self._masked(" ".join(entry.message for entry in result.logs())) or "it gave no reason"
        if not self._has_reached_someone:
            raise Outage(reason)
        return reason

    def _masked(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***").replace(unquote(secret), "***")
        return fmt.excerpt(text, 300)
