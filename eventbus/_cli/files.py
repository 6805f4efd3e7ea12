"""What the commands do with their input and output files."""

import contextlib
import math
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from time import monotonic

from eventbus._record.files import drafting
from eventbus._record.finding import Finder
from eventbus._support.screen import Screen
from eventbus._view.urls import Place, shown_url

_LAYOUT = "{desc} {percentage:3.0f}%|{bar:30}| [{elapsed}<{remaining}]"


@contextlib.contextmanager
def progress(label: str, paths: Sequence[Place], *, shown: bool = True) -> Iterator[Callable[[int], object]]:
    """A bar over the files' bytes, which appears only if the work takes a while."""
    total = done = 0
    is_size_known = all(isinstance(each, Path) for each in paths)
    screen = Screen(sys.stderr if shown and is_size_known else None)
    start = monotonic()
    due, width = start + 2, 0

    def advance(count: int) -> None:
        nonlocal total, done, due, width
        done += count
        if (now := monotonic()) >= due:
            from tqdm.std import tqdm

            total = total or _size_of(paths) or 1
            line = tqdm.format_meter(min(done, total), total, now - start, prefix=label, ascii=True, bar_format=_LAYOUT)
            due, width = now + (0.2 if screen.is_terminal else 15), max(width, len(line))
            screen.write(f"\r{line:{width}}" if screen.is_terminal else f"{line}\n")

    try:
        yield advance
    finally:
        due = math.inf  # whoever keeps `advance` may read on later
        if width and screen.is_terminal:
            screen.write(f"\r{'':{width}}\r")


def _size_of(paths: Sequence[Place]) -> int:
    return sum(map(os.path.getsize, filter(os.path.exists, Finder(paths, lambda key, text: None).files())))


@contextlib.contextmanager
def replacing(output: Path, inputs: Sequence[Path]) -> Iterator[Path]:
    """A path to write to. It takes the output's place only once it is complete."""
    if output.exists() and any(each.exists() and os.path.samefile(output, each) for each in inputs):
        raise ValueError(f"{output} is also an input; choose another output")
    if output.exists() and not output.is_file():
        raise ValueError(f"{output} is not a regular file")
    target = output.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with drafting(target) as draft:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)


def no_events(paths: Sequence[Place]) -> ValueError:
    first = shown_url(str(paths[0]))
    return ValueError(f"{first} holds no events" if len(paths) == 1 else "none of the files holds events")
