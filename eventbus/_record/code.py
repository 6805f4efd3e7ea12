"""Keeps an attempt's code beside its event file: the script, the diff of tracked files, and the installed versions.

The caller only reads the script and starts git. One background thread masks and writes, each file whole or not at all.
"""

import atexit
import contextlib
import os
import shutil
import sys
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from time import monotonic

from eventbus._record.code_texts import DIFF_BYTES, SCRIPT_BYTES, diff_text, packages_text, script_text
from eventbus._record.files import replace_file
from eventbus._state.attempts import Attempt
from eventbus._support.git import Diff, checkout_of
from eventbus._support.program import working_folder
from eventbus._support.secrets import keep_environment_secret
from eventbus._support.threads import Latch, start_thread
from eventbus._support.warn import Guard

SCRIPT, PACKAGES, DIFF = KEPT_SUFFIXES = ".script.txt", ".packages.txt", ".diff"
_GIT_SECONDS, _GIT_BYTES = 60.0, 16 * DIFF_BYTES
_SECONDS_REUSED, _SECONDS_AWAITED = 5.0, 2.0
_guard = Guard("keeping the code")


def keep_code(attempt_file: Path, script: str | os.PathLike[str] | None, *, with_packages: bool) -> None:
    """Call it as the attempt starts. It does not raise, and waits for neither git nor the record's disk.

    `with_packages` says that this interpreter's packages are the job's.
    """
    with _guard:
        _keeper.keep(attempt_file.absolute(), os.path.abspath(script) if script else None, with_packages)


def wait_for_code() -> None:
    """Give the files up to 2 s to be written, as the program may go on to move or remove their folder."""
    _keeper.wait()


def move_code(old_attempt_file: Path, new_attempt_file: Path) -> None:
    """Follow an event file that has moved."""
    _keeper.move(old_attempt_file.absolute(), new_attempt_file.absolute())


def kept_text(attempt: Attempt, suffix: str) -> str | None:
    data: bytes | None = attempt.source.read_beside(suffix)
    return None if data is None else data.decode(errors="replace")


@lru_cache(maxsize=1)
def _source_of(script: str) -> bytes:
    """Read once, as a later edit does not change what this process runs."""
    if os.path.isfile(script):  # reading a pipe would take the program's input
        with contextlib.suppress(OSError), open(script, "rb") as file:
            source = file.read(SCRIPT_BYTES + 1)
            return b"" if b"\0" in source else source
    return b""


class _Look:
    """The code at one moment. Runs that start soon after one another share a look."""

    def __init__(self, script: str | None, checkout: str | None, with_packages: bool) -> None:
        keep_environment_secret()
        self.subject = script, checkout, with_packages
        self.began = monotonic()
        self.ended: float | None = None
        self._source = _source_of(script) if script else b""
        self._folders = [os.path.join(working_folder(), each) for each in sys.path if with_packages and each]
        self._texts: dict[str, str] = {}
        self.diff: Diff | None = None
        with contextlib.suppress(OSError):
            self.diff = Diff(checkout) if checkout else None

    def is_fresh(self) -> bool:
        """One that was slow lasts longer, so that looking takes a small share of a sweep."""
        return self.ended is None or monotonic() - self.ended < max(_SECONDS_REUSED, 10 * (self.ended - self.began))

    def texts(self) -> Iterator[tuple[str, str]]:
        """By suffix, and the quick ones first."""
        if self.ended is not None:
            yield from self._texts.items()
            return
        try:
            self._texts = {SCRIPT: script_text(self._source), PACKAGES: packages_text(self._folders)}
            yield from self._texts.items()
            if self.diff is not None:
                self._texts[DIFF] = diff_text(self.diff.read(_GIT_SECONDS, _GIT_BYTES))
                yield DIFF, self._texts[DIFF]
        finally:
            self.ended = monotonic()


@dataclass
class _Order:
    attempt_file: Path
    look: _Look
    done: Latch = field(default_factory=Latch)


class _Keeper:
    def __init__(self) -> None:
        self._orders: deque[_Order] = deque()
        self._working, self._writing = threading.Lock(), threading.Lock()
        self._look: _Look | None = None
        self._written: dict[str, tuple[str, Path, tuple[int, ...]]] = {}
        self._awaited: _Order | None = None

    def keep(self, attempt_file: Path, script: str | None, with_packages: bool) -> None:
        subject = script, checkout_of(script), with_packages
        if self._look is None or self._look.subject != subject or not self._look.is_fresh():
            self._look = _Look(*subject)
        self._orders.append(_Order(attempt_file, self._look))
        if not self._working.locked():
            start_thread("code", self._work)

    def _work(self) -> None:
        while self._orders and self._working.acquire(blocking=False):
            with contextlib.suppress(IndexError), _guard:
                self._fill(self._orders[0])
            self._working.release()

    def _fill(self, order: _Order) -> None:
        try:
            for suffix, text in order.look.texts():
                with self._writing, contextlib.suppress(OSError):  # the record itself tells of a bad disk
                    if text:
                        self._write(order.attempt_file.with_suffix(suffix), suffix, text)
        finally:
            self._orders.popleft()
            order.done.open()

    def _write(self, path: Path, suffix: str, text: str) -> None:
        """A text that the last attempt had too becomes a hard link, so a sweep stores it once."""
        with contextlib.suppress(KeyError, OSError):
            last_text, last_path, stamp = self._written[suffix]
            if text == last_text and _stamp_of(last_path) == stamp:
                os.link(last_path, path)
                return
        replace_file(path, text.encode(errors="replace"))
        self._written[suffix] = text, path, _stamp_of(path)

    def move(self, old: Path, new: Path) -> None:
        with self._writing:
            for order in tuple(self._orders):
                if order.attempt_file == old:
                    order.attempt_file = new
            for suffix in KEPT_SUFFIXES:
                with contextlib.suppress(OSError):
                    shutil.move(old.with_suffix(suffix), new.with_suffix(suffix))

    def wait(self) -> None:
        orders = tuple(self._orders)
        # What is stuck costs a sweep one wait, and not one for each run.
        if orders and orders[0] is not self._awaited and not orders[-1].done.wait(monotonic() + _SECONDS_AWAITED):
            self._awaited = next(iter(tuple(self._orders)), None)

    def close(self) -> None:
        try:
            self.wait()
        finally:
            orders = tuple(self._orders)
            for order in orders:
                if order.look.diff is not None:
                    order.look.diff.stop()
        if orders:
            orders[-1].done.wait(monotonic() + _SECONDS_AWAITED)


def _stamp_of(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _at_exit() -> None:
    with contextlib.suppress(KeyboardInterrupt):
        _keeper.close()


def _in_forked_child() -> None:
    global _keeper
    _keeper = _Keeper()


_keeper = _Keeper()
atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_forked_child)
