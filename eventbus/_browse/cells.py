"""The table of runs as texts."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from eventbus._browse.comparing import Comparison
from eventbus._browse.entry import Entry
from eventbus._browse.families import Family, Spread
from eventbus._browse.judging import Score
from eventbus._browse.settings import ABSENT
from eventbus._view import format as fmt
from eventbus._view.phrases import of_ranks
from eventbus._view.shortening import shortened

_NAME_WIDTH, _VALUE_WIDTH, _PATH_WIDTH = 32, 20, 36
_ID_WIDTH = 250  # an id is never cut, so that it can be given to a command


class Column(NamedTuple):
    heading: str
    texts: list[str]
    is_numeric: bool = False
    is_needed: bool = False
    """Whether the column is always shown. The others are dropped when there is no room."""


def run_columns(comparison: Comparison, runs: Sequence[Entry], values: Sequence[Column]) -> list[Column]:
    """`values` has the columns of metrics. The order is that in which a narrow screen keeps them."""
    names = [each.name for each in runs]
    columns = [_texts("run", names, _NAME_WIDTH, is_needed=True)]
    if len(set(names)) < len(names):
        columns.append(_texts("id", [each.run.short_id for each in runs], _ID_WIDTH, is_needed=True))
    columns.append(_texts("status", [each.status for each in runs], _VALUE_WIDTH, is_needed=True))
    columns.append(Column("step", list(map(progress_text, runs)), True, True))
    if any(each.eta is not None for each in runs):
        columns.append(_durations("ETA", [each.eta for each in runs])._replace(is_needed=True))
    texts = [_score(each.score, score_text(each.score), comparison) for each in runs]
    columns.append(Column(_score_heading(comparison), texts, True, True))
    values = [each for each in values if each.heading != columns[-1].heading]
    settings = _settings(comparison.differing, [each.settings for each in runs])
    columns += [*settings[:3], *values[:1]]
    if any(paths := [checkpoint_text(each) for each in runs]):
        columns.append(Column("best checkpoint", [_path_end(each or "-") for each in paths]))
    columns.append(_durations("time", [each.seconds for each in runs]))
    if any(tags := [",".join(each.run.tags) for each in runs]):
        columns.append(_texts("tags", tags, _PATH_WIDTH))
    if any(notes := [each.run.labels.note or "" for each in runs]):
        columns.append(_texts("note", notes, _PATH_WIDTH))
    return [*columns, *values[1:], *settings[3:]]


def family_columns(comparison: Comparison, families: Sequence[Family], metrics: Sequence[str]) -> list[Column]:
    texts = [_score(each.score, _spread(each.spread), comparison) for each in families]
    heading = _score_heading(comparison)
    columns = [
        _texts("runs", [each.name for each in families], _NAME_WIDTH, is_needed=True),
        Column("status", [each.statuses() for each in families], is_needed=True),
        Column(f"{heading}, mean ± sd", texts, True, True),
        *_settings(list(families[0].shared) if families else [], [each.shared for each in families]),
    ]
    for name in metrics:
        if f"last {name}" != heading:
            columns.append(Column(f"last {name}", [_spread(each.last(name)) for each in families], True))
    return columns


def last_values(metric: str, runs: Sequence[Entry]) -> Column:
    found = [each.metrics.get(metric) for each in runs]
    texts = ["-" if each is None else fmt.number(each.last) + of_ranks(each.ranks.last) for each in found]
    return Column(f"last {metric}", texts, True)


def values_at_best(metric: str, found: Sequence[Mapping[str, float]]) -> Column:
    return Column(f"{metric} at best", [fmt.number(each[metric]) if metric in each else "-" for each in found], True)


def score_text(score: Score | None) -> str:
    return "-" if score is None else fmt.number(score.value) + of_ranks(score.share)


def checkpoint_text(entry: Entry) -> str:
    path, fate, own_value = entry.best_checkpoint
    scored = None if own_value is None else f"(scored {fmt.number(own_value)})"
    return " ".join(filter(None, (path, scored, fate and f"({fate})")))


def _score_heading(comparison: Comparison) -> str:
    return comparison.criterion.heading if comparison.criterion else "best"


def _score(score: Score | None, value: str, comparison: Comparison) -> str:
    """It names its metric if that differs from the column's heading."""
    if score is None or score.criterion == comparison.criterion:
        return value
    return f"({fmt.short(score.criterion.heading, 5 + _VALUE_WIDTH)} {value})"


def _spread(spread: Spread | None) -> str:
    if spread is None:
        return "-"
    deviation = "" if spread.deviation is None else f" ± {spread.deviation:.2g}"
    return f"{fmt.number(spread.mean)}{deviation} (n={spread.size})"


def progress_text(entry: Entry) -> str:
    step, total = entry.step, entry.total_steps
    return f"{step}/{total} {fmt.percent(step / total)}" if total and step < total else str(step)


def _settings(names: Sequence[str], settings: Sequence[Mapping[str, Any]]) -> list[Column]:
    return [_texts(name, [each.get(name, ABSENT) for each in settings], _VALUE_WIDTH) for name in names]


def _texts(heading: str, values: Sequence[Any], width: int, *, is_needed: bool = False) -> Column:
    whole = [f"{value:.6g}" if type(value) is float else str(value) for value in values]
    lines = {text: fmt.one_line(text[:2000]) for text in set(whole)}
    short = shortened(lines.values(), width)
    is_numeric = all(type(value) in (int, float) for value in values if value is not None and value is not ABSENT)
    return Column(heading, [short[lines[text]] for text in whole], is_numeric, is_needed)


def _path_end(path: str) -> str:
    line = fmt.one_line(path)
    return line if len(line) <= _PATH_WIDTH else f"…{line[1 - _PATH_WIDTH :]}"


def _durations(heading: str, values: list[float | None]) -> Column:
    return Column(heading, ["" if value is None else fmt.duration(value) for value in values], True)
