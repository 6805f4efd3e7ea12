"""Writes rows as CSV, JSON, YAML or a spreadsheet. Each writer takes the columns, the rows and where to write."""

import contextlib
import csv
import io
import json
import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from eventbus._support.config import plain_number
from eventbus._view.format import one_line

Row = dict[str, Any]
_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384


@contextlib.contextmanager
def standard_output() -> Iterator[TextIO]:
    """In UTF-8 and with line ends left alone, as a file would be."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    yield sys.stdout
    sys.stdout.flush()


def _strict(value: Any) -> Any:
    return plain_number(value) if type(value) is float and not math.isfinite(value) else value


def _json(row: Row) -> str:
    return json.dumps({name: _strict(value) for name, value in row.items()}, ensure_ascii=False)


def write_jsonl(columns: Collection[str], rows: Iterable[Row], file: TextIO) -> None:
    file.writelines(f"{_json(row)}\n" for row in rows)


def write_json(columns: Collection[str], rows: Iterable[Row], file: TextIO) -> None:
    file.write("[")
    file.writelines(f"{',' if index else ''}\n{_json(row)}" for index, row in enumerate(rows))
    file.write("\n]\n")


def write_yaml(columns: Collection[str], rows: Iterable[Row], file: TextIO) -> None:
    import yaml

    dumper, is_empty = getattr(yaml, "CSafeDumper", yaml.SafeDumper), True
    for row in rows:
        yaml.dump([row], file, dumper, sort_keys=False, allow_unicode=True)
        is_empty = False
    file.write("[]\n" * is_empty)


def _as_text(value: Any) -> Any:
    """A setting can be a list, which a cell cannot hold."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _csv_cell(value: Any) -> Any:
    if type(value) is float:
        return _strict(value)
    if not isinstance(value := _as_text(value), str):
        return value
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write_csv(columns: Collection[str], rows: Iterable[Row], file: TextIO) -> None:
    # Quoted, since in some countries a spreadsheet would start a new cell at a semicolon.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_csv_cell, columns))
    writer.writerows(map(_csv_cell, map(row.get, columns)) for row in rows)


def write_xlsx(columns: Collection[str], rows: Iterable[Row], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if len(columns) > _SHEET_COLUMNS:
        raise ValueError(f"a sheet holds {_SHEET_COLUMNS:,} columns and there are {len(columns):,}; use CSV")
    book = Workbook(write_only=True)

    def cell(sheet: Any, value: Any) -> Any:
        if not isinstance(value := _as_text(value), str):
            return _strict(value)
        text = WriteOnlyCell(sheet, one_line(value).replace("\ufffe", "?").replace("\uffff", "?"))
        text.data_type = "s"  # openpyxl takes "=..." for a formula
        return text

    def new_sheet() -> Any:
        sheet = book.create_sheet(f"metrics {len(book.sheetnames) + 1}" if book.sheetnames else "metrics")
        sheet.append([cell(sheet, name) for name in columns])
        return sheet

    sheet = new_sheet()
    for index, row in enumerate(rows):
        sheet = new_sheet() if index and not index % _SHEET_ROWS else sheet
        sheet.append([cell(sheet, row.get(name)) for name in columns])
    book.save(path)


TEXT_WRITERS: dict[str, Callable[[Collection[str], Iterable[Row], TextIO], None]] = {
    "csv": write_csv,
    "json": write_json,
    "jsonl": write_jsonl,
    "yaml": write_yaml,
    "yml": write_yaml,
}
