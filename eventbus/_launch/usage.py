"""Measures the command and all its child processes, from outside."""

import contextlib
import os
from importlib import import_module

from eventbus._monitor.gpu import GIB, Nvml
from eventbus._support.optional import is_installed

_SAMPLE_SECONDS = 10.0
_FIRST_SAMPLE_SECONDS = 1.0


class Usage:
    def __init__(self, pid: int, began: float) -> None:
        self._pid, self._began = pid, began
        self._sample_at = began + _FIRST_SAMPLE_SECONDS
        self._used = began, 0.0
        self._pids = {pid}
        self._nvml = Nvml(lambda: self._pids)

    def sample_if_due(self, now: float) -> dict[str, float]:
        if now < self._sample_at:
            return {}
        self._sample_at = now + _SAMPLE_SECONDS
        if not is_installed("psutil"):
            return self._nvml.figures()
        psutil = import_module("psutil")
        with contextlib.suppress(psutil.Error):
            processes = [root := psutil.Process(self._pid), *root.children(recursive=True)]
            self._pids = {each.pid for each in processes}
            before, self._used = self._used, (now, sum(sum(each.cpu_times()[:4]) for each in processes))
            load = max(0.0, 100 * (self._used[1] - before[1]) / (now - before[0]))
            memory = sum(each.memory_info().rss for each in processes) / GIB
            return {"memory_gib": memory, "cpu_percent": load, **self._nvml.figures()}
        return {}

    def overall(self, now: float) -> dict[str, float]:
        """For a command that has ended."""
        used = os.times()
        return {"cpu_percent": 100 * (used.children_user + used.children_system) / max(now - self._began, 1e-3)}
