"""Which settings tell runs apart."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

ABSENT: Any = type("Absent", (), {"__repr__": lambda self: "-"})()

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE | re.ASCII)
_SEED = re.compile(r"(^|[._])(seed|random_state|seed_everything)$", re.IGNORECASE)
_SEED_IN_A_TEXT = re.compile(r"[-_ ,/]*seed[-_= ]?\d+", re.IGNORECASE)
_OF_FOLDERS = re.compile(r"dir|folder|path|out", re.IGNORECASE)
_BOOKKEEPING = re.compile(
    r"(^|[._-])("
    r"run[_-](name|id)|job[_-]id|local[_-]rank|master[_-](addr|port)"
    r"|(cuda[_-])?device([_-]ids?)?|gpu([_-]ids?)?|cuda([_-]visible[_-]devices)?"
    r"|(out|output|outputs|log|logs|logging|save|work|run|exp|results?|default_root)[_-]?(dir|folder|path)"
    r")$",
    re.IGNORECASE,
)


def is_bookkeeping(setting: str) -> bool:
    """Whether it says where a run worked, and nothing about the experiment."""
    return _BOOKKEEPING.search(setting) is not None


def is_seed(setting: str) -> bool:
    return _SEED.search(setting) is not None


def number_in(value: object) -> float | None:
    """YAML leaves `3e-4` a text, so a text that spells a number counts as one. NaN does not."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return float(value)
    if isinstance(value, int | float) and not isinstance(value, bool) and value == value:
        return value
    return None


def sameness_of(value: object) -> Hashable:
    """Equal for values that are one setting, such as 0 and 0.0."""
    if isinstance(value, list | tuple):
        return tuple(map(sameness_of, value))
    if isinstance(value, str) and len(value) > 15 and value.isdecimal():  # as a float, two ids could be equal
        return value
    number = number_in(value)
    if number is None:
        return repr(value)
    return int(number) if isinstance(number, float) and number.is_integer() else number


def differing(all_settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The names that are not the same in all. Those that were swept come first, and then those that some lack."""
    present: Counter[str] = Counter()
    first: dict[str, Any] = {}
    swept: set[str] = set()
    for settings in all_settings:
        present.update(settings.keys())
        for name, value in settings.items():
            if name not in swept and not is_same(first.setdefault(name, value), value):
                swept.add(name)
    names = [name for name in present if name in swept or present[name] < len(all_settings)]
    return sorted(names, key=lambda name: (is_bookkeeping(name), name not in swept, is_seed(name), -present[name]))


def is_same(one: object, other: object) -> bool:
    return (type(one) is type(other) and one == other) or sameness_of(one) == sameness_of(other)


def without_seed(text: str, settings: Mapping[str, Any]) -> str:
    """`small-seed3`, `small_s3` and `small-3` are all `small`, if 3 is the run's seed."""
    seeds = [re.escape(str(value)) for name, value in settings.items() if is_seed(name)]
    name = _SEED_IN_A_TEXT.sub("", text)
    if seeds and name == text:
        name = re.sub(rf"[-_ /]s?({'|'.join(seeds)})$", "", name)
    return name.strip("-_ ")


def experiment_in(settings: Mapping[str, Any], saved: Sequence[str] = ()) -> dict[str, Any]:
    """What all seeds of one experiment share. A path such as `out/seed3` loses its seed.

    `saved` has paths of checkpoints. A folder of those is for output, whatever the setting is called.
    """
    folders = {str(folder) for path in saved for folder in PurePath(path).parents[:-1]}
    shared = {}
    for name, value in settings.items():
        is_for_output = isinstance(value, str) and (
            (_OF_FOLDERS.search(name) and str(PurePath(value)) in folders)
            or (name in ("out", "output") and "/" in value)
        )
        if not (is_seed(name) or is_bookkeeping(name) or is_for_output):
            shared[name] = value
    for name, value in shared.items():
        if isinstance(value, str) and ("/" in value or "seed" in value):
            shared[name] = without_seed(value, settings)
    return shared
