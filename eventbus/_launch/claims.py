"""Decides which process of the job trains a run that several of them log to."""

import contextlib
import fcntl
import os
import zlib
from functools import cache

from eventbus._launch.job import current_job


def claim(name: str) -> bool:
    """False if another process has it. Such a lock ends with its process, and a forked child does not share it."""
    try:
        fcntl.lockf(_file(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, zlib.crc32(os.fsencode(name)))
    except (BlockingIOError, PermissionError):
        return False
    except OSError:  # the job's folder is on another host
        pass
    return True


def release(name: str) -> None:
    with contextlib.suppress(OSError):
        fcntl.lockf(_file(), fcntl.LOCK_UN, 1, zlib.crc32(os.fsencode(name)))


@cache
def _file() -> int:
    job = current_job()
    if job is None:
        raise FileNotFoundError("the program has cleared its environment")
    return os.open(os.path.join(job.folder, "claims"), os.O_WRONLY | os.O_CREAT, 0o600)
