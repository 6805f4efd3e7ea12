"""Chooses a run's folder, and the name of an attempt's file there."""

import contextlib
import itertools
import re
import socket
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from eventbus import RunState, SinkContext
from eventbus._view.paths import file_stem, file_stems
from eventbus.extending import Trace, locked
from eventbus.sinks.tensorboard.traces import FILES, trace_of

_STAMP = re.compile(r"events\.out\.tfevents\.(\d+)")
_NUMBERED = re.compile(r"run-(\d+)")


@contextlib.contextmanager
def default_root(runs: Path, name: str) -> Iterator[Path]:
    """`runs/<name>`, unless another name that is written the same way has it. The block must put a file there."""
    plain, own = (runs / stem for stem in file_stems(name))
    with contextlib.ExitStack() as lock:
        # Held even to look: a file that another job has only just made does not yet say whose it is.
        lock.enter_context(locked(runs / f".{plain.name}.lock"))
        file = min(plain.glob(FILES), default=None)
        first = None if file is None else trace_of(file, name)
        is_taken = own.exists() or plain.is_file() or (first is not None and first.start.name != name)
        if is_taken or file is not None:  # the block may wait for seconds, and can no longer change the answer
            lock.close()
        yield own if is_taken else plain


@contextlib.contextmanager
def claimed_folder(root: Path, state: RunState, context: SinkContext) -> Iterator[Path]:
    """The folder of the run that this attempt continues, or a new one. The block must put a file there."""
    with context.earlier_attempts(state, root, lambda: _traces(root, state.name)) as earlier:
        if not earlier:
            yield _new_folder(root)
            return
        home = earlier[-1].path
        for stray in {each.path for each in earlier} - {home, root}:  # it evaluated before it knew its checkpoint
            stray.rename(_side_folder(home, 0))
        # TensorBoard forgets a tag's later points when it meets an earlier one.
        last = earlier[-1]
        only_looks = not state.trains or (
            state.end is not None and state.start is not None and state.step == state.start.step
        )
        yield _side_folder(home, state.step) if only_looks and state.evaluated and state.step < last.step else home


def _side_folder(home: Path, step: int) -> Path:
    names = (f"evaluation-at-{step}" + f"-{number}" * (number > 1) for number in itertools.count(1))
    return next(home / name for name in names if not (home / name).exists())


def _numbered(root: Path) -> dict[int, Path]:
    return dict(
        sorted((int(match[1]), path) for path in root.glob("run-*") if (match := _NUMBERED.fullmatch(path.name)))
    )


def _traces(root: Path, name: str) -> list[Trace]:
    files = [file for folder in (root, *_numbered(root).values()) for file in sorted(folder.glob(FILES))]
    return [trace for file in files if (trace := trace_of(file, name)) is not None]


def _new_folder(root: Path) -> Path:
    numbers = _numbered(root)
    if not numbers and not any(root.glob(FILES)):
        return root
    for number in itertools.count(max(numbers, default=1) + 1):
        with contextlib.suppress(FileExistsError):  # a job of version 0.1 takes no lock
            (root / f"run-{number}").mkdir()
            break
    return root / f"run-{number}"


def new_file(folder: Path) -> Path:
    """TensorBoard reads a folder's files in name order, so this one must sort after all the others."""
    earlier = [int(match[1]) for path in folder.glob(FILES) if (match := _STAMP.match(path.name))]
    stamp = max(int(time.time()), max(earlier, default=0) + 1)
    return folder / f"events.out.tfevents.{stamp:010}.{file_stem(socket.gethostname())}.{uuid.uuid4().hex[:8]}"
