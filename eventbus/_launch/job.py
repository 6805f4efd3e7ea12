"""The supervisor's private folder, in which each Python process of its job leaves notes."""

import contextlib
import json
import os
from typing import Any, NamedTuple

from eventbus._support.inherited import inherited

LINE, STACKS = "line", "stacks"
"""The job's named pipe, and the file where a process that crashes leaves its Python stack."""


class Job(NamedTuple):
    folder: str

    def leave_note(self, kind: str, **fields: Any) -> None:
        line = json.dumps({"kind": kind, "pid": os.getpid(), **fields}) + "\n"
        with contextlib.suppress(OSError), open(os.path.join(self.folder, "notes"), "ab", buffering=0) as file:
            file.write(line.encode())

    def notes(self) -> list[dict[str, Any]]:
        with contextlib.suppress(OSError), open(os.path.join(self.folder, "notes"), "rb") as file:
            return [json.loads(line) for line in file if line.endswith(b"}\n")]
        return []


def current_job() -> Job | None:
    parent = inherited()
    return None if parent is None else Job(os.path.dirname(parent.line))
