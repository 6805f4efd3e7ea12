"""Finds the event files below some folders, and the run that each belongs to."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from eventbus._heard.board_file import BoardFile
from eventbus._heard.folders import EVENT_FILE_MARK, Place, place_of

LIGHTNING_SETTINGS = "hparams.yaml"
_BYTES_TO_TELL = 2**18
_REPLACED_BY_TENSORBOARDX = re.compile(r"[^-/\w.]")


class Part(NamedTuple):
    """An event file, and what its folder means."""

    path: str
    place: Place
    tag: str | None = None
    """The whole name of its values, if `add_scalars` made it."""
    is_summary: bool = False
    """Whether `add_hparams` made it."""


def runs_below(paths: Iterable[str], on_error: Callable[[OSError], None]) -> dict[str, list[Part]]:
    """The files by their run's folder. A path that has only a part of a run stands for all of it."""
    parts: dict[str, Part] = {}
    walked: set[str] = set()
    has_event_files = cache(_has_event_files)

    def look_in(top: str) -> None:
        for path in _files_below(top, walked, on_error):
            above = [str(each) for each in Path(path).parent.parents if has_event_files(each)]
            parts[path] = _part_of(path, above)

    for path in paths:
        look_in(path)
    runs: dict[str, list[Part]] = {folder: [] for folder in sorted(each.place.folder for each in parts.values())}
    for folder in runs:
        look_in(folder)
    for _, part in sorted(parts.items()):
        if part.place.folder in runs:
            runs[part.place.folder].append(part)
    return runs


def _files_below(top: str, walked: set[str], on_error: Callable[[OSError], None]) -> Iterator[str]:
    for folder, below, names in os.walk(top, onerror=on_error, followlinks=True):
        real = os.path.realpath(folder)
        if real in walked:
            below.clear()
        else:
            walked.add(real)
            yield from (os.path.join(real, name) for name in names if EVENT_FILE_MARK in name)


def _part_of(path: str, writers: list[str]) -> Part:
    """`writers` has the folders above with event files, nearest first. Any of them may have made this subfolder."""
    folder = os.path.dirname(path)
    if writers and not os.path.exists(os.path.join(folder, LIGHTNING_SETTINGS)):
        with suppress(OSError):  # it is told when the run is read
            file = BoardFile(path, _BYTES_TO_TELL)
            tags = set(file.tags)
            if file.has_experiment and len(file.hparams) == 1 and len(tags) == len(file.tags):
                return Part(path, place_of(writers[0]), is_summary=True)
            for writer in writers:
                if len(tags) == 1 and (tag := _whole_tag(file.tags[0], os.path.relpath(folder, writer))):
                    return Part(path, place_of(writer), tag)
    return Part(path, place_of(folder))


def _whole_tag(main_tag: str, subfolder: str) -> str | None:
    """`add_scalars("a/b", {"c": 1})` writes the tag `a/b`. torch puts it in `a_b_c`, and tensorboardX in `a/b/c`."""
    if subfolder.startswith(main_tag.replace("/", "_") + "_"):
        return f"{main_tag}/{subfolder[len(main_tag) + 1 :]}"
    if _REPLACED_BY_TENSORBOARDX.sub("_", subfolder).startswith(f"{main_tag}/"):
        return subfolder
    return None


def _has_event_files(folder: Path) -> bool:
    with suppress(OSError):
        return any(EVENT_FILE_MARK in name for name in os.listdir(folder))
    return False
