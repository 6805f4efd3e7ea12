"""Keeps each run's figures where Prometheus can scrape them."""

import re
from collections.abc import Sequence

from pydantic import ConfigDict, Field, field_validator
from pydantic.dataclasses import dataclass

from eventbus import RunState, Sink
from eventbus import events as ev
from eventbus.extending import require

_ADDRESS = re.compile(r"(?:\[?(?P<host>[^\[\]]+?)\]?:)?(?P<port>\d{1,5})")


@dataclass(config=ConfigDict(extra="forbid"))
class PrometheusSink(Sink):
    """Progress, leading metrics, alerts and system figures for Prometheus to scrape."""

    port: int | str = Field(8766, description="a port on 127.0.0.1, or an address such as 0.0.0.0:8766")

    event_types = (ev.Alert, ev.SystemStats)
    min_interval = 1.0
    fields_are_options = True

    @field_validator("port")
    @classmethod
    def _check_address(cls, given: int | str) -> int | str:
        if (found := _ADDRESS.fullmatch(str(given))) is None or not 0 < int(found["port"]) < 2**16:
            raise ValueError("it must be a port, or an address such as 0.0.0.0:8766")
        return given

    def __post_init__(self) -> None:
        require("the prometheus sink", "prometheus", "prometheus_client")

    def open(self) -> None:
        from eventbus.sinks.prometheus.exporter import exporter_at

        address = _ADDRESS.fullmatch(str(self.port))
        assert address is not None
        self._exporter = exporter_at(address["host"] or "127.0.0.1", int(address["port"]))

    def write(self, events: Sequence[ev.Event], state: RunState) -> None:
        self._exporter.update(events, state)
