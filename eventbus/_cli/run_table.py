"""Lays out the table of runs for a terminal. Rich's own table takes seconds over a thousand rows."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from eventbus._browse.cells import Column
from eventbus._view import format as fmt
from eventbus._view.shortening import shortened

_BOLD, _GREEN = "1", "1;32"
_STATUS_COLOURS = {"running": "34", "finished": "32", "failed": "31", "dead": "31"}
_LONGEST_HEADING, _GAP, _MARGIN = 32, 2, 2


def table_lines(
    columns: Sequence[Column], is_winner: Sequence[bool], width: int | None, height: int | None, *, is_coloured: bool
) -> list[str]:
    """The winner has a star. A note under the table says what there was no room for."""
    headings = shortened((fmt.one_line(each.heading) for each in columns), _LONGEST_HEADING)
    columns = [each._replace(heading=headings[fmt.one_line(each.heading)]) for each in columns]
    sized = [(each, max(map(_length, {each.heading, *each.texts}))) for each in columns]
    room = (width or 200) - 1 - _MARGIN - sum(size + _GAP for each, size in sized if each.is_needed)
    shown, left_out = [], []
    for column, size in sized:
        if column.is_needed or size <= room:
            room -= 0 if column.is_needed else size + _GAP
            shown.append((column, size))
        else:
            left_out.append(column.heading)

    def painted(text: str, colour: str | None) -> str:
        return f"\x1b[{colour}m{text}\x1b[0m" if is_coloured and colour else text

    count = len(columns[0].texts)
    rows = count if height is None or count + 2 <= height else max(1, height - 3)
    lines = [painted(" " * _MARGIN + _joined([_padded(each.heading, each, size) for each, size in shown]), _BOLD)]
    for row in range(rows):
        texts = [_padded(each.texts[row], each, size) for each, size in shown]
        for at, (column, _) in enumerate(shown):
            if column.heading == "status" and column.is_needed:
                texts[at] = painted(texts[at], _STATUS_COLOURS.get(column.texts[row], "33"))
        lines.append((painted("* ", _GREEN) if is_winner and is_winner[row] else " " * _MARGIN) + _joined(texts))
    notes = [f"{count - rows:,} more rows are left out."] * (rows < count)
    notes += [f"No room for: {', '.join(left_out)}"] * bool(left_out)
    return lines + [set_cell_size(fmt.clip(note, (width or 200) - 1), (width or 200) - 1).rstrip() for note in notes]


def _length(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _padded(text: str, column: Column, size: int) -> str:
    padding = " " * (size - _length(text))
    return padding + text if column.is_numeric else text + padding


def _joined(texts: Sequence[str]) -> str:
    return (" " * _GAP).join(texts).rstrip()
