"""The run that the supervisor reports for a job in which there is nothing to hook."""

import contextlib
import os
import socket
import subprocess
from collections import deque
from importlib import import_module
from typing import Any

from eventbus import events as ev
from eventbus._launch.feed import Feed
from eventbus._monitor.gpu import GIB, Nvml
from eventbus._record.timing import HEARTBEAT_SECONDS
from eventbus._run.origin import find_origin
from eventbus._support.inherited import Inherited, id_from_environment
from eventbus._support.optional import is_installed
from eventbus._view.paths import default_folder

_SAMPLE_SECONDS = 10.0
_FIRST_SAMPLE_SECONDS = 1.0


class StandIn:
    """A placeholder run. It gathers system figures from the start, and writes nothing until `open` is called."""

    def __init__(self, job: Inherited, feed: Feed, process: "subprocess.Popen[bytes]", began: float) -> None:
        self.is_open = False
        self.figures: dict[str, float] = {}
        self._job, self._process, self._began = job, process, began
        self.run, self._feed = job.follows["attempt"], feed
        self._unwritten: deque[ev.Event] = deque(maxlen=100)
        self._sample_at, self._beat_at = began + _FIRST_SAMPLE_SECONDS, began
        self._used = began, 0.0
        self._pids = {process.pid}
        self._nvml = Nvml(lambda: self._pids)

    def open(self) -> None:
        job, command = self._job, list(map(str, self._process.args))  # type: ignore[arg-type]
        start = ev.RunStart(
            run=self.run,
            id=id_from_environment() or self.run,
            time=self._began,
            name=job.name,
            host=socket.gethostname(),
            pid=os.getpid(),
            origin=find_origin(with_git=True, command=command),
            **{name: job.options[name] for name in ("group", "tags") if name in job.options},
        )
        self.is_open = True
        self._feed.open(start, default_folder(), is_id_given=id_from_environment() is not None)

    def keep_up(self, now: float) -> None:
        if now >= self._sample_at:
            self._sample_at, self.figures = now + _SAMPLE_SECONDS, self._sample(now) or self.figures
            self._unwritten += [ev.SystemStats(run=self.run, metrics=self.figures)] if self.figures else []
        if self.is_open and (self._unwritten or now >= self._beat_at):
            self._feed.append(self.run, list(self._unwritten))
            self._unwritten.clear()
            self._beat_at = now + HEARTBEAT_SECONDS

    def end(self, **fields: Any) -> None:
        self.is_open, used = False, os.times()
        end = ev.RunEnd(run=self.run, **fields)
        load = 100 * (used.children_user + used.children_system) / max(end.time - self._began, 1e-3)
        figures = self.figures or {"cpu_percent": load}
        self._feed.append(self.run, [*self._unwritten, ev.RunEnd(**{**dict(end), "system": figures})])

    def _sample(self, now: float) -> dict[str, float]:
        """The system figures of the command and all its child processes."""
        if not is_installed("psutil"):
            return self._nvml.figures()
        psutil = import_module("psutil")
        with contextlib.suppress(psutil.Error):
            processes = [root := psutil.Process(self._process.pid), *root.children(recursive=True)]
            self._pids = {each.pid for each in processes}
            before, self._used = self._used, (now, sum(sum(each.cpu_times()[:4]) for each in processes))
            load = max(0.0, 100 * (self._used[1] - before[1]) / (now - before[0]))
            memory = sum(each.memory_info().rss for each in processes) / GIB
            return {"memory_gib": memory, "cpu_percent": load, **self._nvml.figures()}
        return {}
