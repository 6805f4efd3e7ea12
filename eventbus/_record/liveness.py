"""The one rule of who is alive."""

import os
import socket

from eventbus import events as ev
from eventbus._record.timing import SILENCE_SECONDS
from eventbus._state.attempts import Attempt
from eventbus._support.processes import is_running, pid_namespace, start_ticks

CAUSE_OF_SILENCE = "it was killed, or its node was lost"
_SECONDS_TO_TRUST_A_BARE_PID = 6 * 3600.0  # after that, another process may have it


def process_lives(start: ev.RunStart) -> bool | None:
    """None if we cannot see the process, because it is on another host or in another container, or /proc hides it."""
    origin = start.origin or ev.Origin()
    if start.pid is None or start.host != socket.gethostname() or os.name != "posix":
        return None
    if origin.pid_namespace not in (None, pid_namespace()):
        return None
    if not is_running(start.pid):
        return False
    if origin.pid_started is None:
        return True
    ticks = start_ticks(start.pid)
    return None if ticks is None else ticks == origin.pid_started


def is_alive(attempt: Attempt, now: float, timeout: float = SILENCE_SECONDS) -> bool:
    """A process that we can see decides, since a call that holds the GIL stops the heartbeat. Else the silence does."""
    if attempt.status is not None:
        return False
    lives, silence = process_lives(attempt.start), now - attempt.heard_at
    if lives is None:
        return silence < timeout
    is_surely_the_same = attempt.start.origin is not None and attempt.start.origin.pid_started is not None
    return lives and (is_surely_the_same or silence < max(timeout, _SECONDS_TO_TRUST_A_BARE_PID))
