"""What an alert rule is."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict

from eventbus._state.rows import Item
from eventbus.events import Event, Level


class Finding(NamedTuple):
    """The start of an incident or, at the level "info", its end."""

    text: str
    level: Level = "warning"
    step: int | None = None


class Rule:
    """Finds each incident once. It runs on the dispatcher's thread, so it must be quick."""

    name: ClassVar[str]
    only: ClassVar[type[Event] | None] = None
    """If set, the rule is given only the batches that hold this kind of event."""

    class Options(BaseModel):
        model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
        stop: bool = False

    def observe(self, items: Sequence[Item]) -> Iterator[Finding]:
        return iter(())
