"""Ends a process whose training thread hangs, so that its launcher can start the job again."""

import os
import sys
from collections.abc import Callable

from eventbus._run.exits import close_everything
from eventbus._support.threads import start_thread

_SECONDS_TO_FLUSH = 1.0


class Stalled(Exception):
    """The error of a run that the `stall` rule has ended."""


def abort(end_run: Callable[[BaseException], None], reason: str) -> None:
    """Returns at once. The process exits when the sinks have the end, or at their deadline."""

    def end_process() -> None:
        try:
            end_run(Stalled(reason))
            # The hung thread may hold the stream's lock.
            start_thread("flush", _flush_prints).join(_SECONDS_TO_FLUSH)
            close_everything()
        finally:
            os._exit(1)  # a signal would not do: the training thread cannot run a handler, and one may ignore it

    start_thread("abort", end_process)


def _flush_prints() -> None:
    """What the program printed last may say why it hangs, and `os._exit` drops what is buffered."""
    sys.stdout.flush()
    sys.stderr.flush()
