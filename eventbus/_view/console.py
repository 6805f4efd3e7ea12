"""The terminal, for the sinks that draw on it. It is kept in `_support`, since warnings are printed there too."""

from eventbus._support.bars import bar_lock, cursor, has_bar, print_above_bars, screens_with_bars
from eventbus._support.prints import prints
from eventbus._support.screen import Screen

__all__ = ["Screen", "bar_lock", "cursor", "has_bar", "print_above_bars", "prints", "screens_with_bars"]
