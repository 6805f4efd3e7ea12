"""Finds the metric that "best" follows, among those that a run turns out to log."""

import math
import re
from collections.abc import Container, Iterable

_TRAINING_DATA = re.compile(r"(?<![a-z])train", re.IGNORECASE)


class Criterion:
    """Follows the metric whose name is the closest match so far, and switches if a closer match is logged."""

    def __init__(self, wanted: str | None = None) -> None:
        self.wanted = self.name = wanted
        self.distance = math.inf

    @property
    def is_found(self) -> bool:
        return self.distance < math.inf

    def meet_training(self, names: Container[str]) -> bool:
        """Consider the names of a step's metrics.

        Like `meet_result`, this returns whether the chosen metric changed.
        """
        if self.distance == 0 or self.wanted is None:
            return False
        if self.wanted in names:
            return self._consider(self.wanted, 0)
        bare = self.wanted.removeprefix("train/")  # as TensorBoard shows it
        return bare in names and self._consider(bare, 0.5)

    def meet_result(self, split: str, names: Iterable[str]) -> bool:
        if self.distance == 0:
            return False
        if self.wanted is None:
            is_training_data = _TRAINING_DATA.search(split) is not None
            if "loss" in names:
                return self._consider(f"{split}/loss", 2 if is_training_data else 0)
            # Having no best is better than a best on training data.
            return not is_training_data and self._consider(None, 1)
        distances = {f"{split}/{name}": self._distance_to(split, name) for name in names}
        closest = min(distances, key=distances.__getitem__, default=None)
        return closest is not None and self._consider(closest, distances[closest])

    def meet_earlier(self, earlier: "Criterion") -> bool:
        """Take over what the attempt before this one had found."""
        return earlier.wanted == self.wanted and self._consider(earlier.name, earlier.distance, ties=True)

    def _distance_to(self, split: str, name: str) -> float:
        """How far this metric's name is from the wanted one: 0 if equal, and infinity if unrelated.

        Frameworks write `val/loss` as `val_loss`, drop the loader's number, or give no split at all.
        """
        stem = split.partition("_")[0]
        spellings = [f"{split}/{name}", f"{split}_{name}", f"{stem}/{name}", f"{stem}_{name}"]
        spellings += [f"train_eval/{name}"] * (split == "train")
        spellings += [name] * (_TRAINING_DATA.search(split) is None)
        spellings += [f"{each}_epoch" for each in spellings]
        distance = spellings.index(self.wanted) if self.wanted in spellings else math.inf
        return distance + 100 if distance > 1 and _TRAINING_DATA.search(split) else distance

    def _consider(self, name: str | None, distance: float, *, ties: bool = False) -> bool:
        if distance > self.distance or (distance == self.distance and not ties) or distance == math.inf:
            return False
        has_changed, self.name, self.distance = name != self.name, name, distance
        return has_changed
