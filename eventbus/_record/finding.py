"""Turns the files and folders that a user names into event files."""

import contextlib
import errno
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from eventbus._support.warn import WarnOnce


class Finder:
    """A folder stands for the `.jsonl` files in it and below it. Hidden files and folders are left out."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]], *, may_be_absent: bool = False) -> None:
        self.paths = list(map(Path, paths))
        self._folders: dict[str, int] = {}
        """When each folder that was asked for, or that holds event files, last changed."""
        self._known: dict[str, Path] = {}
        self._warn = WarnOnce()
        if not may_be_absent and not any(path.exists() for path in self.paths):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self.paths[0]))

    def files(self) -> list[Path]:
        found: dict[str, Path] = {}
        self._folders, visited = {}, set[tuple[int, int]]()
        for path in self.paths:
            for name in self._files_below(str(path), visited, is_top=True) if path.is_dir() else [str(path)]:
                found[name] = self._known.get(name) or Path(name)
        self._known = found
        return list(found.values())

    def _files_below(self, folder: str, visited: set[tuple[int, int]], *, is_top: bool = False) -> Iterator[str]:
        try:
            status = os.stat(folder)
            with os.scandir(folder) as listing:
                entries = sorted((entry for entry in listing if entry.name[0] != "."), key=lambda entry: entry.name)
        except OSError as error:
            self.skip(Path(folder), error)
            return
        if (status.st_dev, status.st_ino) in visited:  # a link can lead back up
            return
        visited.add((status.st_dev, status.st_ino))
        for entry in entries:
            if entry.is_dir():
                yield from self._files_below(entry.path, visited)
            elif entry.name.endswith(".jsonl") and entry.is_file():
                self._folders[folder] = status.st_mtime_ns
                yield entry.path
        if is_top:
            self._folders[folder] = status.st_mtime_ns

    def may_have_changed(self) -> bool:
        """A quick look, which misses a first file in a folder below the top."""
        with contextlib.suppress(OSError):
            return any(os.stat(folder).st_mtime_ns != time for folder, time in self._folders.items())
        return True

    def skip(self, path: str | os.PathLike[str], error: Exception) -> None:
        """Name a file that cannot be read, once. If it is all that was asked for, this raises instead."""
        if len(self.paths) == 1 and not self.paths[0].is_dir():
            raise error
        cause = f"{path}: {error.strerror}" if isinstance(error, OSError) else str(error)
        self._warn(os.fspath(path), f"skipped {cause}")
