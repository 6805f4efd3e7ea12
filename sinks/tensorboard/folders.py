"""Gives each run a folder. Our files' names say which run and attempt wrote them, so none has to be read."""

import contextlib
import hashlib
import itertools
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from eventbus import RunState
from eventbus._view.paths import OWN_BOARD_FILE
from eventbus.sinks._placing import lacks_record

_NUMBERED = re.compile(r"run-(\d+)")
_ASIDE = "evaluation-at-"


class Place(NamedTuple):
    home: Path
    file_name: str
    earlier: dict[str, list[Path]]
    """The files of the run's earlier attempts, oldest first, by sub-run. The main one is ""."""


class Board:
    """A target. It holds the first run itself, and each further one in `run-2`, `run-3` and so on."""

    def __init__(self, root: Path, *, is_replay: bool) -> None:
        self._root, self._number = root, max(_numbers_in(root), default=1)
        # Live, a first attempt cannot be there already. A replay searches once for all its runs.
        self._homes = _homes_in(root) if is_replay else {}
        self._last_stamps: dict[Path, int] = {}

    def place(self, state: RunState) -> Place:
        """Where this attempt goes. What an earlier replay wrote of it is removed."""
        run, first = _key(state.name, state.id), _key(state.first_attempt)
        attempt = f"{_key(state.run, state.start.time)}.{state.start.task}"
        if (state.first_attempt != state.run or lacks_record(state)) and not self._files(run, first):
            self._homes = _homes_in(self._root)
        homes = self._homes.setdefault(run, {})
        if lacks_record(state) and homes:
            homes.setdefault(first, [*homes.values()][-1])
        files = self._files(run, first)
        stamp = max([int(time.time()), *(int(name["stamp"]) + 1 for name, _ in files)])
        earlier: dict[str, list[Path]] = {}
        for name, sub_run in files:
            path, is_aside = homes[first] / sub_run / name[0], sub_run.startswith(_ASIDE)
            if name["attempt"] == attempt:
                path.unlink()
                if is_aside:
                    with contextlib.suppress(OSError):
                        os.removedirs(path.parent)
                if int(name["stamp"]) > self._last_stamps.get(homes[first], 0):  # it stays before later attempts
                    stamp = int(name["stamp"])
            elif int(name["stamp"]) < stamp and not is_aside:
                earlier.setdefault(sub_run, []).append(path)
        file_name = f"events.out.tfevents.{stamp:010}.{run}-{first}-{attempt}"
        if not files:
            homes[first] = self._claim(file_name)
        self._last_stamps[homes[first]] = stamp
        for other in state.start.continues:
            self._adopt(_key(state.name, other), _key(other), homes[first], f"{run}-{first}")
        return Place(homes[first], file_name, earlier)

    def _adopt(self, run: str, first: str, home: Path, owner: str) -> None:
        """An evaluation that came before the checkpoint was loaded did not know its run, and took a folder."""
        files, stray = self._files(run, first), self._homes.get(run, {}).get(first, home)
        if files and stray != home and not any(name[0].endswith(".train") for name, _ in files):
            side = side_folder(home, 0)
            for name, sub_run in files:
                os.renames(stray / sub_run / name[0], side / sub_run / name[0].replace(f"{run}-{first}", owner))

    def _files(self, run: str, first: str) -> list[tuple[re.Match[str], str]]:
        home = self._homes.get(run, {}).get(first)
        files = [] if home is None else [file for file in _files_in(home) if file[0]["run"] == run]
        return sorted(files, key=lambda file: file[0][0])

    def _claim(self, file_name: str) -> Path:
        """Only one job can make a given folder, on any file system. So none needs a lock, or waits."""
        if self._number == 1 and _make(claim := self._root / ".claim"):
            try:
                if not any("tfevents" in name for name in _names_in(self._root) + _names_in(self._root / "train")):
                    (self._root / file_name).touch()
                    return self._root
            finally:
                claim.rmdir()
        self._number = next(each for each in itertools.count(self._number + 1) if _make(self._root / f"run-{each}"))
        return self._root / f"run-{self._number}"


def side_folder(home: Path, step: int) -> Path:
    """A new folder for an evaluation of an earlier checkpoint."""
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    return next(folder for ending in endings if _make(folder := home / f"{_ASIDE}{step}{ending}"))


def _homes_in(root: Path) -> dict[str, dict[str, Path]]:
    """The folders by run and first attempt, oldest first."""
    homes: dict[str, dict[str, Path]] = {}
    for home in (root, *(root / f"run-{number}" for number in sorted(_numbers_in(root)))):
        for name, sub_run in _files_in(home):
            if not sub_run or sub_run.startswith(_ASIDE):  # any other folder may be a target of its own
                homes.setdefault(name["run"], {})[name["first"]] = home
    return homes


def _files_in(home: Path, inner: str = "") -> Iterator[tuple[re.Match[str], str]]:
    """The name and the subfolder of each file of ours in a run's folder, its sub-runs and its side folders."""
    for name in _names_in(home / inner):
        if match := OWN_BOARD_FILE.fullmatch(name):
            yield match, inner
        elif (not inner and not _NUMBERED.fullmatch(name)) or Path(inner).name.startswith(_ASIDE):
            yield from _files_in(home, os.path.join(inner, name))


def _numbers_in(root: Path) -> list[int]:
    return [int(match[1]) for name in _names_in(root) if (match := _NUMBERED.fullmatch(name))]


def _names_in(folder: Path) -> list[str]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        return os.listdir(folder)
    return []


def _make(folder: Path) -> bool:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        folder.mkdir()
        return True
    return False


def _key(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]
