"""The base of the built-in sinks, whose dataclass fields are their options."""

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict, SecretStr

from eventbus._delivery.sink import Sink

OPTIONS = ConfigDict(extra="forbid", hide_input_in_errors=True)


class BusLink(NamedTuple):
    """What a built-in sink may know of its bus."""

    close_seconds: float
    displays: int
    """How many sinks show the run on the user's screen."""
    request_stop: Callable[[str], str | None]
    """Takes a run's id, and gives the reason if the request cannot be heeded."""


@dataclasses.dataclass
class BuiltinSink(Sink):
    """Keeps only options until `open`, so that it pickles and compares as its configuration."""

    def _connect(self, link: BusLink) -> None:
        self._link = link

    def _check_environment(self) -> None:
        """Raise a ValueError if the sink cannot work here."""

    def _file_for(self, name: str) -> Path | None:
        """Where it writes a run of this name, if it writes files."""
        return None

    def _options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __copy__(self) -> "BuiltinSink":
        return type(self)(**self._options())

    def __deepcopy__(self, memo: dict[int, Any]) -> "BuiltinSink":
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        # A secret may go to a child process that is being spawned, and never into a checkpoint.
        context = sys.modules.get("multiprocessing.context")
        if context is not None and context.get_spawning_popen() is not None:
            return self._options()
        return {name: None if isinstance(value, SecretStr) else value for name, value in self._options().items()}

    def __setstate__(self, options: dict[str, Any]) -> None:
        vars(self).update(options)
        self.__post_init__()

    def __post_init__(self) -> None:
        """Check what the option types cannot, such as that a package is installed."""
