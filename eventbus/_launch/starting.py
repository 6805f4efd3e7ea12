"""Records the job's first attempt as starting, until one of its processes takes that over."""

import contextlib
import os
import shutil
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from eventbus import events as ev
from eventbus._launch.job import script_of
from eventbus._record.code import keep_code
from eventbus._record.writing import encode, heartbeat
from eventbus._run.origin import find_origin
from eventbus._support.command_settings import settings_in
from eventbus._support.inherited import Inherited, id_from_environment


class StartingFile:
    def __init__(self, job: Inherited) -> None:
        self._job = job
        start = ev.RunStart(
            run=job.attempt,
            id=id_from_environment() or job.attempt,
            time=job.began,
            name=job.name,
            config=settings_in(job.command),
            host=socket.gethostname(),
            pid=os.getpid(),
            origin=find_origin(with_git=False, command=job.command),
            is_starting=True,
            **{name: job.options[name] for name in ("group", "tags") if name in job.options},
        )
        self._is_taken = False
        self.append([start], job.began)

    @property
    def is_taken(self) -> bool:
        """A file that is merely gone may have been cleared away with last week's logs."""
        with contextlib.suppress(OSError):
            os.unlink(self._job.taken_file)
            self._is_taken = True
        return self._is_taken

    def append(self, events: Sequence[ev.Event], now: float) -> None:
        """With no events, it leaves a heartbeat. It never makes the file, which a process may have just taken."""
        with contextlib.suppress(OSError), open(self._job.starting_file, "ab", opener=_without_making) as file:
            file.write(encode(events) or heartbeat(self._job.attempt, now))


def kept_code_of(job: Inherited) -> Path:
    """Stands for the attempt's file, which does not exist yet."""
    return Path(job.line).with_name("start.jsonl")


def keep_commands_code(job: Inherited) -> None:
    """Now, before anybody edits it. It is used only if no process of the job has a run of its own."""
    is_our_python = shutil.which(job.command[0]) == sys.executable
    keep_code(kept_code_of(job), script_of(job.command), with_packages=is_our_python)


def _without_making(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_CREAT)
