"""Chooses a run's folder, and the name of its file there."""

import itertools
import re
import socket
import time
from pathlib import Path

_FILE = re.compile(r"events\.out\.tfevents\.(\d+)")
_NUMBERED = re.compile(r"run-(\d+)")


def choose_folder(root: Path, *, resumes: bool) -> Path:
    """`root` if it is unused. Otherwise the newest run's folder to resume, or a new numbered one."""
    root.mkdir(parents=True, exist_ok=True)
    numbers = [int(match[1]) for path in root.iterdir() if (match := _NUMBERED.fullmatch(path.name))]
    if resumes:
        return root / f"run-{max(numbers)}" if numbers else root
    if not numbers and not _stamps(root):
        return root
    for number in itertools.count(max(numbers, default=1) + 1):
        try:
            (root / f"run-{number}").mkdir()
        except FileExistsError:  # another job took it just now
            continue
        break
    return root / f"run-{number}"


def new_file(folder: Path, unique: str) -> Path:
    """TensorBoard reads a folder's files in name order, so this one must sort after all the others."""
    stamp = max([int(time.time()), *(earlier + 1 for earlier in _stamps(folder))])
    return folder / f"events.out.tfevents.{stamp:010}.{socket.gethostname()}.{unique}"


def _stamps(folder: Path) -> list[int]:
    return [int(match[1]) for path in folder.glob("events.out.tfevents.*") if (match := _FILE.match(path.name))]
