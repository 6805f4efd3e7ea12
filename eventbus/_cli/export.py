"""`eventbus export`: the metrics of one or many runs, one row a step."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from eventbus._browse.entry import Entry
from eventbus._cli import formats
from eventbus._cli.files import no_events, progress, replacing
from eventbus._cli.formats import Row
from eventbus._record.catalog import Catalog
from eventbus._record.folds import Folds
from eventbus._record.table import MetricTable
from eventbus._support.optional import require
from eventbus._view.urls import Place

_FORMATS = (*formats.TEXT_WRITERS, "xlsx", "parquet")
_LIBRARIES = {"yaml": "yaml", "yml": "yaml", "xlsx": "openpyxl", "parquet": "pyarrow"}
_TYPES_OF_THE_PLACE = {"run": str, "step": int, "epoch": int, "time": float, "attempt": int, "superseded": bool}


def export(
    paths: Sequence[Place],
    output: Path | None,
    form: str | None,
    *,
    with_config: bool,
    superseded: bool,
    metrics: Sequence[str] | None = None,
) -> int:
    """With no output, it writes to standard output."""
    form = form or (output.suffix.lower().removeprefix(".") if output else "csv")
    if form not in _FORMATS:
        raise ValueError(f"the output must end in one of .{', .'.join(_FORMATS)}, not {output and output.name!r}")
    if form not in formats.TEXT_WRITERS and output is None:
        raise ValueError(f"{'a spreadsheet' if form == 'xlsx' else 'Parquet'} needs a file; give one with -o")
    if form in _LIBRARIES:
        require(f"a .{form} file", "export", _LIBRARIES[form])
    with progress("exporting", paths) as on_progress:
        catalog = Catalog(paths, on_progress)
        catalog.refresh()
        if not catalog.runs:
            raise no_events(paths)
        reserved = ("id", "status") if with_config else ()
        table = MetricTable(catalog.runs, superseded=superseded, metrics=metrics, reserved=reserved)
        about = _about_runs(table) if with_config else {}
        types: dict[str, type] = dict.fromkeys(table.columns, float)
        types |= {name: _TYPES_OF_THE_PLACE[name] for name in table.place}
        for name in dict.fromkeys(name for row in about.values() for name in row):
            types[name], values = formats.column_of([row.get(name) for row in about.values()])
            if form == "parquet":
                for row, value in zip(about.values(), values, strict=True):
                    row[name] = value
        rows: Iterable[Row] = (row | about[row["run"]] for row in table) if about else table
        if output is None:
            with formats.standard_output() as stream:
                formats.TEXT_WRITERS[form](types, rows, stream)
        else:
            with replacing(output, catalog.files()) as draft:
                _write(form, types, rows, draft)
    return 0


def _write(form: str, types: dict[str, type], rows: Iterable[Row], path: Path) -> None:
    if form == "parquet":
        formats.write_parquet(types, rows, path)
    elif form == "xlsx":
        formats.write_xlsx(types, rows, path)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            formats.TEXT_WRITERS[form](types, rows, file)


def _about_runs(table: MetricTable) -> dict[str, Row]:
    """Each run's id, status and settings, by its label."""
    about: dict[str, Row] = {}
    folds, taken = Folds(), set(table.columns)
    for run, label in table.labels.items():
        row = Entry(run, folds, time.time()).row
        names = (name for name in row if name in ("id", "status") or name.startswith("config/"))
        about[label] = {name: row[name] for name in names if name not in taken}
    return about
