"""The settings that a job of `eventbus run` has on its command line."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from eventbus._support.command_settings import settings_in
from eventbus._support.inherited import inherited
from eventbus._support.text import flatten

_given_words: Sequence[str] | None = None


def use_words(words: Sequence[str] | None) -> None:
    """Take these and no others, as for one trial of a sweep. None goes back to the command's."""
    global _given_words
    _given_words = words


def with_command_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """What the program says of a setting wins, since it knows what it made of the words."""
    if (parent := inherited()) is None:
        return dict(config)
    found = settings_in(parent.command) | settings_in(sys.argv)
    if _given_words is not None:
        found = settings_in(_given_words)
    taken = {*config, *flatten(config)}
    return {**{name: value for name, value in found.items() if name not in taken}, **config}
