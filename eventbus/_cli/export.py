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

_FORMATS = (*formats.TEXT_WRITERS, "xlsx")


def export(paths: Sequence[Path], output: Path | None, form: str | None, *, with_config: bool, superseded: bool) -> int:
    """With no output, it writes to standard output."""
    form = form or (output.suffix.lower().removeprefix(".") if output else "csv")
    if form not in _FORMATS:
        raise ValueError(f"the output must end in one of .{', .'.join(_FORMATS)}, not {output and output.name!r}")
    if form == "xlsx" and output is None:
        raise ValueError("a spreadsheet needs a file; give one with -o")
    if form in ("yaml", "yml", "xlsx"):
        require(f"a .{form} file", "export", "openpyxl" if form == "xlsx" else "yaml")
    with progress("exporting", paths, passes=2) as on_progress:
        catalog = Catalog(paths, on_progress)
        catalog.refresh()
        if not catalog.runs:
            raise no_events(paths)
        table = MetricTable(catalog.runs, superseded=superseded, reserved=("id", "status") if with_config else ())
        columns, rows = _with_config(table) if with_config else (list(table.columns), table)
        if output is None:
            with formats.standard_output() as stream:
                formats.TEXT_WRITERS[form](columns, rows, stream)
            return 0
        with replacing(output, catalog.files()) as draft:
            if form == "xlsx":
                formats.write_xlsx(columns, rows, draft)
            else:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    formats.TEXT_WRITERS[form](columns, rows, file)
    return 0


def _with_config(table: MetricTable) -> tuple[list[str], Iterable[Row]]:
    """Each row also gets its run's id, status and settings."""
    about: dict[str, Row] = {}
    folds = Folds()
    for run, label in table.labels.items():
        row = Entry(run, folds, time.time()).row
        about[label] = {name: row[name] for name in row if name in ("id", "status") or name.startswith("config/")}
    columns = list(table.columns | {name: None for row in about.values() for name in row})
    return columns, (
        row | {name: value for name, value in about[row["run"]].items() if name not in table.columns} for row in table
    )
