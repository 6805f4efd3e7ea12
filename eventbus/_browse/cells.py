"""The table of runs as texts, for the terminal and the page alike."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from eventbus._browse.comparing import ABSENT, Comparison
from eventbus._browse.entry import Entry, Score
from eventbus._browse.families import Family, Spread
from eventbus._record.naming import short_id
from eventbus._state.figures import Extremes
from eventbus._view import format as fmt
from eventbus._view.phrases import of_ranks
from eventbus._view.shortening import shortened

_NAME_WIDTH, _VALUE_WIDTH, _PATH_WIDTH = 32, 20, 36
_ID_WIDTH = 250  # an id is never cut, so that it can be given to a command


class Column(NamedTuple):
    heading: str
    texts: list[str]
    values: list[Any]
    """What the texts stand for, to sort by and to show in full."""
    is_numeric: bool = False
    is_needed: bool = False
    """Whether the column is always shown. The others are dropped when there is no room."""


def run_columns(comparison: Comparison, runs: Sequence[Entry], metrics: Sequence[str]) -> list[Column]:
    names = [each.run.name for each in runs]
    columns = [_texts("run", names, _NAME_WIDTH, is_needed=True)]
    if len(set(names)) < len(names):
        columns.append(_texts("id", [short_id(each.run) for each in runs], _ID_WIDTH, is_needed=True))
    columns.append(_texts("status", [each.status for each in runs], _VALUE_WIDTH, is_needed=True))
    columns.append(Column("step", list(map(_progress, runs)), [each.step for each in runs], True, True))
    if any(each.eta is not None for each in runs):
        columns.append(_durations("ETA", [each.eta for each in runs])._replace(is_needed=True))
    scores = [comparison.scores[each] for each in runs]
    texts = [
        _score(score, fmt.number(score.value) + of_ranks(score.share), comparison) if score else "-" for score in scores
    ]
    columns.append(Column(_score_heading(comparison), texts, [score and score.value for score in scores], True, True))
    lasts = [_lasts(f"last {name}", [each.metrics.get(name) for each in runs]) for name in metrics]
    lasts = [each for each in lasts if each.heading != columns[-1].heading]
    settings = _settings(comparison.differing, [each.settings for each in runs])
    saved = [_paths("best checkpoint", paths)] if any(paths := [each.best_checkpoint for each in runs]) else []
    time = _durations("time", [each.seconds for each in runs])
    return [*columns, *settings[:3], *lasts[:1], *saved, time, *lasts[1:], *settings[3:]]


def family_columns(comparison: Comparison, families: Sequence[Family], metrics: Sequence[str]) -> list[Column]:
    texts = [_score(each.score, _spread(each.spread), comparison) if each.score else "-" for each in families]
    heading = _score_heading(comparison)
    columns = [
        _texts("runs", [each.name for each in families], _NAME_WIDTH, is_needed=True),
        _texts("status", [each.statuses() for each in families], 3 * _VALUE_WIDTH, is_needed=True),
        Column(f"{heading}, mean ± sd", texts, [each.score and each.score.value for each in families], True, True),
        *_settings(list(families[0].shared) if families else [], [each.shared for each in families]),
    ]
    for name in (name for name in metrics if f"last {name}" != heading):
        spreads = [each.last(name) for each in families]
        columns.append(
            Column(f"last {name}", list(map(_spread, spreads)), [each and each.mean for each in spreads], True)
        )
    return columns


def _score_heading(comparison: Comparison) -> str:
    if comparison.criterion is None:
        return "best"
    metric, _, is_best = comparison.criterion
    return f"{'best' if is_best else 'last'} {metric}"


def _score(score: Score, value: str, comparison: Comparison) -> str:
    """A score's text. It names its metric if that differs from the column's heading."""
    if score.criterion == comparison.criterion:
        return value
    return f"({'best' if score.is_best else 'last'} {fmt.clip(fmt.one_line(score.metric), _VALUE_WIDTH)} {value})"


def _spread(spread: Spread | None) -> str:
    if spread is None:
        return "-"
    deviation = "" if spread.deviation is None else f" ± {spread.deviation:.2g}"
    return f"{fmt.number(spread.mean)}{deviation} (n={spread.size})"


def _progress(entry: Entry) -> str:
    step, total = entry.step, entry.total_steps
    return f"{step}/{total} {fmt.percent(step / total)}" if total and step < total else str(step)


def _settings(names: Sequence[str], settings: Sequence[Mapping[str, Any]]) -> list[Column]:
    return [_texts(name, [each.get(name, ABSENT) for each in settings], _VALUE_WIDTH) for name in names]


def _texts(heading: str, values: Sequence[Any], width: int, *, is_needed: bool = False) -> Column:
    whole = [f"{value:.6g}" if type(value) is float else str(value) for value in values]
    lines = {text: fmt.one_line(text[:2000]) for text in set(whole)}
    short = shortened(lines.values(), width)
    values = [None if value is ABSENT else value for value in values]
    is_numeric = all(type(value) in (int, float) for value in values if value is not None)
    return Column(heading, [short[lines[text]] for text in whole], values, is_numeric, is_needed)


def _paths(heading: str, paths: list[str | None]) -> Column:
    """A path's end says most."""
    lines = [fmt.one_line(path or "-") for path in paths]
    return Column(
        heading, [each if len(each) <= _PATH_WIDTH else f"…{each[1 - _PATH_WIDTH :]}" for each in lines], paths
    )


def _lasts(heading: str, found: list[Extremes | None]) -> Column:
    texts = ["-" if each is None else fmt.number(each.last) + of_ranks(each.ranks.last) for each in found]
    return Column(heading, texts, [each and each.last for each in found], True)


def _durations(heading: str, values: list[float | None]) -> Column:
    return Column(heading, ["" if value is None else fmt.duration(value) for value in values], values, True)
