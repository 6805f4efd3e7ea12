"""What the commands do with their input and output files."""

import contextlib
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from eventbus._view.screen import Screen


@contextlib.contextmanager
def progress(
    label: str, paths: Sequence[Path], *, passes: int = 1, shown: bool = True
) -> Iterator[Callable[[int], object]]:
    """A bar over the files' bytes, which appears only if the work takes a while."""
    from tqdm import tqdm

    total = passes * sum(path.stat().st_size for path in paths)
    interval = 0.2 if Screen(sys.stderr).is_terminal else 15.0
    layout = "{desc} {percentage:3.0f}%|{bar:30}| [{elapsed}<{remaining}]"
    with tqdm(
        desc=label, total=total, delay=2, mininterval=interval, bar_format=layout, leave=False, disable=not shown
    ) as bar:
        yield lambda count: bar.update(min(count, total - bar.n))


@contextlib.contextmanager
def replacing(output: Path, inputs: Sequence[Path]) -> Iterator[Path]:
    """A path to write to. It takes the output's place only once it is complete."""
    if output.exists() and any(os.path.samefile(output, each) for each in inputs):
        raise ValueError(f"{output} is also an input; choose another output")
    if output.exists() and not output.is_file():
        raise ValueError(f"{output} is not a regular file")
    target = output.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".eventbus-{uuid.uuid4().hex[:8]}{target.suffix}")
    try:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def no_events(path: Path) -> ValueError:
    return ValueError(f"{path} holds no events")
