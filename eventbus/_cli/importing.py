"""`eventbus import`: records the runs of TensorBoard folders, and replaces those whose folders have grown since."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from eventbus._bus.uploads import local_target
from eventbus._heard.board_run import BoardRun
from eventbus._heard.board_tree import Part, runs_below
from eventbus._heard.folders import EVENT_FILE_MARK, log_dir_of, source_of
from eventbus._record.catalog import quiet_catalog
from eventbus._record.folders import IMPORT_NOTE
from eventbus._run.options import RunOptions
from eventbus._support.inherited import ID_VARIABLE, VARIABLE
from eventbus._view.format import one_line
from eventbus._view.paths import OWN_BOARD_FILE
from eventbus._view.urls import Place, shown_url

"""In an imported run's folder: what it was made of."""
_ABOUT_THIS_JOB = (ID_VARIABLE, VARIABLE, "EVENTBUS_SINKS")


class _LeftOut(Exception):
    """Has the reason."""


def import_runs(paths: Sequence[Path], place: Place, chosen: Mapping[str, Any]) -> int:
    """Returns 1 if something could not be read."""
    errors: list[OSError] = []
    for path in paths:
        if not any(EVENT_FILE_MARK in name for _, _, names in os.walk(path, followlinks=True) for name in names):
            os.listdir(path)  # it may have a better reason
            raise ValueError(f"{path} has no TensorBoard event files, whose names have 'tfevents' in them")
    runs = runs_below(map(str, paths), errors.append)
    record, root = _Record(local_target(place), chosen), shown_url(str(place))
    above = os.path.dirname(os.path.commonpath(list(runs)))
    with _without_variables():
        for folder, parts in runs.items():
            name = log_dir_of(folder)
            if os.path.isabs(name):
                name = os.path.relpath(folder, above)
            try:
                _say(f"{name}: {record.take(folder, name, parts)}")
            except _LeftOut as reason:
                _say(f"{name}: left out, as {reason}")
            except OSError as error:
                errors.append(error)
    for each in errors:
        _say(f"{each.filename or root}: failed: {each.strerror}")
    _say(f"Imported {_counted(record.new_runs, 'run')} into {root}.")
    return 1 if errors else 0


class _Record:
    def __init__(self, root: Path, chosen: Mapping[str, Any]) -> None:
        self._root, self._chosen = root, dict(chosen)
        self.new_runs = 0
        self._notes: dict[str, dict[Path, Any]] = {}
        for path in root.glob(f"*/{IMPORT_NOTE}"):
            with contextlib.suppress(ValueError, KeyError):
                note = json.loads(path.read_bytes())
                self._notes.setdefault(note["folder"], {})[path.parent] = note
        self._heard_until: dict[str | None, float] = {}
        """By source, when `eventbus run` last recorded it."""
        for attempt in sorted(quiet_catalog([root]).known.attempts, key=lambda each: each.time):
            if (origin := attempt.start.origin) is not None and origin.launch is not None:
                self._heard_until[origin.source] = attempt.time
                if isinstance(log_dir := attempt.start.config.get("log_dir"), str):  # of a writer beside wandb
                    self._heard_until[source_of(os.path.join(origin.folder, log_dir))] = attempt.time

    def take(self, folder: str, name: str, parts: list[Part]) -> str:
        """Returns what it did, in words."""
        parts = [each for each in parts if not OWN_BOARD_FILE.fullmatch(os.path.basename(each.path))]
        if not parts:
            raise _LeftOut("eventbus wrote it, from a run that has its own record")
        sizes = {each.path: os.path.getsize(each.path) for each in parts}
        notes = self._notes.get(folder, {})
        earlier = {home: note for home, note in notes.items() if not sizes.keys().isdisjoint(note["sizes"])}
        if earlier and all(self._is_current(note, sizes, len(earlier)) for note in earlier.values()):
            return "unchanged"
        for home, note in earlier.items():
            if any(sizes.get(path, -1) < size for path, size in note["sizes"].items()):
                raise _LeftOut(f"it has lost values since its import; delete {home} to import it anew")
            if _attempts_in(home) != note["attempts"]:
                raise _LeftOut(f"a job has added to its import in {home}")
        run = BoardRun(folder, parts)
        if source_of(folder) in self._heard_until and run.began <= self._heard_until[source_of(folder)]:
            raise _LeftOut("`eventbus run` has recorded it")
        count = self._replace(list(earlier), run, name, {"folder": folder, "sizes": sizes, "chosen": self._chosen})
        lacks = [*(f"{number:,} {what}" for what, number in run.left_out.items()), *run.problems]
        if not count:
            raise _LeftOut("; ".join(["it has no scalars", *lacks]))
        done = f"{'updated' if earlier else 'imported'}, {_counted(run.value_count, 'value')}"
        if count > 1:
            done += f" in {count} runs"
        return f"{done}; left out {'; '.join(lacks)}" if lacks else done

    def _is_current(self, note: Mapping[str, Any], sizes: Mapping[str, int], runs: int) -> bool:
        return (note["sizes"], note["chosen"], note["runs"]) == (sizes, self._chosen, runs)

    def _replace(self, earlier: list[Path], run: BoardRun, name: str, note: Mapping[str, Any]) -> int:
        """The runs are made out of readers' sight, so that an import that is cut short leaves no half of one."""
        self._root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".importing-", dir=self._root) as aside:
            run.record(RunOptions(name=name, folder=aside, sinks=[], **self._chosen))
            homes = list(Path(aside).iterdir())
            for home in homes:
                (home / IMPORT_NOTE).write_text(
                    json.dumps({**note, "runs": len(homes), "attempts": _attempts_in(home)})
                )
            for home in earlier:
                shutil.rmtree(home)
            for home in homes:
                home.rename(self._root / home.name)
        self.new_runs += len(homes)
        return len(homes)


def _attempts_in(home: Path) -> list[str]:
    return sorted(each.name.removesuffix(".gz") for each in home.glob("attempt-*.jsonl*"))


@contextlib.contextmanager
def _without_variables() -> Iterator[None]:
    """The shell may be a job's, whose id and sinks are not those of the runs in the folders."""
    hidden = {name: os.environ.pop(name) for name in _ABOUT_THIS_JOB if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _say(text: str) -> None:
    print(one_line(text), flush=True)
