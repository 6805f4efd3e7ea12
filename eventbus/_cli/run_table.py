"""Lays out the table of runs for a terminal."""

from collections.abc import Sequence

from eventbus._browse.cells import Column
from eventbus._cli.sheet import STATUS_COLOURS
from eventbus._view import format as fmt
from eventbus._view.ansi import cell_len, cropped, painted, unpainted
from eventbus._view.shortening import shortened

_LONGEST_HEADING, _GAP, _MARGIN = 32, 2, 2


def table_lines(
    columns: Sequence[Column],
    is_winner: Sequence[bool],
    errors: Sequence[str | None],
    width: int | None,
    height: int | None,
    *,
    is_coloured: bool,
) -> list[str]:
    """A winner has a star, and an error stands under its row. A last note says what there was no room for."""
    headings = shortened((fmt.one_line(each.heading) for each in columns), _LONGEST_HEADING)
    columns = [each._replace(heading=headings[fmt.one_line(each.heading)]) for each in columns]
    sized = [(each, max(map(cell_len, {each.heading, *each.texts}))) for each in columns]
    room = (width or 200) - 1 - _MARGIN - sum(size + _GAP for each, size in sized if each.is_needed)
    shown, left_out = [], []
    for column, size in sized:
        if column.is_needed:
            shown.append((column, size))
        elif size <= room:
            room -= size + _GAP
            shown.append((column, size))
        else:
            left_out.append(column.heading)

    count = len(columns[0].texts)
    lines_a_row = 2 if errors else 1
    rows = count if height is None or count * lines_a_row + 2 <= height else max(1, (height - 3) // lines_a_row)
    lines = [painted(" " * _MARGIN + _joined([_padded(each.heading, each, size) for each, size in shown]), "bold")]
    for row in range(rows):
        texts = [_padded(each.texts[row], each, size) for each, size in shown]
        for at, (column, _) in enumerate(shown):
            if column.heading == "status" and column.is_needed:
                texts[at] = painted(texts[at], STATUS_COLOURS.get(column.texts[row], "yellow"))
        lines.append((painted("* ", "bold green") if is_winner and is_winner[row] else " " * _MARGIN) + _joined(texts))
        if errors and (error := errors[row]):
            lines.append(painted(" " * 2 * _MARGIN + fmt.short(error, (width or 200) - 1 - 2 * _MARGIN), "dim"))
    notes = []
    if rows < count:
        notes.append(f"{count - rows:,} more rows are left out.")
    if left_out:
        notes.append(f"No room for: {', '.join(left_out)}")
    lines += [cropped(fmt.clip(note, (width or 200) - 1), (width or 200) - 1) for note in notes]
    return lines if is_coloured else list(map(unpainted, lines))


def _padded(text: str, column: Column, size: int) -> str:
    padding = " " * (size - cell_len(text))
    return padding + text if column.is_numeric else text + padding


def _joined(texts: Sequence[str]) -> str:
    return (" " * _GAP).join(texts).rstrip()
