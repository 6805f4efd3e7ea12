"""An attempt's figures at points along its file, one JSON line each.

With them a resume from any step learns the exact figures there, and reads only the little that follows a mark.
"""

import contextlib
import math
import os
from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from eventbus._record.lines import Place
from eventbus._record.summaries import adapter_for
from eventbus._state.figures import Figures


@dataclass
class Mark:
    step: int
    """The furthest step before the place."""
    place: Place
    figures: Figures


def marks_of(event_file: str | Path) -> Path:
    return Path(f"{os.fspath(event_file).removesuffix('.jsonl')}.marks")


def last_mark(event_file: str, step: int) -> Mark | None:
    """The last that has nothing from after this step."""
    with contextlib.suppress(OSError), marks_of(event_file).open("rb") as file:

        def step_after(offset: int) -> float:
            mark = _mark_after(file, offset)
            return math.inf if mark is None else mark.step

        offset = bisect_right(range(os.fstat(file.fileno()).st_size), float(step), key=step_after)
        return _mark_after(file, offset - 1) if offset else None
    return None


def _mark_after(file: IO[bytes], offset: int) -> Mark | None:
    if file.seek(offset):
        file.readline()
    with contextlib.suppress(ValueError):
        mark: Mark = adapter_for(Mark).validate_json(file.readline())
        return mark
    return None
