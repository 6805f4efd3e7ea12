"""Watch a training run from any framework, without hurting it.

with eventbus.track("digits") as run:
    for batch in run.batches(loader):
        run.step(loss=train_on(batch))
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"

__all__ = [
    "Bus",
    "LogHandler",
    "Run",
    "RunState",
    "Session",
    "Sink",
    "SinkContext",
    "attach",
    "events",
    "read_events",
    "read_metrics",
    "read_runs",
    "register_sink",
    "show",
    "track",
]

# Each name is imported when it is first used, so that `eventbus run` starts its command at once.
_HOMES = {
    "Bus": "_bus.bus",
    "LogHandler": "_run.log_handler",
    "Run": "adapters.loop",
    "RunState": "_state.snapshot",
    "Session": "_run.session",
    "Sink": "_bus.sink",
    "SinkContext": "_bus.context",
    "attach": "adapters._attach",
    "read_events": "_record.decoding",
    "read_metrics": "_record.table",
    "read_runs": "_browse.listing",
    "register_sink": "_bus.registry",
    "show": "_browse.notebook",
    "track": "adapters.loop",
}

if TYPE_CHECKING:
    from eventbus import events
    from eventbus._browse.listing import read_runs
    from eventbus._browse.notebook import show
    from eventbus._bus.bus import Bus
    from eventbus._bus.context import SinkContext
    from eventbus._bus.registry import register_sink
    from eventbus._bus.sink import Sink
    from eventbus._record.decoding import read_events
    from eventbus._record.table import read_metrics
    from eventbus._run.log_handler import LogHandler
    from eventbus._run.session import Session
    from eventbus._state.snapshot import RunState
    from eventbus.adapters._attach import attach
    from eventbus.adapters.loop import Run, track
else:

    def __getattr__(name: str) -> object:
        if name == "events":
            return import_module("eventbus.events")
        if name not in _HOMES:
            raise AttributeError(f"module 'eventbus' has no attribute {name!r}")
        return getattr(import_module(f"eventbus.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
