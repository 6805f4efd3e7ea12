"""What is known of how the command, and each of its processes, ended."""

import contextlib
import math
import os
import subprocess
import time
from pathlib import Path
from typing import Any

from eventbus._launch import causes
from eventbus._launch.causes import Cause, cause_of
from eventbus._launch.job import ERRORS, STACKS, Job
from eventbus._launch.scripts import Script, Scripts, may_exit_as_tee
from eventbus._monitor.reports import lost_a_peer
from eventbus._state.attempts import SECONDS_TO_ANSWER_A_SIGNAL

_SECONDS_TO_DIE = 10.0  # the kernel needs some to free a large process's memory
_SECONDS_FOR_OTHER_RANKS = 120.0
_REPORTS_OF_A_CHILD = ("CalledProcessError", "ChildFailedError")


class Evidence:
    def __init__(self, job: Job, process: "subprocess.Popen[bytes]", signals: list[int], kills: int) -> None:
        """`signals` grows as they arrive, and `kills` is the count of kills for memory before the job began."""
        self._job, self._process, self._signals, self._kills = job, process, signals, kills
        self._signalled_at: list[float] = []
        self._killed_at: list[float] = []
        self.scripts = Scripts(job)

    def look(self) -> None:
        now = time.time()
        self.scripts.look(now)
        self._signalled_at += [now] * (len(self._signals) - len(self._signalled_at))
        if (kills := causes.memory_kills()) > self._kills:
            self._kills = kills
            self._killed_at.append(now)

    def of_command(self) -> Cause:
        now, pid, code = time.time(), self._process.pid, self._process.returncode
        errors = self._job.notes(ERRORS)
        own = [each for each in errors if each["pid"] == pid]
        if any(each["type"] in _REPORTS_OF_A_CHILD for each in own):
            since = now - _SECONDS_FOR_OTHER_RANKS
        elif self._job.has_left_word(pid):  # a Python that has outlived its helpers' failures
            since = math.inf
        else:
            since = now - _SECONDS_TO_DIE
        of_ranks = [each for each in errors if each["rank"] and now - each["time"] < _SECONDS_FOR_OTHER_RANKS]
        error = _first_cause([each for each in errors if each["time"] > since or each in own or each in of_ranks])
        only_follows = error is None or error["type"] in _REPORTS_OF_A_CHILD or lost_a_peer(error)
        stacks = self._stacks_since(since) if only_follows else ""
        return cause_of(code, self.recent_signals(), error, stacks, was_memory_short=self._was_memory_short(now))

    def of_whole_job(self, command: list[str], began: float) -> Cause:
        """For a run that is no single process's. A shell may exit with 0 whatever has become of its program."""
        cause, now = self.of_command(), time.time()
        if cause.status != "finished" or self._job.has_left_word(self._process.pid):
            return cause
        script = self.scripts.main_one(began, now)
        if script is not None and script.pid != self._process.pid:
            return self.of_script(script)
        if may_exit_as_tee(command):
            return causes.unknown("its exit code may be that of tee; `set -o pipefail` passes the program's on")
        return cause

    def of_script(self, script: Script) -> Cause:
        has_exited = self._job.has_left_word(script.pid)
        cause = self.of_process(script.pid, script.gone_at or time.time(), has_exited=has_exited, is_last=has_exited)
        return cause or causes.unknown("its process was killed, and the command went on")

    def of_process(self, pid: int | None, gone_at: float, *, has_exited: bool, is_last: bool) -> Cause | None:
        """None if nothing says how it ended. `has_exited` says that it got as far as its exit handlers."""
        code = self._process.returncode
        if pid == self._process.pid:
            return None if code is None else self.of_command()
        if pid is not None and (own_code := self._job.exit_code(pid)) is not None:
            error = _first_cause([each for each in self._job.notes(ERRORS) if each["pid"] == pid])
            return cause_of(own_code, self.recent_signals(), error, "", who="its process")
        if not has_exited and self._was_memory_short(gone_at):
            return causes.out_of_memory()
        if not has_exited and (stacks := self._stacks_since(gone_at - _SECONDS_TO_DIE)):
            return causes.crash(stacks)
        # A shell that went on to exit with 0 says nothing about a process that it lost.
        if code is None or not is_last or (code == 0 and not has_exited):
            return None
        return self.of_command()

    def recent_signals(self) -> list[int]:
        self.look()
        since = time.time() - SECONDS_TO_ANSWER_A_SIGNAL
        return [number for number, at in zip(self._signals, self._signalled_at, strict=False) if at > since]

    def _was_memory_short(self, at: float) -> bool:
        self.look()
        return any(abs(at - each) < _SECONDS_TO_DIE for each in self._killed_at)

    def _stacks_since(self, since: float) -> str:
        path = Path(self._job.folder, STACKS)
        with contextlib.suppress(OSError):
            if os.path.getmtime(path) >= since:
                _, found, rest = path.read_text(errors="replace").rpartition(causes.CRASH)
                return (found + rest)[:100_000]
        return ""


def _first_cause(errors: list[dict[str, Any]]) -> dict[str, str] | None:
    """Of uncaught exceptions in order, the one that the others follow from."""
    own = [each for each in errors if each["type"] not in _REPORTS_OF_A_CHILD] or errors
    of_ranks = [each for each in own if each["rank"] is not None]
    if not own:
        return None
    error = min(of_ranks, key=lost_a_peer) if of_ranks else own[-1]
    place = f"on rank {error['rank']}: " if error["rank"] else ""
    return {"type": error["type"], "message": place + error["message"], "traceback": error["traceback"]}
