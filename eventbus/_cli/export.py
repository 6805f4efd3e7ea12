"""`eventbus export`: the metrics table, in the format that the output's extension names."""

import csv
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from eventbus._capture.config import plain_number
from eventbus._cli.files import no_events, progress, replacing
from eventbus._recording.table import Row, Table
from eventbus._support.optional import require
from eventbus._view.format import one_line

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384


def export(path: Path, output: Path) -> int:
    write = _WRITERS.get(output.suffix.lower())
    if write is None:
        raise ValueError(f"the output must end in one of {', '.join(_WRITERS)}, not {output.name!r}")
    if write in (_write_yaml, _write_xlsx):
        require(f"a {output.suffix} file", "export", "yaml" if write is _write_yaml else "openpyxl")
    with progress("exporting", [path], passes=2) as on_progress, replacing(output, [path]) as draft:
        table = Table(path, on_progress)
        if not table.recording.attempts:
            raise no_events(path)
        write(table, draft)
    return 0


def _strict(value: Any) -> Any:
    return plain_number(value) if type(value) is float and not math.isfinite(value) else value


def _json(row: Row) -> str:
    return json.dumps({name: _strict(value) for name, value in row.items()}, ensure_ascii=False)


def _write_jsonl(table: Table, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{_json(row)}\n" for row in table)


def _write_json(table: Table, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write("[")
        file.writelines(f"{',' if index else ''}\n{_json(row)}" for index, row in enumerate(table))
        file.write("\n]\n")


def _write_yaml(table: Table, path: Path) -> None:
    import yaml

    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    with path.open("w", encoding="utf-8") as file:
        for row in table:
            yaml.dump([row], file, dumper, sort_keys=False, allow_unicode=True)
        file.write("" if file.tell() else "[]\n")


def _no_formula(text: str) -> str:
    text = one_line(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _write_csv(table: Table, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        # Quoted, since in some countries a spreadsheet would start a new cell at a semicolon.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_no_formula, table.columns))
        for row in table:
            row["run"] = _no_formula(row["run"])
            writer.writerow(_strict(row.get(name)) for name in table.columns)


def _write_xlsx(table: Table, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if len(table.columns) > _SHEET_COLUMNS:
        raise ValueError(f"a sheet holds {_SHEET_COLUMNS:,} columns and there are {len(table.columns):,}; use CSV")
    book = Workbook(write_only=True)

    def cell(sheet: Any, value: Any) -> Any:
        if not isinstance(value, str):
            return _strict(value)
        text = WriteOnlyCell(sheet, one_line(value).replace("\ufffe", "?").replace("\uffff", "?"))
        text.data_type = "s"  # openpyxl takes "=..." for a formula
        return text

    def new_sheet() -> Any:
        sheet = book.create_sheet(f"metrics {len(book.sheetnames) + 1}" if book.sheetnames else "metrics")
        sheet.append([cell(sheet, name) for name in table.columns])
        return sheet

    sheet = new_sheet()
    for index, row in enumerate(table):
        sheet = new_sheet() if index and not index % _SHEET_ROWS else sheet
        sheet.append([cell(sheet, row.get(name)) for name in table.columns])
    book.save(path)


_WRITERS: dict[str, Callable[[Table, Path], None]] = {
    ".csv": _write_csv,
    ".json": _write_json,
    ".jsonl": _write_jsonl,
    ".yaml": _write_yaml,
    ".yml": _write_yaml,
    ".xlsx": _write_xlsx,
}
