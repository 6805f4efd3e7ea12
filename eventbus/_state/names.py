"""What a metric's name says about it."""

import re
from collections import Counter
from functools import lru_cache

# What the names of the metrics of `layers=` begin with.
GRADIENT_NORMS, WEIGHT_NORMS = LAYERS = ("layers/grad_norm/", "layers/weight_norm/")

_LARGEST_SMALL_FAMILY = 16
TRAINING_LOSSES = ("loss", "train/loss", "train_loss")
"""The spellings of a step's main loss, from the most usual."""

_LEARNING_RATE = re.compile(r"(?<![a-z])(lr|learning.?rate)(?![a-z])", re.IGNORECASE)
_NUMBERS = re.compile(r"\d+")


@lru_cache(maxsize=32)
def bulk_among(names: tuple[str, ...]) -> frozenset[str]:
    """The names that come in bulk: per-layer metrics, and large families of names that differ only in a number."""
    if len(names) <= _LARGEST_SMALL_FAMILY:
        return frozenset(name for name in names if name.startswith(LAYERS))
    families = list(map(family_of, names))
    sizes = Counter(families)
    pairs = zip(names, families, strict=True)
    return frozenset(name for name, family in pairs if sizes[family] > _LARGEST_SMALL_FAMILY or name.startswith(LAYERS))


@lru_cache(maxsize=2**15)
def family_of(name: str) -> str:
    """The name with a star for each number in it."""
    return _NUMBERS.sub("*", name)


def has_layers(names: tuple[str, ...]) -> bool:
    """Whether a step has per-layer metrics. They always come last, so only the last name is checked."""
    return bool(names) and names[-1].startswith(LAYERS)


@lru_cache(maxsize=2**15)
def is_loss(name: str) -> bool:
    """Whether this names a loss.

    Bookkeeping such as `best_loss`, which starts at infinity, or `loss_scale` does not.
    """
    words = re.split(r"[^a-z]+", name.lower())
    return "loss" in name.lower() and {"best", "min", "lowest", "scale", "weight"}.isdisjoint(words)


def is_learning_rate(name: str) -> bool:
    return _LEARNING_RATE.search(name) is not None
