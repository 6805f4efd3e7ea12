"""Finds the metric that "best" follows, among those that a run turns out to log."""

import math
import re
from collections.abc import Container, Iterable

from eventbus._state.names import series_of, split_of

_TRAINING_DATA = re.compile(r"(?<![a-z])train", re.IGNORECASE)


class Criterion:
    """Follows the metric whose name is the closest match so far, and switches if a closer match is logged."""

    def __init__(self, wanted: str | None = None) -> None:
        self.wanted = self.name = wanted
        self.distance = math.inf

    @property
    def is_found(self) -> bool:
        return self.distance < math.inf

    def meet_training(self, names: Container[str]) -> None:
        """Consider the names of a step's metrics."""
        if self.distance == 0 or self.wanted is None:
            return
        split, bare = split_of(self.wanted)
        if self.wanted in names:
            self._consider(self.wanted, 0)
        elif split == "train" and bare in names:
            self._consider(bare, 0.5)

    def meet_result(self, split: str, names: Iterable[str]) -> None:
        if self.distance == 0:
            return
        is_training_data = _TRAINING_DATA.search(split) is not None
        if self.wanted is not None:
            for name in names:
                self._consider(f"{split}/{name}", self._distance_to(split, name))
        elif loss := next((name for name in ("loss", "Loss") if name in names), None):
            self._consider(f"{split}/{loss}", 2 if is_training_data else 0)
        elif not is_training_data:  # having no best is better than a best on training data
            self._consider(None, 1)

    def _distance_to(self, split: str, name: str) -> float:
        """How far this metric's name is from the wanted one: 0 if equal, and infinity if unrelated.

        Frameworks write `val/loss` as `val_loss`, drop the loader's number, or give no split at all.
        """
        if split != "train" and split_of(str(self.wanted)) == (split, name) and self.wanted != f"{split}/{name}":
            return 1
        stem = split.partition("_")[0]
        spellings = [f"{split}/{name}", f"{split}_{name}", f"{stem}/{name}", f"{stem}_{name}"]
        if series_of(split) != split:
            spellings.append(f"{series_of(split)}/{name}")
        if _TRAINING_DATA.search(split) is None:
            spellings.append(name)
        spellings += [f"{each}_epoch" for each in spellings]
        distance = spellings.index(self.wanted) if self.wanted in spellings else math.inf
        return distance + 100 if distance > 1 and _TRAINING_DATA.search(split) else distance

    def _consider(self, name: str | None, distance: float) -> None:
        if distance < self.distance:
            self.name, self.distance = name, distance
