"""Keeps the sinks of `replay` and `watch` from writing to what is being read."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from eventbus._bus.files import FileSink
from eventbus._bus.sink import Sink
from eventbus.events import RunStart


class Inputs:
    def __init__(self, paths: Iterable[Path] = ()) -> None:
        """Files and folders. They need not exist yet."""
        self._paths: dict[object, Path] = {}
        self._holders: dict[Path, Path] = {}
        """The folders that they lie in."""
        for path in paths:
            real = Path(os.path.realpath(path))
            self._paths[real] = self._paths[_identity(real)] = path
            self._holders.update(dict.fromkeys(real.parents, path))

    def check(self, sink: Sink, start: RunStart) -> None:
        for target in sink.output_paths(start):
            if source := self._clash(Path(os.path.realpath(target)), writes_events=isinstance(sink, FileSink)):
                raise ValueError(f"{source} cannot be both read and written; give the sink another target")

    def _clash(self, target: Path, *, writes_events: bool) -> Path | None:
        if not writes_events:  # TensorBoard's files may well lie in a folder that is being read
            return self._paths.get(_identity(target)) if target.is_file() else None
        # Readers join an event file with the others near it, so an end that we only guessed would become the run's.
        around = (self._paths[each] for each in (_identity(target), target, *target.parents) if each in self._paths)
        return next(around, self._holders.get(target))


def _identity(path: Path) -> object:
    """The same for two hard links."""
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return path
