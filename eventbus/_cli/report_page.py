"""Lays out the report as one page that needs no other file and no script."""

import itertools
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eventbus import events as ev
from eventbus._state.runs import Attempt
from eventbus._state.snapshot import RunState
from eventbus._view import chart, html, phrases
from eventbus._view import format as fmt
from eventbus._view.curves import Line, charts_of, lines_of
from eventbus._view.format import flatten

_MOST_CHARTS = 40
_STYLE = """
:root { color-scheme: light dark; font: 14px/1.5 system-ui, sans-serif }
body { max-width: 1120px; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.6em; border-bottom: 1px solid #8884; font-size: 1.25em }
tr { border-bottom: 1px solid #8883 }
figure { display: inline-block; margin: 0 8px 12px 0; max-width: 100% }
figcaption, summary { font-weight: 600 }
pre { overflow-x: auto }
"""


class Reported(NamedTuple):
    state: RunState
    attempts: Sequence[tuple[Attempt, ev.RunEnd | None]]
    alerts: Sequence[ev.Alert]
    samples: Sequence[ev.Sample]
    passes: Sequence[ev.EvalEnd | ev.PredictEnd]
    """Predictions, and evaluations outside training."""


def page(runs: Sequence[Reported]) -> str:
    states = [run.state for run in runs]
    title = html.escaped(fmt.clip(", ".join(state.name for state in states), 100))
    parts = [f"<h1>{title}</h1>", _overview(states), _differences(states), *_charts(states), *map(_section, runs)]
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    return f'<!doctype html><html lang="en">{head}<title>{title}</title><style>{_STYLE}</style><body>{"".join(parts)}'


def _overview(states: Sequence[RunState]) -> str:
    def row(state: RunState) -> list[str]:
        best = html.text(phrases.best(state.best, state)) if state.best else html.NOT_LOGGED
        return [html.heading(state), fmt.out_of(state.step, state.total_steps), fmt.duration(state.elapsed), best]

    return html.table(["Run", "Step", "Time", "Best"], map(row, states))


def _settings(state: RunState) -> dict[str, str]:
    config = flatten(state.config)
    return {name: str(value) for name, value in config.items()}


def _differences(states: Sequence[RunState]) -> str:
    if len(states) < 2:
        return ""
    settings = list(map(_settings, states))
    names = [name for name in dict.fromkeys(itertools.chain(*settings)) if len({s.get(name) for s in settings}) > 1]
    rows = [
        [html.text(name), *(html.text(s[name]) if name in s else html.NOT_LOGGED for s in settings)] for name in names
    ]
    listed = html.table(["Setting", *(html.text(state.name, 60) for state in states)], rows) if rows else "None."
    return f"<h2>Settings that differ</h2>{listed}"


def _charts(states: Sequence[RunState]) -> Iterator[str]:
    charts = _overlaid(states) if len(states) > 1 else charts_of(states[0])
    yield "<h2>Curves</h2>" if charts else ""
    for name, curves in itertools.islice(charts.items(), _MOST_CHARTS):
        picture = html.image(chart.draw([curves], (5.6, 2.6)), f"curves of {name}", 540)
        yield f"<figure><figcaption>{html.text(name)}</figcaption>{picture}</figure>"
    if len(charts) > _MOST_CHARTS:
        yield html.block(html.faint(f"{len(charts) - _MOST_CHARTS} more metrics are left out."))


def _overlaid(states: Sequence[RunState]) -> dict[str, list[Line]]:
    """A chart for each series, and a line for each run."""
    charts: dict[str, list[Line]] = {}
    for state in states:
        for line in lines_of(state):
            charts.setdefault(line.name, []).append(line._replace(name=state.name))
    return charts


def _section(run: Reported) -> str:
    state = run.state
    parts = [f"<h2>{html.heading(state)}</h2>", *(html.block(_attempt(*each)) for each in run.attempts[-20:])]
    parts.append(html.block(html.faint(" · ".join(map(html.text, phrases.identity(state))))))
    if state.start is not None and state.start.model is not None:
        parts.append(html.block(html.faint(html.text(phrases.model(state.start.model)))))
    parts.append(html.system(state))
    parts += [html.error(end.error) for _, end in run.attempts[-20:] if end and end.error]
    parts += [*map(html.notice, run.alerts), html.results(state, len(state.results))]
    parts += [*map(html.finished_pass, run.passes), *map(html.sample, run.samples)]
    if settings := _settings(state):
        rows = ([html.text(name), html.text(value, 500)] for name, value in settings.items())
        parts.append(f"<details><summary>Configuration</summary>{html.table(['Setting', 'Value'], rows)}</details>")
    return "".join(parts)


def _attempt(attempt: Attempt, end: ev.RunEnd | None) -> str:
    start = attempt.start
    began = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(start.time))
    where = f" on {html.text(start.host)}" if start.host else ""
    ending = phrases.ENDINGS[end.status] if end else "no end recorded"
    return f"{began}{where}: {start.task}, steps {start.step} to {attempt.step}, {ending}"
