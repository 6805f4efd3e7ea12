"""Turns events into lines."""

import json
from collections.abc import Iterable

from eventbus._recording.lines import LONGEST_LINE
from eventbus.events import Event, Message, RunStart

HEARTBEAT_SECONDS = 5.0
SILENCE_SECONDS = 120.0
"""After this long with no line, a writer is taken for dead."""
_NO_TOTALS = {"totals"}


def encode(events: Iterable[Event]) -> bytes:
    lines = list(map(_line, events))
    return b"\n".join(lines) + b"\n" if lines else b""


def heartbeat(run: str, time: float) -> bytes:
    """No event, only a sign that the process lives."""
    return json.dumps({"kind": "heartbeat", "run": run, "time": time}, separators=(",", ":")).encode() + b"\n"


def _line(event: Event) -> bytes:
    lacks_totals = event.__dict__.get("totals", True) is None
    line = event.__pydantic_serializer__.to_json(event, exclude=_NO_TOTALS if lacks_totals else None)
    return line if len(line) <= LONGEST_LINE else _line(_stand_in(event))


def _stand_in(event: Event) -> Event:
    """No reader would take the line, and so neither the rest of the file."""
    if isinstance(event, RunStart):
        return event.model_copy(update={"config": {"...": "too large to record"}})
    place = event.model_dump(include={"run", "time", "step", "epoch", "rank"})
    return Message(**place, level="warning", text=f"a {event.kind} event was too large to record")
