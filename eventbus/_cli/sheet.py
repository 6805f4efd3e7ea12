"""Lays out a command's answer for a terminal: headings, aligned rows and plain lines."""

import sys
from collections.abc import Iterable, Sequence

from eventbus._support.screen import Screen
from eventbus._view import format as fmt
from eventbus._view.ansi import cell_len, painted

STATUS_COLOURS = {"starting": "blue", "running": "blue", "finished": "green", "failed": "red", "dead": "red"}


class Sheet:
    """Users' text is made safe here. Nothing is cut: a long line wraps."""

    def __init__(self) -> None:
        self._screen, self._lines = Screen(sys.stdout), list[str]()

    def line(self, text: str = "", style: str | None = None) -> None:
        safe = fmt.one_line(text.expandtabs(4))
        self._lines.append(painted(safe, style) if style and self._screen.is_coloured else safe)

    def heading(self, text: str) -> None:
        if self._lines:
            self.line()
        self.line(text, "bold")

    def indented(self, texts: Iterable[str], style: str | None = None) -> None:
        for text in texts:
            self.line(f"  {text}", style)

    def rows(self, rows: Sequence[Sequence[str]], *, has_headings: bool = False) -> None:
        safe = [list(map(fmt.one_line, row)) for row in rows]
        # One long value must not push the whole next column off the screen.
        widths = [min(40, max(map(cell_len, column))) for column in zip(*safe, strict=True)]
        for number, row in enumerate(safe):
            cells = (text + " " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True))
            self.indented(["  ".join(cells).rstrip()], "dim" if has_headings and not number else None)

    def left_out(self, count: int, what: str, advice: str = "--format json has all") -> None:
        if count > 0:
            self.indented([f"{count:,} {what} left out; {advice}."], "dim")

    def show(self) -> None:
        encoding = self._screen.encoding
        print("\n".join(self._lines).encode(encoding, "replace").decode(encoding))
