"""Finds out what started this process, quickly."""

import contextlib
import os
import platform
import subprocess
import sys
from functools import lru_cache
from time import monotonic

from eventbus._support.git import checkout_of
from eventbus._support.inherited import inherited
from eventbus._support.processes import pid_namespace, start_ticks
from eventbus._support.program import main_script, working_folder
from eventbus._support.secrets import excerpt, without_secret_arguments
from eventbus.events import Origin

_GIT_SECONDS = 0.25
_SECONDS_REMEMBERED = 30
_LIBRARIES = (
    *("eventbus", "torch", "jax", "keras", "numpy", "transformers", "accelerate", "peft", "trl"),
    *("lightning", "pytorch_lightning", "deepspeed"),
)
_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")
_TASK_VARIABLES = ("LSB_JOBINDEX", "SGE_TASK_ID")  # here the tasks of an array share the job's id


def find_origin(*, with_git: bool, command: list[str] | None = None) -> Origin:
    checkout = checkout_of(main_script()) if with_git else None
    commit, is_dirty = _git_state(checkout, monotonic() // _SECONDS_REMEMBERED) if checkout else (None, None)
    imported = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    arguments = without_secret_arguments((command or sys.orig_argv)[:500])
    return Origin(
        command=tuple(excerpt(str(each), 2000) for each in arguments),
        folder=working_folder(),
        git_commit=commit,
        git_dirty=is_dirty,
        versions={"python": platform.python_version(), **{name: str(each) for name, each in imported.items() if each}},
        job_id=_job_id(),
        pid_namespace=pid_namespace(),
        pid_started=start_ticks(os.getpid()),
        launch=None if (parent := inherited()) is None else parent.attempt,
    )


def _job_id() -> str | None:
    array, index = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    if array and index:  # the task has an id of its own too, but squeue shows this one
        return f"{array}_{index}"
    job = next(filter(None, map(os.environ.get, _JOB_VARIABLES)), None)
    task = next(
        (each for each in map(os.environ.get, _TASK_VARIABLES) if each and each.isdecimal() and int(each)), None
    )
    return f"{job}.{task}" if job and task else job


@lru_cache(maxsize=1)
def _git_state(checkout: str, period: float) -> tuple[str | None, bool | None]:
    """The commit, and whether there are changes. `period` only makes the cached answer expire.

    git is not left running in the background, where the program's own `os.wait` could take it for one of its children.
    """
    deadline = monotonic() + _GIT_SECONDS
    commit = _git(checkout, deadline, "rev-parse", "--verify", "HEAD")
    changes = _git(checkout, deadline, "status", "--porcelain", "--untracked-files=no") if commit else None
    return commit, None if changes is None else bool(changes)


def _git(checkout: str, deadline: float, *arguments: str) -> str | None:
    return output_of(["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", checkout, *arguments], deadline)


def output_of(command: list[str], deadline: float) -> str | None:
    """None if it fails, or has not ended by `deadline`, a time on the monotonic clock."""
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    except OSError:
        return None
    try:
        output, _ = child.communicate(timeout=max(0.0, deadline - monotonic()))
    except subprocess.TimeoutExpired:
        child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # it may be stuck on a network disk
            child.wait(0.05)
        if child.stdout is not None:
            child.stdout.close()
        return None
    return None if child.returncode else output.decode(errors="replace").strip()
