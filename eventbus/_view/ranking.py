"""Decides which metrics a view shows first. Bars, tables, charts and messages all ask this."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from eventbus._state.names import LAYERS, bulk_among, is_loss
from eventbus._state.snapshot import RunState

_SPEED_FIGURES = ("runtime", "_per_second", "model_preparation_time", "jit_compilation_time", "total_flos")
_PLAIN_LOSS = re.compile(r"(.+/)?(train[_/])?loss", re.IGNORECASE)


def ranked(names: Iterable[str], state: RunState, split: str = "", *, monitored_first: bool = True) -> list[str]:
    """Those that `show=` names, the monitored one, the losses, the rest, and last those that come by the hundred.

    A framework's figures about its own speed, and those of `layers=`, are left out unless `show=` names them.
    `split` is what the names lack, if they are one evaluation's own.
    """
    start = state.start
    monitored = state.best.name if state.best else start and start.monitor
    return list(
        _ranked(
            tuple(names),
            start.show if start else (),
            monitored if monitored_first else None,
            f"{split}/" if split else "",
        )
    )


def by_importance(metrics: Mapping[str, float], state: RunState, split: str = "") -> list[tuple[str, float]]:
    return [(name, metrics[name]) for name in ranked(metrics, state, split)]


def leading_curve(state: RunState) -> str | None:
    """The training metric to draw where there is room for one."""
    return next(iter(ranked(state.training_history, state)), None)


@lru_cache(maxsize=32)
def _ranked(names: tuple[str, ...], shown: tuple[str, ...], monitored: str | None, prefix: str) -> tuple[str, ...]:
    bulk, ranks = bulk_among(names), {}
    for name in names:
        spellings = (prefix + name, name, name.partition("/")[2])
        matches = (
            at
            for at, pattern in enumerate(shown)
            for each in spellings
            if each == pattern or fnmatchcase(each, pattern)
        )
        place = next(matches, len(shown))
        if (
            place < len(shown)
            or prefix + name == monitored
            or not (name.endswith(_SPEED_FIGURES) or name.startswith(LAYERS))
        ):
            ranks[name] = (
                place,
                prefix + name != monitored,
                name in bulk,
                not _PLAIN_LOSS.fullmatch(name),
                not is_loss(name),
            )
    return tuple(sorted(ranks, key=ranks.__getitem__))
