"""Keeps the program's own prints and log lines above the bars, for as long as a bar is live.

It replaces `write` on the stream objects themselves, and not `sys.stdout`. So a logging handler that was made earlier
is covered too, and a debugger finds the real terminal.
"""

import builtins
import contextlib
import io
import sys
import threading
from collections.abc import Callable
from typing import Any

from eventbus._support.bars import bar_lock, bars_locked, clear_bars, cursor, redraw_bars
from eventbus._support.screen import Screen

_ABSENT = object()
before_a_line: list[Callable[[], None]] = []
"""Each bus adds a function that lets its displays catch up, so that its rows and the prints stay in order."""


class Replacement:
    def __init__(self, owner: Any, name: str, through: Callable[..., Any]) -> None:
        self._owner, self._name, self._own_before = owner, name, vars(owner).get(name, _ABSENT)
        self._original = getattr(owner, name)
        self._through: Callable[..., Any] | None = through
        setattr(owner, name, self)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self._through is None or keywords:
            return self._original(*arguments, **keywords)
        return self._through(self._owner, self._original, *arguments)

    def undo(self) -> None:
        """If something has wrapped ours since, ours stays beneath it and does nothing."""
        self._through = None
        if vars(self._owner).get(self._name) is self:
            if self._own_before is _ABSENT:
                delattr(self._owner, self._name)
            else:
                setattr(self._owner, self._name, self._own_before)


class _Prints:
    def __init__(self) -> None:
        self._holders: set[object] = set()
        self._replacements: list[Replacement] = []
        self._changing = threading.RLock()

    def hold(self, holder: object) -> None:
        with self._changing:
            self._holders.add(holder)
            if not self._replacements:
                streams = {id(each): each for each in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)}
                real = [each for each in streams.values() if isinstance(each, io.TextIOWrapper)]
                self._replacements = [Replacement(each, "write", _write) for each in real if Screen(each).is_terminal]
                self._replacements.append(Replacement(builtins, "input", _ask))

    def release(self, holder: object) -> None:
        with self._changing:
            self._holders.discard(holder)
            while self._replacements and not self._holders:
                self._replacements.pop().undo()
                cursor.is_mid_line = False


def _write(stream: Any, write: Callable[[str], int], text: str) -> int:
    # tqdm holds its lock while it draws, and knows where the bars are.
    if not text or not isinstance(text, str) or bar_lock()._is_owned():  # noqa: SLF001
        return write(text)
    if not cursor.is_mid_line:
        _let_displays_catch_up()
    with bars_locked():
        clear_bars()
        count = write(text)
        stream.flush()
        cursor.is_mid_line = not text.endswith("\n")
        redraw_bars()
    return count


def _ask(_: object, ask: Callable[..., str], *prompt: object) -> str:
    """`input`, and with it a debugger, writes its prompt past the stream."""
    _let_displays_catch_up()
    with bars_locked():
        clear_bars()
        cursor.prompts += 1
    try:
        return ask(*prompt)
    finally:
        cursor.prompts, cursor.is_mid_line = cursor.prompts - 1, False


def _let_displays_catch_up() -> None:
    for catch_up in tuple(before_a_line):
        with contextlib.suppress(Exception):
            catch_up()


prints = _Prints()
