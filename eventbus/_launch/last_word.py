"""Has a Python process of the job leave word of its exception, its crash and its exit code."""

import atexit
import contextlib
import faulthandler
import functools
import os
import sys
import time
from typing import Any

from eventbus._launch.job import ERRORS, IN_SCRIPT_VARIABLE, SCRIPTS, STACKS, Job
from eventbus._support.rank import find_ranks, process_group

_SECONDS_FOR_THE_STORE = 2.0


def leave_word_at_exit(job: Job) -> None:
    is_script = IN_SCRIPT_VARIABLE not in os.environ
    os.environ[IN_SCRIPT_VARIABLE] = "1"
    if is_script and not find_ranks().rank:
        job.leave_note(SCRIPTS, began=time.time(), command=sys.orig_argv)
    atexit.register(_at_exit, job, is_script)
    with contextlib.suppress(OSError):
        if not faulthandler.is_enabled():
            stacks = os.open(os.path.join(job.folder, STACKS), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            faulthandler.enable(stacks)


def hook_multiprocessing(job: Job, module: Any) -> None:
    """A forked child leaves through `os._exit`, which runs no exit handler."""
    original = module.BaseProcess._bootstrap  # noqa: SLF001

    @functools.wraps(original)
    def bootstrap(*args: Any, **kwargs: Any) -> Any:
        code = original(*args, **kwargs)
        if _has_had_a_run():
            with contextlib.suppress(OSError), open(job.exit_file(os.getpid()), "wb") as file:
                file.write(bytes([code % 256]))
        return code

    module.BaseProcess._bootstrap = bootstrap  # noqa: SLF001


def hook_pool(owner: str, method: str, module: Any) -> None:
    """A pool keeps a task's exception from everybody but its caller. Its worker calls this method as it handles one."""
    original = getattr(getattr(module, owner), method)

    @functools.wraps(original)
    def told(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (listening := sys.modules.get("eventbus._launch.listener")) is not None:
            listening.listener.task_failed(sys.exc_info()[1])
        return original(self, *args, **kwargs)

    setattr(getattr(module, owner), method, told)


def _has_had_a_run() -> bool:
    exits = sys.modules.get("eventbus._run.exits")
    return exits is not None and exits.runs_so_far() > 0


def _at_exit(job: Job, is_script: bool) -> None:
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    if error is not None:
        with contextlib.suppress(Exception):
            _tell_of(error, job)
    if is_script or _has_had_a_run():
        with contextlib.suppress(ImportError, OSError, AttributeError):
            _have_the_code_written(job.exit_file(os.getpid()))
    if type(error) is KeyboardInterrupt:
        # Python dies of SIGINT only if the last text that it ran raised this, and our imports have run others.
        with contextlib.suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


def _tell_of(error: BaseException, job: Job) -> None:
    import traceback

    from eventbus._support.secrets import excerpt, keep_environment_secret, redact

    keep_environment_secret()
    ranks, text = find_ranks(), redact("".join(traceback.format_exception(error)))
    fields = {"type": type(error).__name__, "message": excerpt(str(error), 2000), "traceback": text[-100_000:]}
    job.leave_note(ERRORS, time=time.time(), rank=ranks.rank if ranks.world_size > 1 else None, **fields)
    if ranks.rank and process_group() is not None and not _has_had_a_run():
        _tell_rank_zero(ranks.rank, fields)


def _tell_rank_zero(rank: int, error: dict[str, str]) -> None:
    """It may be on another host, and is about to lose its connection."""
    import socket

    from eventbus._monitor import store
    from eventbus._monitor.reports import crash_report
    from eventbus._support.threads import start_thread
    from eventbus.events import ErrorInfo

    def post() -> None:
        with contextlib.suppress(RuntimeError):
            store.post_to_all_runs({"rank": rank, "host": socket.gethostname(), **crash_report(ErrorInfo(**error))})

    start_thread("last-word", post).join(_SECONDS_FOR_THE_STORE)


def _have_the_code_written(path: str) -> None:
    """Python shows its exit code to no exit handler. glibc does, and calls ours as `fputc(code, file)`."""
    import ctypes

    open(path, "wb").close()  # which says that the process has got this far
    libc = ctypes.CDLL(None)
    on_exit, libc.fopen.restype = libc.on_exit, ctypes.c_void_p
    if file := libc.fopen(os.fsencode(path), b"we"):
        on_exit(libc.fputc, ctypes.c_void_p(file))
