"""Gives each URL a local folder, and a companion that sends what is written there. It lasts as long as the process."""

import atexit
import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from eventbus._bus.companion_line import LINGERING_MINUTES, CompanionLine
from eventbus._bus.sink import Sink
from eventbus._state.snapshot import RunState
from eventbus._support.inherited import inherited
from eventbus._support.text import error_text
from eventbus._support.threads import Latch, start_thread
from eventbus._support.warn import WarnOnce, say_unsaid, warn
from eventbus._view.paths import local_path
from eventbus._view.urls import require_library, shown_url, staging_folder, url_in
from eventbus.events import Event

_POLL_SECONDS, _LONGEST_PAUSE_SECONDS, _SECONDS_AT_EXIT = 0.25, 20.0, 20.0
_urls: dict[Path, str] = {}
_lines: dict[str, CompanionLine] = {}
_starting = threading.RLock()


def local_target(target: str | os.PathLike[str]) -> Path:
    """The absolute path to write to. For a URL it is a folder whose event and TensorBoard files are uploaded."""
    if (url := url_in(target)) is None:
        return local_path(target)
    require_library(url)
    _urls[folder := staging_folder(url)] = url
    with _starting:
        if url not in _lines and not _is_sent_by_the_parent(folder):
            _start(url, folder)
    return folder


def url_of(folder: Path) -> str | None:
    """If the folder stands for one."""
    return _urls.get(folder)


def _is_sent_by_the_parent(folder: Path) -> bool:
    parent = inherited()
    return parent is not None and Path(parent.starting_file).parent == folder and os.path.exists(parent.line)


def _start(url: str, folder: Path) -> None:
    lingering = (
        f"{shown_url(url)} has not got everything yet. A background process goes on sending for up to "
        f"{LINGERING_MINUTES} minutes, and the next job on this machine sends the rest from {folder}"
    )
    try:
        _lines[url] = CompanionLine([Upload(url, str(folder))], lingering=lingering)
    except OSError as error:
        warn(f"the companion cannot be started, so the run stays in {folder}: {error_text(error)}")


def has_uploads() -> bool:
    return bool(_lines)


def close_uploads() -> None:
    """Call it once the last files have been written."""
    deadline = time.monotonic() + _SECONDS_AT_EXIT
    for url, line in list(_lines.items()):
        line.close(deadline)
        _lines.pop(url, None)
    say_unsaid()


@dataclasses.dataclass
class Upload(Sink):
    """Runs in the companion. It sends files and not events, so it is told of no attempt."""

    url: str = dataclasses.field(repr=False)
    folder: str

    is_remote = fields_are_options = True

    def open(self) -> None:
        self._closing, self._warn = Latch(), WarnOnce()
        self._thread = start_thread("upload", self._run)

    def write(self, events: Sequence[Event], state: RunState) -> None:
        """It is never called."""

    def close(self) -> None:
        self._closing.open()
        self._thread.join()

    def _run(self) -> None:
        from eventbus._record.stores.client import Refused, Store
        from eventbus._record.stores.uploading import Uploading

        uploading, pause = None, _POLL_SECONDS
        while True:
            is_last = self._closing.is_open
            try:
                uploading = uploading or Uploading(Store(self.url), Path(self.folder))
                uploading.send(time.time(), is_last=is_last)
                pause = _POLL_SECONDS
            except Exception as error:
                self._tell_of(error)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                if is_last and isinstance(error, Refused):
                    return
                if is_last:
                    time.sleep(min(pause, 2.0))
                    continue
            if is_last and uploading is not None:
                with contextlib.suppress(OSError):
                    uploading.clear_old_folders(time.time())
                return
            self._closing.wait(time.monotonic() + pause)

    def _tell_of(self, error: Exception) -> None:
        cause = getattr(error, "strerror", None) or error_text(error)
        text = f"{shown_url(self.url)} cannot be written: {cause}. Meanwhile, the run is kept in {self.folder}"
        self._warn(getattr(error, "errno", None), text)


atexit.register(close_uploads)  # before the handlers that end the runs are registered, so it runs after them
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lines.clear)
