"""Asks a job to stop through a small file beside its event file, which needs no network and no common host."""

import contextlib
import os
import stat
import threading
from collections.abc import Callable
from pathlib import Path
from time import monotonic, sleep

from eventbus._record.files import replace_file
from eventbus._support.threads import start_thread
from eventbus._view.paths import file_stem

_ANSWER = "answer: "
HEEDED = "It stops after its current step."


def answered(reply: str) -> str:
    return f"{_ANSWER}{reply}"


def answer_in(text: str) -> str | None:
    return text.removeprefix(_ANSWER).strip() if text.startswith(_ANSWER) else None


def await_answer(read: Callable[[], str], seconds: float, *, pause: float) -> str | None:
    deadline = monotonic() + seconds
    while (answer := answer_in(read())) is None and monotonic() < deadline:
        sleep(pause)
    return answer


class StopRequest:
    def __init__(self, event_file: Path, attempt: str) -> None:
        self._path = event_file.with_name(f".stop-{file_stem(attempt)}")
        self._question = f"stop {attempt}"
        self._replying: threading.Thread | None = None

    def ask(self) -> None:
        replace_file(self._path, self._question.encode(), 0o600)

    def ask_and_wait(self, seconds: float) -> str | None:
        """The job's answer. With none in time, the request stays for the job to find later."""
        self.ask()
        if (answer := await_answer(self._text, seconds, pause=0.05)) is not None:
            self.withdraw()
        return answer

    def _text(self) -> str:
        """A job that ends clears its request away."""
        try:
            return self._path.read_text(encoding="utf-8")
        except FileNotFoundError:
            return answered(HEEDED)
        except OSError:
            return ""

    def heed(self, request_stop: Callable[[], str | None], *, may_wait: bool = False) -> None:
        """In the job. If `request_stop` may wait for other ranks, a thread answers, so that the record goes on."""
        if not os.access(self._path, os.F_OK):
            return
        if not may_wait:
            self._reply(request_stop)
        elif not (self._replying and self._replying.is_alive()):
            self._replying = start_thread("stop-request", lambda: self._reply(request_stop))

    def _reply(self, request_stop: Callable[[], str | None]) -> None:
        """Others may be able to write to the folder, so only a file of our own user counts."""
        with contextlib.suppress(OSError, ValueError):
            status = self._path.lstat()
            is_own = not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
            if is_own and stat.S_ISREG(status.st_mode) and status.st_size < 1000:
                with self._path.open("r+", encoding="utf-8") as file:
                    if os.path.samestat(status, os.fstat(file.fileno())) and file.read() == self._question:
                        reply = request_stop() or HEEDED
                        file.seek(0)
                        file.write(answered(reply).ljust(len(self._question)))

    def withdraw(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()
