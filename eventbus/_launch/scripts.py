"""Follows the Python scripts that a shell starts, whose ends it may keep to itself."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from eventbus._launch.job import SCRIPTS, Job
from eventbus._support.processes import is_running

_SHELL = re.compile(r"(ba|da|z|k)?sh|.*\.sh")
_PIPE_TO_TEE = re.compile(r"\|&?\s*tee\b")
_LONGEST_SCRIPT = 2**20


@dataclass(eq=False)
class Script:
    pid: int
    began: float
    command: list[str]
    gone_at: float | None = None


class Scripts:
    def __init__(self, job: Job) -> None:
        self.all: list[Script] = []
        self._job = job

    def look(self, now: float) -> None:
        self.all += [Script(**each) for each in self._job.notes(SCRIPTS, after=len(self.all))]
        for script in self.all:
            if script.gone_at is None and not is_running(script.pid):
                script.gone_at = now
                with contextlib.suppress(OSError):
                    script.gone_at = os.path.getmtime(self._job.exit_file(script.pid))

    def main_one(self, began: float, now: float) -> Script | None:
        """The one that took most of the job's time, if it has ended."""
        ended = [(each, each.gone_at - each.began) for each in self.all if each.gone_at is not None]
        return next((each for each, seconds in reversed(ended) if 2 * seconds >= now - began), None)


def may_exit_as_tee(command: Sequence[str]) -> bool:
    """Whether it is a shell whose exit code can be that of `tee`, and not of the program before it."""
    if not _SHELL.fullmatch(os.path.basename(command[0])):
        return False
    texts = list(command)
    for word in command[:2]:
        with contextlib.suppress(OSError, ValueError):
            if word.endswith(".sh") and os.path.getsize(word) < _LONGEST_SCRIPT:
                texts.append(Path(word).read_text())
    text = "\n".join(texts)
    return _PIPE_TO_TEE.search(text) is not None and "pipefail" not in text
