"""`eventbus export`: the metrics of one or many runs, one row a step."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from eventbus._browse.catalog import Catalog
from eventbus._cli import formats
from eventbus._cli.files import no_events, progress, replacing
from eventbus._cli.formats import Row
from eventbus._record.finding import Finder
from eventbus._record.table import MetricTable
from eventbus._support.optional import require

_FORMATS = (*formats.TEXT_WRITERS, "xlsx")


def export(paths: Sequence[Path], output: Path | None, form: str | None, *, with_config: bool) -> int:
    """With no output, it writes to standard output."""
    form = form or (output.suffix.lower().removeprefix(".") if output else "csv")
    if form not in _FORMATS:
        raise ValueError(f"the output must end in one of .{', .'.join(_FORMATS)}, not {output and output.name!r}")
    if form == "xlsx" and output is None:
        raise ValueError("a spreadsheet needs a file; give one with -o")
    if form in ("yaml", "yml", "xlsx"):
        require(f"a .{form} file", "export", "openpyxl" if form == "xlsx" else "yaml")
    finder = Finder(paths)
    with progress("exporting", paths, passes=2) as on_progress:
        table = MetricTable(finder, on_progress)
        if not table.recording.attempts:
            raise no_events(paths)
        columns, rows = _with_config(table) if with_config else (list(table.columns), table)
        if output is None:
            with formats.standard_output() as stream:
                formats.TEXT_WRITERS[form](columns, rows, stream)
            return 0
        with replacing(output, finder.files()) as draft:
            if form == "xlsx":
                formats.write_xlsx(columns, rows, draft)
            else:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    formats.TEXT_WRITERS[form](columns, rows, file)
    return 0


def _with_config(table: MetricTable) -> tuple[list[str], Iterable[Row]]:
    """Each row also gets its run's id, status and settings. A metric with one of those names keeps it."""
    summaries = {each.run.attempts[0].key: each.row for each in Catalog(table.recording.paths).refresh()}
    about: dict[str, Row] = {}
    for run, label in table.recording.runs.labels().items():
        row = summaries.get(run.attempts[0].key, {})
        about[label] = {name: row[name] for name in row if name in ("id", "status") or name.startswith("config/")}
    columns = list(table.columns | {name: None for row in about.values() for name in row})
    return columns, (
        row | {name: value for name, value in about[row["run"]].items() if name not in table.columns} for row in table
    )
