"""The supervisor's private folder, in which each Python process of its job leaves word of how it ended."""

import contextlib
import json
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from eventbus._support.inherited import inherited

LINE, STACKS = "line", "stacks"
"""The job's named pipe, and the file where a process that crashes leaves its Python stack."""
ERRORS, SCRIPTS = "errors", "scripts"
"""The kinds of notes: of uncaught exceptions, and of Python processes that no other Python has started."""
IN_SCRIPT_VARIABLE = "EVENTBUS_IN_SCRIPT"
_SCRIPT_SUFFIXES = (".py", ".sh", ".jl", ".R", ".js", ".lua", ".pl", ".rb")


class Job(NamedTuple):
    folder: str

    def leave_note(self, kind: str, **fields: Any) -> None:
        line = json.dumps({"pid": os.getpid(), **fields}) + "\n"
        with contextlib.suppress(OSError), open(os.path.join(self.folder, kind), "ab", buffering=0) as file:
            file.write(line.encode())

    def notes(self, kind: str, after: int = 0) -> list[dict[str, Any]]:
        with contextlib.suppress(OSError), open(os.path.join(self.folder, kind), "rb") as file:
            return [json.loads(line) for line in file.readlines()[after:] if line.endswith(b"}\n")]
        return []

    def exit_file(self, pid: int) -> str:
        """It holds one byte, the exit code. Only a process's parent gets that from the system."""
        return os.path.join(self.folder, f"exit-{pid}")

    def has_left_word(self, pid: int) -> bool:
        return os.path.exists(self.exit_file(pid))

    def exit_code(self, pid: int) -> int | None:
        with contextlib.suppress(OSError, IndexError), open(self.exit_file(pid), "rb") as file:
            return file.read(1)[0]
        return None


def script_of(command: Sequence[str]) -> str | None:
    words = [word for each in command for word in ([each] if os.path.isfile(each) else each.split())]  # as in `sh -c`
    return next((each for each in words if each.endswith(_SCRIPT_SUFFIXES)), None)


def current_job() -> Job | None:
    parent = inherited()
    return None if parent is None else Job(os.path.dirname(parent.line))
