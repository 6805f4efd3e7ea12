"""Turns what a program prints into the lines that a terminal would be left with, with their secrets masked."""

import math
import re
from collections import defaultdict
from typing import NamedTuple

from eventbus._support.secrets import LineMasker
from eventbus._support.text import clip

_LONGEST_LINE = 10_000
GAP = "[eventbus: {} lines are left out here]"
_SECONDS_TO_REDRAW = 1.0
_MOST_ROWS_REDRAWN = 200
CONTROL = re.compile(
    r"(\x1b\[[0-?]*[ -/]*[@-~]"  # colours, erasing and the cursor's moves
    r"|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # titles and links
    r"|\x1b[ -/]*[0-~]"
    r"|\x08+|[\x00-\x07\x0b-\x1f\x7f-\x9f])"
)
_ANY_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_HALF_A_CONTROL = re.compile(r"\x1b(?:\[[0-?]{0,40}|\][^\x07\x1b\n]{0,2000}\x1b?|[ -/])?\Z")


class Line(NamedTuple):
    time: float
    """When it was last written to."""
    text: str


class Printed:
    """Takes the text of any number of streams, in pieces of any size."""

    def __init__(self) -> None:
        self._streams: defaultdict[int, _Stream] = defaultdict(_Stream)

    def add(self, stream: int, time: float, text: str) -> None:
        self._streams[stream].add(time, text)

    def add_gap(self, stream: int, time: float, lines: int) -> None:
        """Text with this many line ends was lost before the stream's next piece."""
        self._streams[stream].add_gap(time, lines)

    def take_finished(self, now: float) -> list[Line]:
        """The lines that have ended, and that no bar is likely to draw over. Each is given once."""
        lines = [line for stream in self._streams.values() for line in stream.take_finished(now)]
        return sorted(lines, key=lambda line: line.time)

    def take_all(self) -> list[Line]:
        """For when no more will come, so that an unfinished line or a bar is in its last state."""
        for stream in self._streams.values():
            stream.end_last_line()
        return self.take_finished(math.inf)


class _Stream:
    """Just enough of a terminal for progress bars. Text that begins at the left edge replaces its whole row."""

    def __init__(self) -> None:
        self._rows = [(0.0, "")]
        self._at = 0
        self._is_at_edge = True
        self._moves_up = self._is_in_gap = False
        self._half_a_control = ""
        self._masked = LineMasker()

    def add(self, time: float, text: str) -> None:
        text, self._half_a_control = self._half_a_control + text, ""
        if self._is_in_gap:  # the rest of a line may be a secret that has lost its name
            _, line_end, text = text.partition("\n")
            self._is_in_gap = not line_end
        if not _ANY_CONTROL.search(text):
            self._write(time, text)
            return
        if half := _HALF_A_CONTROL.search(text):
            text, self._half_a_control = text[: half.start()], half[0]
        first, *rest = CONTROL.split(text)
        self._write(time, first)
        for control, plain in zip(rest[::2], rest[1::2], strict=True):
            self._obey(time, control)
            self._write(time, plain)

    def add_gap(self, time: float, lines: int) -> None:
        self._rows[self._at :] = [(time, GAP.format(lines + 1)), (time, "")]
        self._at, self._is_in_gap = self._at + 1, True

    def _write(self, time: float, text: str) -> None:
        for number, part in enumerate(text.split("\n")):
            if number:
                self._move_down(time)
            if part:
                before = "" if self._is_at_edge else self._rows[self._at][1]
                # More than is kept, so that a secret is masked before the line is cut in the middle of it.
                self._rows[self._at] = time, (before + part)[: 2 * _LONGEST_LINE]
                self._is_at_edge = False

    def _move_down(self, time: float) -> None:
        if not self._rows[self._at][1]:
            self._rows[self._at] = time, ""
        self._at, self._is_at_edge = self._at + 1, True
        if self._at == len(self._rows):
            self._rows.append((time, ""))

    def _obey(self, time: float, control: str) -> None:
        if control in ("\r", "\x1b[G", "\x1b[0G", "\x1b[1G"):
            self._is_at_edge = True
        elif control == "\x1b[2K" or (self._is_at_edge and control in ("\x1b[K", "\x1b[0K")):
            self._rows[self._at] = time, ""
        elif control[0] == "\b" and not self._is_at_edge:
            self._rows[self._at] = time, self._rows[self._at][1][: -len(control)]
        elif up := re.fullmatch(r"\x1b\[([0-9]{0,4})[AF]", control):
            self._at = max(0, self._at - int(up[1] or 1))
            self._is_at_edge = self._moves_up = True

    def end_last_line(self) -> None:
        while len(self._rows) > self._at and not self._rows[-1][1].strip():
            self._rows.pop()
        self._at = len(self._rows)
        self._rows.append((0.0, ""))

    def take_finished(self, now: float) -> list[Line]:
        count = self._at
        if self._moves_up:  # a display of several rows comes back to those above the cursor
            count = max(0, self._at - _MOST_ROWS_REDRAWN)
            while count < self._at and self._rows[count][0] < now - _SECONDS_TO_REDRAW:
                count += 1
        lines = [Line(time, clip(self._masked(text.rstrip()), _LONGEST_LINE)) for time, text in self._rows[:count]]
        del self._rows[:count]
        self._at -= count
        return lines
