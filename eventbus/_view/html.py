"""Parts of a run as HTML, for a notebook. Users' text only ever enters through `text`.

Styles are inline, and colours inherited or translucent: an untrusted notebook loses `style`
elements, and the theme may be light or dark.
"""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence

from eventbus import events as ev
from eventbus._state.history import regroup
from eventbus._state.scores import MOST_RESULTS
from eventbus._state.snapshot import RunState
from eventbus._view import curves, phrases, ranking, time_spent, words
from eventbus._view import format as fmt
from eventbus._view.series import series_of

BLUE, GREEN, AMBER, RED = "#3b82f6", "#16a34a", "#d97706", "#ef4444"
STATUS_COLOURS = {"running": BLUE, "finished": GREEN, "failed": RED}
_LEVEL_COLOURS = {"warning": AMBER, "error": RED}
_CELL = "padding:3px 10px;text-align:right"
_MOST_COLUMNS = 24
NOT_LOGGED = '<span title="not logged" style="opacity:0.5">–</span>'


def escaped(content: str) -> str:
    return html.escape(fmt.one_line(content))


def text(content: object, limit: int = 200) -> str:
    # In an element of its own, a dollar sign cannot pair with another to start MathJax.
    return escaped(fmt.clip(str(content), limit)).replace("$", "<span>$</span>")


def block(content: str, style: str = "") -> str:
    return f'<div style="margin:5px 0;{style}">{content}</div>' if content else ""


def faint(content: str) -> str:
    return f'<span style="opacity:0.7">{content}</span>'


def heading(state: RunState) -> str:
    status = "running" if state.status == "running" else phrases.ENDINGS[state.status]
    colour = STATUS_COLOURS.get(state.status, AMBER)
    partial = "".join(f" &nbsp;{faint(text(each))}" for each in phrases.partial_latest(state))
    return f'<b>{text(state.name)}</b> &nbsp;<span style="color:{colour}">● {status}</span>{partial}'


def image(png: bytes, description: str, width: int) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img src="{source}" alt="{escaped(description)}" width="{width}" style="max-width:100%">'


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], highlighted: int | None = None) -> str:
    """The cells are HTML already."""
    head = "".join(f'<th style="{_CELL}">{cell}</th>' for cell in headings)
    best = ' title="best" style="background-color:rgba(22,163,74,0.2);font-weight:bold"'
    body = "".join(
        f"<tr{best if index == highlighted else ''}>" + "".join(f'<td style="{_CELL}">{c}</td>' for c in row) + "</tr>"
        for index, row in enumerate(rows)
    )
    markup = f'<table style="margin:0;border-collapse:collapse"><thead><tr>{head}</tr></thead><tbody>{body}</tbody>'
    return block(markup + "</table>", "overflow-x:auto")


def numbers(metrics: Mapping[str, float], names: Iterable[str]) -> list[str]:
    return [fmt.number(metrics[name]) if name in metrics else NOT_LOGGED for name in names]


def results(state: RunState, most_rows: int) -> str:
    """The newest results, and the best one. With no evaluation, the training loss at intervals."""
    if not state.results:
        return _training_losses(state)
    best_step = state.best.step if state.best and state.best.name in state.evaluated else None
    first = len(state.results) - most_rows
    rows = [row for index, row in enumerate(state.results) if index >= first or row.step == best_step]
    rows = [row._replace(metrics={series_of(name): each for name, each in row.metrics.items()}) for row in rows]
    logged = ranking.ranked(dict.fromkeys(name for row in rows for name in row.metrics), state)
    names = logged[:_MOST_COLUMNS]
    columns = {"Step": [str(row.step) for row in rows]}
    if any(row.epoch is not None for row in rows):
        columns = {"Epoch": [NOT_LOGGED if row.epoch is None else str(row.epoch) for row in rows], **columns}
    if any(row.training_loss is not None for row in rows):
        losses = (row.training_loss for row in rows)
        columns["Mean training loss"] = [NOT_LOGGED if loss is None else fmt.number(loss) for loss in losses]
    cells = [[*start, *numbers(row.metrics, names)] for *start, row in zip(*columns.values(), rows, strict=True)]
    best = next((index for index, row in enumerate(rows) if row.step == best_step), None)
    notes = []
    if first > 0 or len(rows) >= MOST_RESULTS:
        notes.append("Earlier results are left out.")
    if len(logged) > len(names):
        notes.append(f"{len(logged) - len(names)} more metrics are left out.")
    return table([*columns, *(text(name, 60) for name in names)], cells, best) + block(" ".join(notes), "opacity:0.7")


def _training_losses(state: RunState) -> str:
    if (line := next((each for each in curves.lines_of(state) if not each.is_evaluation), None)) is None:
        return ""
    stretches = regroup(line.buckets, 10)
    rows = [(str(each.step), fmt.number(each.mean if each.nonfinite is None else each.nonfinite)) for each in stretches]
    label = text(line.name, 60)
    if any(each.size > 1 for each in stretches):
        label = f"Mean {label}"
    return table(["Step", label], rows)


def sample(event: ev.Sample) -> str:
    output = text(event.output, words.LONGEST_TEXT)
    if event.expected is not None:
        output = " ".join(map(_word, words.compare(event.output, event.expected)))
    given = text(event.input, words.LONGEST_TEXT)
    return _aside(f"{faint(f'Input, step {event.step}:')} {given}<br>{faint('Output:')} {output}", BLUE)


def _word(word: words.Word) -> str:
    if word.is_right:
        return f'<span style="color:{GREEN}">{text(word.text)}</span>'
    return (
        f'<span style="color:{RED}">{text(word.text)}</span><span style="color:{AMBER}">[{text(word.expected)}]</span>'
    )


def notice(event: ev.Alert | ev.Message) -> str:
    label = phrases.source(event, f"Alert: {event.rule}" if isinstance(event, ev.Alert) else event.level)
    first, _, rest = event.text.partition("\n")
    content = f"<b>{text(label)}</b> {faint(f'step {event.step}')} {text(first, 500)}{_folded('More', rest[:3000])}"
    return _aside(content, _LEVEL_COLOURS.get(event.level, BLUE))


def error(info: ev.ErrorInfo) -> str:
    return _aside(f"<b>{text(info.type)}</b> {text(info.message, 1000)}{_folded('Traceback', info.traceback)}", RED)


def finished_prediction(end: ev.PredictEnd) -> str:
    done = f"predicted {end.split}: {fmt.out_of(end.batches, end.total_batches)} batches"
    return block(" &nbsp; ".join(map(text, [done, *phrases.pairs(list(end.metrics.items())[:12])])))


def system(state: RunState) -> str:
    return block(" · ".join(phrases.system(time_spent.figures_beside(state))), "opacity:0.7")


def time(state: RunState) -> str:
    spent = time_spent.closing(state)
    return "" if spent is None else block("<br>".join(map(escaped, spent.lines)))


def _folded(summary: str, content: str) -> str:
    shown = html.escape("\n".join(fmt.lines(content[-20_000:])))
    return f"<details><summary>{summary}</summary><pre>{shown}</pre></details>" if content else ""


def _aside(content: str, colour: str) -> str:
    return block(content, f"padding:2px 10px;border-left:3px solid {colour}")
