"""Sorts metrics that carry their split in their name, as wandb's users write them."""

from collections.abc import Mapping
from typing import Any

from eventbus._state.names import EVALUATED_SPLITS


def by_split(metrics: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The training metrics without `train/`, and each evaluated split's without its own prefix."""
    training: dict[str, Any] = {}
    results: dict[str, dict[str, Any]] = {}
    for name, value in metrics.items():
        prefix, _, rest = str(name).partition("/")
        inner = {rest: value} if rest else value if isinstance(value, Mapping) else None
        if inner is not None and prefix in EVALUATED_SPLITS:
            results.setdefault(prefix, {}).update(inner)
        elif inner is not None and prefix == "train" and metrics.keys().isdisjoint(inner):
            training.update(inner)
        else:
            training[name] = value
    return training, results
