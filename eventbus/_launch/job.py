"""What the supervisor and its job tell each other: an environment variable, and notes in a private folder."""

import contextlib
import json
import os
from typing import Any, NamedTuple

VARIABLE, ID_VARIABLE = "EVENTBUS_JOB", "EVENTBUS_ID"
STACKS = "stacks"
"""The file in the folder where a process that crashes leaves its Python stack."""


class Job(NamedTuple):
    folder: str
    supervisor: int
    file: str
    """The event file."""
    displays: list[str]
    name: str
    is_named: bool
    """The name comes from `--name`, and so wins over one in the script."""
    labels: dict[str, Any]
    """The `group`, `tags` and the like that the command line gives."""
    stand_in: str
    """The id of a placeholder attempt, which the supervisor reports for as long as the job has no attempt of its own.
    """

    def leave_note(self, kind: str, **fields: Any) -> None:
        line = json.dumps({"kind": kind, "pid": os.getpid(), **fields}) + "\n"
        with contextlib.suppress(OSError), open(os.path.join(self.folder, "notes"), "ab", buffering=0) as file:
            file.write(line.encode())

    def notes(self) -> list[dict[str, Any]]:
        with contextlib.suppress(OSError), open(os.path.join(self.folder, "notes"), "rb") as file:
            return [json.loads(line) for line in file if line.endswith(b"}\n")]
        return []

    @property
    def is_supervised(self) -> bool:
        """Whether the supervisor is alive, and on this machine."""
        with contextlib.suppress(OSError):
            os.kill(self.supervisor, 0)
            return os.path.isdir(self.folder)
        return False


def current_job() -> Job | None:
    with contextlib.suppress(KeyError, ValueError, TypeError):
        return Job(**json.loads(os.environ[VARIABLE]))
    return None


def id_from_environment() -> str | None:
    return os.environ.get(ID_VARIABLE, "").strip() or None
