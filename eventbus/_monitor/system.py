"""Samples figures about the machine on a timer."""

import shutil
import threading
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from eventbus._monitor.gpu import GIB, Nvml, torch_figures
from eventbus._monitor.phases import Passes, Phases
from eventbus._monitor.work import Work
from eventbus._support.optional import is_installed
from eventbus._support.text import error_text
from eventbus._support.threads import start_thread
from eventbus._support.warn import WarnOnce

Figures = dict[str, float]


class SystemSampler:
    """Takes samples on a thread of its own, since a driver or a network disk can be slow to answer."""

    def __init__(
        self,
        seconds: float,
        work: Work,
        phases: Phases | None,
        paths: Callable[[], set[Path]],
        report: Callable[[Figures], None],
    ) -> None:
        self.folders: set[Path] = set()
        self._paths = paths
        self._seconds, self._work, self._report = seconds, work, report
        self._mark = work.start
        self._phases, self._passes = phases, Passes()
        self._latest: Figures = {}
        self._process: Any = import_module("psutil").Process() if is_installed("psutil") else None
        self._closed = threading.Event()
        self._warn = WarnOnce()
        self._read(self._process_figures)  # CPU load is measured from one call to the next
        start_thread("system", self._run)

    def _run(self) -> None:
        sources = (self._process_figures, torch_figures, Nvml().figures, self._disk_figures, self._work_figures)
        while not self._closed.wait(self._seconds):
            self._latest = {name: value for source in sources for name, value in self._read(source).items()}
            if self._latest:
                self._report(self._latest)

    def closing_figures(self) -> Figures:
        """The last sample, with the current memory and the whole run's rates. This makes no query that can be slow."""
        self._closed.set()
        fresh = {**self._read(self._process_figures), **self._read(torch_figures)}
        fresh.update(
            {name: self._latest[name] for name in ("cpu_percent", "gpu_memory_total_gib") if name in self._latest}
        )
        return {**self._latest, **fresh, **self._read(lambda: self._work.rates(self._work.start, self._work.mark()))}

    def _read(self, source: Callable[[], Figures]) -> Figures:
        try:
            return source()
        except Exception as error:
            self._warn(source, f"some system figures are missing: {error_text(error)}")
            return {}

    def _process_figures(self) -> Figures:
        if self._process is None:
            return {}
        return {"memory_gib": self._process.memory_info().rss / GIB, "cpu_percent": self._process.cpu_percent()}

    def _disk_figures(self) -> Figures:
        existing = [next(filter(Path.exists, (path, *path.parents))) for path in self._paths() | self.folders]
        return {"disk_free_gib": min(shutil.disk_usage(path).free for path in existing) / GIB} if existing else {}

    def _work_figures(self) -> Figures:
        earlier, self._mark = self._mark, self._work.mark()
        return {**self._work.rates(earlier, self._mark), **self._forward_figures()}

    def _forward_figures(self) -> Figures:
        if self._phases is None:
            return {}
        earlier, self._passes = self._passes, self._phases.passes
        timed = self._passes.timed - earlier.timed
        # A pass with a collective is also long on a rank that only waits, so it does not get the plain name.
        name = "forward_with_waits_seconds" if self._passes.shared else "forward_seconds"
        return {name: (self._passes.forward - earlier.forward) / timed} if timed else {}
