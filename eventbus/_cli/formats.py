"""Writes rows as CSV, JSON, YAML, Parquet or a spreadsheet. Each takes the columns, the rows and where to write."""

import contextlib
import io
import json
import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from pydantic_core import to_json

from eventbus._support.config import plain_number
from eventbus._view.format import one_line

Row = dict[str, Any]
_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384
_CELLS_IN_A_GROUP = 1_000_000


@contextlib.contextmanager
def standard_output() -> Iterator[TextIO]:
    """In UTF-8 and with line ends left alone, as a file would be."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    yield sys.stdout
    sys.stdout.flush()


def _strict(value: Any) -> Any:
    return plain_number(value) if type(value) is float and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    with standard_output() as stream:
        print(to_json(value, indent=2, inf_nan_mode="strings").decode(), file=stream)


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
    if is_empty:
        file.write("[]\n")


def _as_text(value: Any) -> Any:
    """A setting can be a list, which a cell cannot hold."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _csv_cell(value: Any) -> str:
    if isinstance(value, bool):
        return str(value)
    return _csv_text(_as_text(value))


@lru_cache(maxsize=4096)
def _csv_text(text: str) -> str:
    """Quoted, since in some countries a spreadsheet would start a new cell at a semicolon."""
    line = one_line(text).replace('"', '""')
    return f'"\'{line}"' if line.lstrip().startswith(("=", "+", "-", "@")) else f'"{line}"'


@lru_cache(maxsize=256)
def _places_of_texts(types: tuple[type, ...]) -> list[int]:
    return [at for at, kind in enumerate(types) if kind not in (int, float, type(None))]


def write_csv(columns: Collection[str], rows: Iterable[Row], file: TextIO) -> None:
    """A row's numbers are written by one call of pydantic's, which takes a fifth of the time that `csv` does."""
    file.write(",".join(map(_csv_text, columns)) + "\r\n")
    for row in rows:
        cells, texts = list(map(row.get, columns)), []
        for at in _places_of_texts(tuple(map(type, cells))):
            texts.append(_csv_cell(cells[at]))
            cells[at] = "%s"
        template = to_json(cells, inf_nan_mode="strings").decode().replace('"%s"', "%s").replace("null", '""')
        file.write(template[1:-1] % tuple(texts) + "\r\n")


def write_parquet(types: Mapping[str, type], rows: Iterable[Row], path: Path) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    kinds = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), str: pa.string()}
    schema, rest = pa.schema({name: kinds[kind] for name, kind in types.items()}), iter(rows)
    with parquet.ParquetWriter(path, schema) as writer:
        while group := list(islice(rest, max(100, _CELLS_IN_A_GROUP // len(types)))):
            writer.write_table(pa.Table.from_pylist(group, schema))


def column_of(values: Sequence[Any]) -> tuple[type, list[Any]]:
    """One type for a setting's values, and the values as that type. Mixed ones become texts."""
    kinds = {type(each) for each in values if each is not None}
    is_small = all(abs(each) < 2**53 for each in values if type(each) is int)
    if kinds <= {bool} or (kinds <= {int, float} and is_small):
        return next((kind for kind in (float, int) if kind in kinds), bool), list(values)
    return str, [None if each is None else str(_as_text(each)) for each in values]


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
        if index and not index % _SHEET_ROWS:
            sheet = new_sheet()
        sheet.append([cell(sheet, row.get(name)) for name in columns])
    book.save(path)


TEXT_WRITERS: dict[str, Callable[[Collection[str], Iterable[Row], TextIO], None]] = {
    "csv": write_csv,
    "json": write_json,
    "jsonl": write_jsonl,
    "yaml": write_yaml,
    "yml": write_yaml,
}
