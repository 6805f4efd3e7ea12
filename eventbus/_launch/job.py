"""The supervisor's private folder, in which each Python process of its job leaves word of how it ended."""

import contextlib
import json
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from eventbus._support.inherited import inherited

LINE, STACKS = "line", "stacks"
"""The job's named pipe, and the file where a process that crashes leaves its Python stack."""
_SCRIPT_SUFFIXES = (".py", ".sh", ".jl", ".R", ".js", ".lua", ".pl", ".rb")


class Job(NamedTuple):
    folder: str

    def leave_error(self, **fields: Any) -> None:
        line = json.dumps({"pid": os.getpid(), **fields}) + "\n"
        with contextlib.suppress(OSError), open(os.path.join(self.folder, "errors"), "ab", buffering=0) as file:
            file.write(line.encode())

    def errors(self) -> list[dict[str, Any]]:
        with contextlib.suppress(OSError), open(os.path.join(self.folder, "errors"), "rb") as file:
            return [json.loads(line) for line in file if line.endswith(b"}\n")]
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
    return next((each for each in command if each.endswith(_SCRIPT_SUFFIXES)), None)


def current_job() -> Job | None:
    parent = inherited()
    return None if parent is None else Job(os.path.dirname(parent.line))
