"""Handles the splits that frameworks' users write into the names of their metrics."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from eventbus._view.series import SPLITS

_SPLIT_PREFIX = re.compile(rf"^({'|'.join(SPLITS)})_(?=.)")


def with_slashes(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Rename `val_loss` to `val/loss` and so on, since `record` recognises an evaluation by the slash."""
    renamed = (_SPLIT_PREFIX.sub(r"\1/", str(name)) for name in metrics)
    return {name if new in metrics else new: value for new, (name, value) in zip(renamed, metrics.items(), strict=True)}


def without_prefixes(metrics: Mapping[str, Any], *prefixes: str) -> dict[str, Any]:
    """`eval_loss` and `val/loss` become `loss`, unless that name is taken."""
    renamed: dict[str, Any] = {}
    for name, value in metrics.items():
        short = _without_prefix(str(name), prefixes)
        renamed[name if short in metrics or short in renamed else short] = value
    return renamed


@functools.lru_cache(maxsize=4096)
def _without_prefix(name: str, prefixes: tuple[str, ...]) -> str:
    for prefix in prefixes:
        if name.startswith((f"{prefix}_", f"{prefix}/")):
            return name[len(prefix) + 1 :] or name
    return name
