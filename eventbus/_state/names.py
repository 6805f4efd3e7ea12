"""What a metric's name says about it."""

import re
from collections import Counter
from functools import lru_cache

# What the names of the metrics of `layers=` begin with.
GRADIENT_NORMS, WEIGHT_NORMS = LAYERS = ("layers/grad_norm/", "layers/weight_norm/")

VALIDATION_SPLITS = ("val", "valid", "validation", "eval")
EVALUATED_SPLITS = (*VALIDATION_SPLITS, "test")
SPLITS = ("train", *EVALUATED_SPLITS)
"""The splits that are recognised as a part of a metric's name, as in `val/loss`."""

_SPLIT = f"(?P<split>{'|'.join(SPLITS)})"
_SPLIT_FIRST = re.compile(f"{_SPLIT}[/_](?P<metric>.+)", re.IGNORECASE | re.DOTALL)
_SPLIT_LAST = re.compile(f"(?P<metric>.+)/{_SPLIT}", re.IGNORECASE | re.DOTALL)

TRAINING_LOSSES = ("loss", "train/loss", "train_loss", "Loss")
"""The spellings of a step's main loss, from the most usual."""

_MOST_WITH_ONE_PATTERN = 16
_LEARNING_RATE = re.compile(r"(?<![a-z])(lr|learning.?rate)(?![a-z])", re.IGNORECASE)
_NUMBERS = re.compile(r"\d+")


@lru_cache(maxsize=2**15)
def split_of(name: str) -> tuple[str | None, str]:
    """The split that a name has in it, and the rest: `val_loss`, `val/loss` and `loss/val` give `val` and `loss`."""
    match = _SPLIT_LAST.fullmatch(name) or _SPLIT_FIRST.fullmatch(name)
    if match is None:
        return None, name
    first, _, rest = name.partition("/")
    if rest and first.lower() in SPLITS:  # in `eval/test`, the second is the metric
        return first.lower(), rest
    return match["split"].lower(), match["metric"]


def series_of(name: str) -> str:
    """What views call a split, or a result's `split/metric`. One on the training set is apart from the steps' own."""
    first, slash, rest = name.partition("/")
    return f"train_eval{slash}{rest}" if first == "train" else name


def bare_name(name: str) -> str:
    """The quantity, whichever split it was measured on: `val_acc`, `test/acc` and `acc_epoch` give `acc`."""
    return split_of(name)[1].rpartition("/")[2].removesuffix("_epoch")


@lru_cache(maxsize=32)
def bulk_among(names: tuple[str, ...]) -> frozenset[str]:
    """The names that come in bulk: per-layer metrics, and large sets of names that differ only in a number."""
    if len(names) <= _MOST_WITH_ONE_PATTERN:
        return frozenset(name for name in names if name.startswith(LAYERS))
    patterns = list(map(pattern_of, names))
    sizes = Counter(patterns)
    pairs = zip(names, patterns, strict=True)
    return frozenset(
        name for name, pattern in pairs if sizes[pattern] > _MOST_WITH_ONE_PATTERN or name.startswith(LAYERS)
    )


@lru_cache(maxsize=2**15)
def pattern_of(name: str) -> str:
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
