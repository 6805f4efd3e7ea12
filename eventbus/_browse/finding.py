"""Turns the files and folders that a user names into event files."""

import errno
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

DEFAULT_FOLDER = Path("runs")


def event_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Each file, and the `.jsonl` files in each folder and below it, once each."""
    found: dict[str, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        for file in sorted(_files_below(path)) if path.is_dir() else [path]:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _files_below(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if name.endswith(".jsonl") and not name.startswith("."))
