"""Which run the values in a TensorBoard folder belong to."""

import ast
import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from eventbus._heard.run import HeardRun
from eventbus._state.names import SPLITS, split_of

EVENT_FILE_MARK = "tfevents"
_SPLIT_FOLDERS = {**{each: each for each in SPLITS}, "training": "train", "testing": "test", "evaluation": "eval"}


class Place(NamedTuple):
    folder: str
    """The run's."""
    split: str | None = None

    def name_of(self, tag: str) -> str:
        """The `loss` of a writer for validation is `val/loss`."""
        if self.split in (None, "train") or split_of(tag)[0] == self.split:
            return tag
        return f"{self.split}/{tag}"


def above_splits(folder: str) -> str:
    above, name = os.path.split(folder)
    return above if name.lower() in _SPLIT_FOLDERS else folder


def place_of(folder: str) -> Place:
    """A folder named for a split belongs to the run above it. Alone, `runs/test` is a run that is called test."""
    above, name = os.path.split(folder)
    split = _SPLIT_FOLDERS.get(name.lower())
    if split is None:
        return Place(folder)
    others: list[str] = []
    with contextlib.suppress(OSError):
        others = [each for each in os.listdir(above) if each != name]
    if split == "train" or any(each.lower() in _SPLIT_FOLDERS or EVENT_FILE_MARK in each for each in others):
        return Place(above, split)
    return Place(folder)


def source_of(folder: str, earlier_trials: int = 0) -> str:
    if earlier_trials:
        return f"tensorboard:{folder}#{earlier_trials + 1}"
    return f"tensorboard:{folder}"


def log_dir_of(folder: str) -> str:
    """As a run's settings show it."""
    return os.path.relpath(folder) if folder.startswith(os.path.join(os.getcwd(), "")) else folder


def is_placeholder(tag: object, value: float | None, step: int | None) -> bool:
    """Lightning logs this only so that TensorBoard shows its hparams."""
    return tag == "hp_metric" and value == -1 and not step


def settings_in_text(tag: str, text: str) -> dict[str, Any]:
    """Those of the two-column table that CleanRL, and the scripts that follow it, write as `hyperparameters`."""
    if not tag.startswith("hyperparameters") or not text.startswith("|param|value|"):
        return {}
    settings: dict[str, Any] = {}
    for row in text.splitlines()[2:]:
        name, _, value = row.strip("|").partition("|")
        settings[name] = value
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            settings[name] = ast.literal_eval(value)
    return settings


class Trials:
    """The runs of one folder. There are several only if `add_hparams` tells them apart."""

    def __init__(self, make_run: Callable[[int], HeardRun], end_run: Callable[[HeardRun], None]) -> None:
        """`make_run` gets the number of earlier trials."""
        self._make_run, self._end_run = make_run, end_run
        self._count = 0
        self._start_trial()

    def _start_trial(self) -> None:
        self.run = self._make_run(self._count)
        self._count += 1
        self._hparams: dict[str, Any] = {}
        self.last_steps: dict[str, int] = {}
        self._is_summed_up = False

    def _next_trial(self) -> None:
        self._end_run(self.run)
        self._start_trial()

    def run_for_value(self, name: str, step: int | None) -> HeardRun:
        if step is not None:
            if self._is_summed_up and step < self.last_steps.get(name, 0):
                self._next_trial()
            self.last_steps[name] = step
        return self.run

    def run_for_hparams(self, hparams: Mapping[str, Any]) -> HeardRun:
        if any(self._hparams.get(name, value) != value for name, value in hparams.items()):
            self._next_trial()
        self._hparams.update(hparams)
        self._is_summed_up = bool(self.last_steps)
        return self.run
