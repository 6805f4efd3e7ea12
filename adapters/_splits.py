"""Handles the splits that frameworks' users write into the names of their metrics."""

import functools
from collections.abc import Mapping
from typing import Any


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
