"""Decides which metrics a view shows first. Bars, tables, charts and messages all ask this."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from eventbus._state.names import LAYERS, bulk_among, is_loss
from eventbus._state.snapshot import RunState
from eventbus._view.series import series_of, without_train

_SPEED_FIGURES = ("runtime", "_per_second", "model_preparation_time", "jit_compilation_time", "total_flos")
_PLAIN_LOSS = re.compile(r"(.+/)?(train[_/])?loss", re.IGNORECASE)


class Preference(NamedTuple):
    """What a run has said about its metrics."""

    shown: tuple[str, ...]
    monitored: str | None


class Rank(NamedTuple):
    """It sorts from the most important metric to the least."""

    place_in_show: float
    is_not_monitored: bool
    comes_by_the_hundred: bool
    is_no_plain_loss: bool
    is_no_loss: bool
    is_unlike_the_monitored: bool

    @property
    def is_featured(self) -> bool:
        is_asked_for = self.place_in_show < float("inf") or not self.is_not_monitored
        return is_asked_for or not (self.is_no_loss or self.comes_by_the_hundred)


def preference_of(state: RunState) -> Preference:
    return Preference(state.start.show, best_name(state) or state.start.monitor)


def best_name(state: RunState) -> str | None:
    """As views write it."""
    name = state.best and state.best.name
    return series_of(name) if name is not None and name in state.evaluated else name


def ranks(names: Iterable[str], preference: Preference, split: str = "") -> Mapping[str, Rank]:
    """In order: those that `show=` names, the monitored one, the losses, the rest, and those that come by the hundred.

    A framework's figures about its own speed, and those of `layers=`, are left out unless `show=` names them.
    `split` is what the names lack, if they are one evaluation's own.
    """
    return _ranks(tuple(names), preference, f"{series_of(split)}/" if split else "")


def ranked(names: Iterable[str], state: RunState, split: str = "") -> list[str]:
    return list(ranks(names, preference_of(state), split))


def by_importance(metrics: Mapping[str, float], state: RunState, split: str = "") -> list[tuple[str, float]]:
    return [(name, metrics[name]) for name in ranked(metrics, state, split)]


def results(state: RunState) -> list[tuple[str, float]]:
    """The newest value of each metric of evaluations."""
    return by_importance(_results_of(state), state)


def latest(state: RunState) -> list[tuple[str, float]]:
    """The newest value of every metric."""
    return by_importance({**state.training, **_results_of(state)}, state)


def _results_of(state: RunState) -> dict[str, float]:
    return {series_of(name): value for name, value in state.evaluated.items()}


@lru_cache(maxsize=32)
def _ranks(names: tuple[str, ...], preference: Preference, prefix: str) -> dict[str, Rank]:
    bulk, found = bulk_among(names), {}
    shown, monitored = preference
    for name in names:
        spellings = (prefix + name, name, name.partition("/")[2] if "/" in name or prefix else f"train/{name}")
        places = (at for at, pattern in enumerate(shown) if any(matches(each, pattern) for each in spellings))
        rank = Rank(
            next(places, float("inf")),
            prefix + name != monitored,
            name in bulk,
            not _PLAIN_LOSS.fullmatch(name),
            not is_loss(name),
            without_train(name) != (monitored or "").partition("/")[2],
        )
        is_asked_for = rank.place_in_show < len(shown) or not rank.is_not_monitored
        if is_asked_for or not (name.endswith(_SPEED_FIGURES) or name.startswith(LAYERS)):
            found[name] = rank
    return dict(sorted(found.items(), key=lambda each: each[1]))


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)
