"""Sorts metrics that carry their split in their name."""

from collections.abc import Mapping
from typing import Any

from eventbus._state.names import SPLITS, split_of


def by_split(metrics: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The training metrics, and each evaluated split's, without the split in their names."""
    training: dict[str, Any] = {}
    results: dict[str, dict[str, Any]] = {}
    for name, value in metrics.items():
        if name in SPLITS and isinstance(value, Mapping):
            split, inner = name, value
        else:
            found, short = split_of(str(name))
            split, inner = found or "train", {short: value}
        if split != "train":
            own = results.setdefault(split, {})
            own.update(inner if own.keys().isdisjoint(inner) else {name: value})
        elif metrics.keys().isdisjoint(inner) and training.keys().isdisjoint(inner):
            training.update(inner)
        else:  # two names must not become one
            training[name] = value
    return training, results
