"""Tells whether an attempt that has no end is still alive."""

import os
import socket
from time import time

from eventbus import events as ev
from eventbus._record.timing import SILENCE_SECONDS
from eventbus._state.attempts import Attempt
from eventbus._support.processes import is_running, pid_namespace

CAUSE_OF_SILENCE = "it was killed, or its node was lost"
_LONGEST_SILENCE_OF_A_VISIBLE_PROCESS = 6 * 3600.0  # after that, its process id may have been used again

own_attempts: set[str] = set()
"""The ids of the attempts that are open in this process."""


def process_lives(start: ev.RunStart) -> bool | None:
    """None if we cannot see the process, because it is on another host or in another container."""
    if start.pid is None or start.host != socket.gethostname() or os.name != "posix":
        return None
    if start.origin is not None and start.origin.pid_namespace not in (None, pid_namespace()):
        return None
    return is_running(start.pid)


def silence_limit(start: ev.RunStart, timeout: float = SILENCE_SECONDS) -> float:
    """The seconds with no sign of life after which the attempt is dead. It is 0 if its process is gone.

    A call that holds the GIL stops the heartbeat, so a process that we can see gets much longer.
    """
    return {None: timeout, False: 0.0, True: max(timeout, _LONGEST_SILENCE_OF_A_VISIBLE_PROCESS)}[process_lives(start)]


def is_alive(attempt: Attempt, now: float) -> bool:
    return attempt.status is None and max(0.0, now - attempt.time) < silence_limit(attempt.start)


def may_be_going(attempt: Attempt) -> bool:
    """Whether a resume should leave this attempt's run alone.

    This is stricter than `is_alive`, because a requeued container often gets the process id of the one that died.
    """
    if attempt.status is not None or not attempt.trains:
        return False
    if (attempt.start.pid, attempt.start.host) == (os.getpid(), socket.gethostname()):
        return attempt.start.run in own_attempts
    return process_lives(attempt.start) is not False and time() - attempt.time < SILENCE_SECONDS
