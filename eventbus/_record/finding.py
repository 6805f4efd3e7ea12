"""Turns the files and folders that a user names into event files."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

_EVENT_FILE = re.compile(r".*\.jsonl(\.\d+)?(\.gz)?", re.DOTALL)  # also as logrotate leaves it


class Finder:
    """A folder stands for the event files in it and below it. Hidden files and folders are left out."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]], warn: Callable[[object, str], None]) -> None:
        self.paths = list(map(Path, paths))
        self._warn = warn
        self._folders: dict[str, int] = {}
        """When the folders last changed in which a new run would show first."""

    def files(self) -> list[str]:
        found: list[str] = []
        self._folders, visited = {}, set[tuple[int, int]]()
        for path in self.paths:
            found += self._files_below(str(path), visited, is_top=True) if path.is_dir() else [str(path)]
        return list(dict.fromkeys(found))

    def _files_below(self, folder: str, visited: set[tuple[int, int]], *, is_top: bool = False) -> Iterator[str]:
        try:
            status = os.stat(folder)
            with os.scandir(folder) as listing:
                entries = sorted((entry for entry in listing if entry.name[0] != "."), key=lambda entry: entry.name)
        except OSError as error:
            self.skip(folder, error)
            return
        if (status.st_dev, status.st_ino) in visited:  # a link can lead back up
            return
        visited.add((status.st_dev, status.st_ino))
        if is_top or not entries:
            self._folders[folder] = status.st_mtime_ns
        for entry in entries:
            try:
                if entry.is_dir():
                    yield from self._files_below(entry.path, visited)
                elif _EVENT_FILE.fullmatch(entry.name) and (entry.is_file() or not os.path.exists(entry)):
                    yield entry.path
            except OSError as error:  # such as a link to itself
                self.skip(entry.path, error)

    def may_have_changed(self) -> bool:
        """A quick look, which misses a new attempt at a known run."""
        with contextlib.suppress(OSError):
            return any(os.stat(folder).st_mtime_ns != time for folder, time in self._folders.items())
        return True

    def skip(self, path: str | os.PathLike[str], error: Exception) -> None:
        """Name a file that cannot be read, once. If it is all that was asked for, this raises instead."""
        if len(self.paths) == 1 and not self.paths[0].is_dir():
            raise error
        cause = f"{path}: {error.strerror}" if isinstance(error, OSError) else str(error)
        self._warn(os.fspath(path), f"skipped {cause}")
