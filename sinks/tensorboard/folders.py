"""Chooses a run's folder, and the name of its file there."""

import itertools
import re
import socket
import time
import uuid
from pathlib import Path

_FILE = re.compile(r"events\.out\.tfevents\.(\d+)")
_NUMBERED = re.compile(r"run-(\d+)")
_NO_TRAINING = ".eval"


def choose_folder(root: Path, *, resumes: bool, trains: bool) -> Path:
    """`root` if it is unused. Otherwise the newest run's folder to continue, or a new numbered one.

    Training continues a folder that holds only evaluations: they are of the model before it.
    """
    root.mkdir(parents=True, exist_ok=True)
    numbers = [int(match[1]) for path in root.iterdir() if (match := _NUMBERED.fullmatch(path.name))]
    newest = root / f"run-{max(numbers)}" if numbers else root
    files = _files(newest)
    only_evaluated = files and all(file.suffix == _NO_TRAINING for file in files)
    if resumes or not (numbers or files) or (trains and only_evaluated):
        return newest
    for number in itertools.count(max(numbers, default=1) + 1):
        try:
            (root / f"run-{number}").mkdir()
        except FileExistsError:  # another job took it just now
            continue
        break
    return root / f"run-{number}"


def new_file(folder: Path, *, trains: bool) -> Path:
    """TensorBoard reads a folder's files in name order, so this one must sort after all the others."""
    earlier = [int(match[1]) for path in _files(folder) if (match := _FILE.match(path.name))]
    stamp = max(int(time.time()), max(earlier, default=0) + 1)
    suffix = "" if trains else _NO_TRAINING
    return folder / f"events.out.tfevents.{stamp:010}.{socket.gethostname()}.{uuid.uuid4().hex[:8]}{suffix}"


def _files(folder: Path) -> list[Path]:
    return list(folder.glob("events.out.tfevents.*"))
