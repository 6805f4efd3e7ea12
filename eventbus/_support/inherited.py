"""What a process inherits from a parent that watches it, such as `eventbus run`."""

import contextlib
import json
import os
from typing import Any, NamedTuple

VARIABLE, ID_VARIABLE = "EVENTBUS_INHERITED", "EVENTBUS_ID"
NO_OUTPUT = "no-output"
"""A file beside the line, by which a script asks the parent to keep none of its output."""


class Inherited(NamedTuple):
    line: str
    """A named pipe, on which the parent wants to hear of each attempt. A temporary record can go beside it."""
    sinks: list[str]
    """Sinks to add to the program's own."""
    name: str
    """For a run that the program does not name."""
    options: dict[str, Any]
    """Options that win over the program's own."""
    command: list[str]
    """What the parent has started."""
    attempt: str
    """The job's first attempt, which is starting until a process takes it."""
    began: float
    starting_file: str
    """Where that attempt is recorded until then."""

    @property
    def taken_file(self) -> str:
        return os.path.join(os.path.dirname(self.starting_file), f".taken-{self.attempt}")

    def take_attempt(self) -> bool:
        """True for one process alone, on whichever host, since a file can be moved only once."""
        try:
            os.rename(self.starting_file, self.taken_file)
        except OSError:
            return False
        return True


def inherited() -> Inherited | None:
    with contextlib.suppress(KeyError, ValueError, TypeError):
        return Inherited(**json.loads(os.environ[VARIABLE]))
    return None


def id_from_environment() -> str | None:
    return os.environ.get(ID_VARIABLE, "").strip() or None
