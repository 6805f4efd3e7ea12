"""`eventbus runs`: one row a run, as a table, JSON or CSV."""

import atexit
import contextlib
import gc
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from eventbus._browse import cells
from eventbus._browse.comparing import Comparison
from eventbus._browse.entry import STATUSES, Entry
from eventbus._browse.families import Family, Spread, families_of
from eventbus._browse.judging import Choice, Grade
from eventbus._browse.listing import Listing
from eventbus._browse.queries import Condition, check_keys, order_of, value_of
from eventbus._browse.story import at_best
from eventbus._cli import formats
from eventbus._cli.files import progress
from eventbus._cli.run_table import table_lines
from eventbus._record.folds import Folds
from eventbus._record.naming import runs_named
from eventbus._state.attempts import RunRecord
from eventbus._support.screen import Screen
from eventbus._support.text import suggest
from eventbus._support.warn import WarnOnce
from eventbus._view.ranking import matches
from eventbus._view.urls import Place, shown_url, url_in

_LAST, _AT_BEST = 2, 4
"""How many metrics get a column unasked."""
_WENT_WRONG = ("failed", "dead", "interrupted", "unknown")
_REFRESH_SECONDS = 1.0
_Row = TypeVar("_Row", Entry, Family)
_warn_once = WarnOnce()


@dataclass
class Query:
    """The command's flags."""

    names: Sequence[str] = ()
    tags: Sequence[str] = ()
    statuses: Sequence[str] = ()
    conditions: Sequence[str] = ()
    sort: str | None = None
    reverse: bool = False
    seeds: bool = False
    group_by: Sequence[str] = ()
    show: Sequence[str] = ()
    at_best: bool = False
    choice: Choice = field(default_factory=Choice)


@contextlib.contextmanager
def _collecting_rarely() -> Iterator[None]:
    """A listing makes many objects that stay, which Python's collector would go through often, and at the exit."""
    usual = gc.get_threshold()
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        # This pair makes them old at no cost. As young objects, they would all be gone through at once.
        gc.freeze()
        gc.unfreeze()
        gc.set_threshold(*usual)


def list_runs(paths: Sequence[Place], query: Query, form: str, *, is_live: bool) -> int:
    for status in query.statuses:
        if status not in STATUSES:
            raise ValueError(f"unknown status {status!r}.{suggest(status, STATUSES)} Statuses: {', '.join(STATUSES)}.")
    if is_live and form != "table":
        raise ValueError("--watch redraws a table, so it cannot be used with JSON or CSV")
    if query.at_best and (query.seeds or query.group_by):
        raise ValueError("--at-best is for single runs, so it cannot go with --seeds or --group-by")
    with _collecting_rarely():
        with progress("reading", paths) as on_progress:
            listing = Listing(paths, on_progress, choice=query.choice)
            table = _Table(entries := listing.refresh(), query)
        if not entries:
            _warn_of_empty_stores(paths)
        if not is_live:
            _print(table, form)
    if is_live:
        _keep_showing(lambda: _Table(listing.refresh(), query))
    return 0


def _warn_of_empty_stores(paths: Sequence[Place]) -> None:
    for url in filter(None, map(url_in, paths)):
        _warn_once(url, f"{shown_url(url)} holds no record, and in a store the folders below it are not searched")


def _print(table: "_Table", form: str) -> None:
    if form == "table":
        print(*table.lines(), sep="\n")
    else:
        rows = table.rows()
        with formats.standard_output() as stream:
            formats.TEXT_WRITERS[form](list(dict.fromkeys(name for row in rows for name in row)), rows, stream)


class _Table:
    def __init__(self, entries: list[Entry], query: Query) -> None:
        conditions = list(map(Condition.parse, query.conditions))
        check_keys(entries, [*(each.key for each in conditions), *query.group_by, *filter(None, [query.sort])])
        runs = [each.run for each in entries]
        named = {run for text in query.names for run in runs_named(text, runs)}
        chosen = [each for each in entries if _is_wanted(each, query, conditions, named)]
        _check_choice(chosen, query.choice)
        self._comparison = comparison = Comparison(chosen)
        self._is_filtered = len(chosen) < len(entries)
        self._runs = _sorted(comparison.runs, value_of, query)
        self._families: list[Family] | None = None
        if query.seeds or query.group_by:
            self._families = _sorted(families_of(comparison, query.group_by), Family.value_of, query)
        logged = dict.fromkeys(name for each in chosen for name in each.metrics) if query.show else {}
        shown = [name for pattern in query.show for name in logged if matches(name, pattern)]
        for pattern in query.show:
            if chosen and not any(matches(name, pattern) for name in shown):
                _warn_once(pattern, f"no run has logged a metric named {pattern!r}.{suggest(pattern, logged)}")
        self._metrics = list(dict.fromkeys(shown)) or comparison.leading_metrics(_AT_BEST if query.at_best else _LAST)
        self._is_asked_for = bool(shown)
        self._shows_errors = not set(query.statuses).isdisjoint(_WENT_WRONG)
        folds = Folds()
        self._at_best = [at_best(each, folds) for each in self._runs] if query.at_best else None

    def _value_columns(self) -> list[cells.Column]:
        if self._at_best is None:
            return [cells.last_values(name, self._runs) for name in self._metrics]
        own = self._comparison.criterion and self._comparison.criterion.metric
        return [cells.values_at_best(name, self._at_best) for name in self._metrics if name != own]

    def lines(self, height: int | None = None) -> list[str]:
        if not self._runs:
            return ["No run matches." if self._is_filtered else "There are no runs here yet."]
        comparison, values, errors = self._comparison, self._value_columns(), []
        if self._families is None:
            columns = cells.run_columns(comparison, self._runs, values)
            is_winner = [each in comparison.winners for each in self._runs]
            errors = [each.row["error"] for each in self._runs] if self._shows_errors else []
        else:
            columns, is_winner = cells.family_columns(comparison, self._families, self._metrics), []
        asked_for = {each.heading for each in values if self._is_asked_for}
        columns = [each._replace(is_needed=True) if each.heading in asked_for else each for each in columns]
        screen = Screen(sys.stdout)
        lines = table_lines(columns, is_winner, errors, screen.width, height, is_coloured=screen.is_coloured)
        return lines if screen.is_unicode else [_in_ascii(line, screen.encoding) for line in lines]

    def rows(self) -> list[dict[str, Any]]:
        if self._families is not None:
            return list(map(_row, self._families))
        if self._at_best is None:
            return [each.row for each in self._runs]
        pairs = zip(self._runs, self._at_best, strict=True)
        return [each.row | {f"at_best/{name}": value for name, value in then.items()} for each, then in pairs]


def _check_choice(entries: Sequence[Entry], choice: Choice) -> None:
    criteria = [each.score.criterion for each in entries if each.score]
    if choice.monitor is not None and entries and not criteria:
        logged = dict.fromkeys(name for each in entries for name in each.metrics)
        raise ValueError(f"no run has logged a metric named {choice.monitor!r}.{suggest(choice.monitor, logged)}")
    if undecided := next((each.metric for each in criteria if not each.mode and each.grade >= Grade.LAST_RESULT), None):
        _warn_once(undecided, f"there is no best until --mode min or --mode max says which {undecided} is better")


def _sorted(best_first: list[_Row], value: Callable[[_Row, str], Any], query: Query) -> list[_Row]:
    if query.sort is None or query.sort == "best":
        return list(reversed(best_first)) if query.reverse else best_first
    return [best_first[at] for at in order_of([value(each, query.sort) for each in best_first], reverse=query.reverse)]


def _in_ascii(line: str, encoding: str) -> str:
    return line.replace("…", "~").replace("±", "~").encode(encoding, "replace").decode(encoding)


def _is_wanted(entry: Entry, query: Query, conditions: Sequence[Condition], named: set[RunRecord]) -> bool:
    return (
        (not query.names or entry.run in named or any(matches(entry.name, each) for each in query.names))
        and all(tag in entry.run.tags for tag in query.tags)
        and (not query.statuses or entry.status in query.statuses)
        and all(condition.holds_for(entry) for condition in conditions)
    )


def _row(family: Family) -> dict[str, Any]:
    def figures(name: str, spread: Spread | None) -> dict[str, Any]:
        return {f"mean/{name}": spread and spread.mean, f"sd/{name}": spread and spread.deviation}

    row = {"name": family.name, "runs": len(family.runs), "counted": len(family.counted), "status": family.statuses()}
    row |= {
        "ids": ",".join(each.run.unique_id for each in family.runs),
        "best_metric": family.score and family.score.criterion.metric,
    }
    row |= figures("best", family.spread)
    for key in family.shared:
        is_column = any(key in each.row for each in family.runs)  # such as `group`, under `--group-by`
        row[key if is_column else f"config/{key}"] = family.known.get(key)
    for metric in dict.fromkeys(name for each in family.runs for name in each.metrics):
        row |= figures(f"last/{metric}", family.last(metric))
    return row


def _keep_showing(look: Callable[[], _Table]) -> None:
    """On a terminal the table is redrawn in place. Elsewhere it is printed again whenever it has changed."""
    is_terminal, shown = Screen(sys.stdout).is_terminal, list[str]()
    while True:
        try:
            lines = look().lines(os.get_terminal_size().lines - 1 if is_terminal else None)
        except OSError as error:
            lines = [str(error)]
        if lines != shown and is_terminal:
            print("\x1b[H" if shown else "\x1b[2J\x1b[H", *(f"{line}\x1b[K\n" for line in lines), sep="", end="\x1b[J")
        elif lines != shown:
            print(*lines, "", sep="\n")
        sys.stdout.flush()
        shown = lines
        time.sleep(_REFRESH_SECONDS)
