"""The options, and one courier for each URL."""

import os
import re
from dataclasses import KW_ONLY
from typing import Any

from pydantic import ConfigDict, Field, SecretStr
from pydantic.dataclasses import dataclass

from eventbus import events as ev
from eventbus.extending import keep_secret, require
from eventbus.sinks._remote.chat import ChatSink
from eventbus.sinks._remote.courier import Courier
from eventbus.sinks._remote.failures import Unusable

_BETWEEN_URLS = re.compile(r"[\s,]+(?=[a-z0-9]+://)", re.IGNORECASE)
_SCHEME = re.compile(r"[a-z0-9]+://", re.IGNORECASE)


@dataclass(config=ConfigDict(extra="forbid", hide_input_in_errors=True))
class AppriseSink(ChatSink):
    """Alerts and the end, to Slack, Telegram, Teams, email, ntfy or any other service that Apprise knows."""

    urls: SecretStr | None = Field(None, description="Apprise URLs with spaces between them, instead of APPRISE_URLS")
    _: KW_ONLY
    results: bool = Field(False, description="also send evaluations, at most once a minute")

    event_types = (ev.EvalEnd, ev.PredictEnd, ev.Alert)
    min_interval = 1.0
    fields_are_options = True

    def __post_init__(self) -> None:
        require("the apprise sink", "apprise", "apprise", "PIL")
        for url in self._urls():
            keep_secret(url)

    def _urls(self) -> list[str]:
        text = self.urls.get_secret_value() if self.urls else os.environ.get("APPRISE_URLS", "")
        return list(dict.fromkeys(filter(None, _BETWEEN_URLS.split(text.strip()))))

    def check_environment(self) -> None:
        if not self._urls():
            raise Unusable("set APPRISE_URLS, or give a URL as in apprise:ntfy://my-topic")
        if not all(map(_SCHEME.match, self._urls())):
            raise Unusable("an Apprise URL begins with its service, as ntfy://my-topic does")

    def make_couriers(self) -> list[Courier[Any]]:
        from eventbus.sinks.apprise.courier import AppriseCourier

        urls = enumerate(self._urls())
        return [AppriseCourier(url, number, self.bus_context, wants_results=self.results) for number, url in urls]
