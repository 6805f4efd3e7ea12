"""Tells whether a process on this machine is still there."""

import contextlib
import os
from pathlib import Path


def is_running(pid: int) -> bool:
    """Whether the process is alive. Call this only on POSIX: on Windows, signal 0 is Ctrl-C."""
    with contextlib.suppress(OSError):  # a zombie still takes signals
        return _stat_fields(pid)[0] != b"Z"
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def start_ticks(pid: int) -> int | None:
    """When the process began, on Linux. A later process that gets the same id has another number."""
    with contextlib.suppress(OSError):
        return int(_stat_fields(pid)[19])
    return None


def _stat_fields(pid: int) -> list[bytes]:
    """Those after the process's name, which may hold spaces and brackets."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def pid_namespace() -> int | None:
    """A container can have its host's name and process ids of its own. On Linux this number tells them apart."""
    with contextlib.suppress(OSError):
        return os.stat("/proc/self/ns/pid").st_ino
    return None
