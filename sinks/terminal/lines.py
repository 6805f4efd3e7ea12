"""The record's lines, other than the results table. Users' text enters with its control characters spelt out."""

import math
import textwrap
import time

from eventbus import RunState
from eventbus import events as ev
from eventbus._view import curves, phrases, ranking, time_spent, words
from eventbus._view import format as fmt
from eventbus._view.ansi import cell_len, painted, unpainted
from eventbus._view.sparkline import sparkline

_LEVEL_STYLES = {"debug": "dim", "info": "blue", "warning": "yellow", "error": "bold red"}
_STATUS_STYLES = {"finished": "bold green", "failed": "bold red"}
_LABEL_WIDTH = 9
_MOST_SETTINGS = 20


def header(start: ev.RunStart, state: RunState, width: int) -> list[str]:
    verb = {"train": "started", "evaluate": "evaluating", "predict": "predicting"}[start.task]
    if start.step and start.task == "train":
        verb = f"resumed at step {start.step},"
    where = f" on {fmt.one_line(start.host)}" if start.host else ""
    ranks = f", {start.world_size} processes" if start.world_size > 1 else ""
    lines = [painted(fmt.one_line(start.name), "bold cyan") + f" {verb} {_date(start.time)}{where}{ranks}"]
    if start.task != "train":  # these come many times in a row, from one trainer
        return lines
    run_id, *labels = phrases.identity(state)
    if cell_len(unpainted(lines[0])) + len(run_id) + 2 <= width:
        lines[0] += painted(f", {run_id}", "dim")
    lines += _wrapped("run", labels, width)
    if start.model is not None:
        name = f"{fmt.one_line(start.model.name)}: " if start.model.name else ""
        lines.append(_labelled("model", name + phrases.model(start.model)))
    settings = [fmt.short(f"{name}={value}", 60) for name, value in phrases.chosen_settings(state).items()]
    if len(settings) > _MOST_SETTINGS:
        settings[_MOST_SETTINGS:] = [f"and {len(settings) - _MOST_SETTINGS} more"]
    return lines + _wrapped("config", settings, width)


def progress(state: RunState) -> str:
    parts = phrases.progress(state)
    if state.activity is not None:
        count = fmt.out_of(state.activity.batches, state.activity.total_batches)
        parts.append(f"{phrases.activity(state.activity)} {count}")
    parts += phrases.pairs(ranking.by_importance(state.training, state)[:6])
    parts += [f"({each})" for each in phrases.partial_latest(state)]
    return "  ".join([painted(_date(state.time), "dim"), *parts])


def notice(event: ev.Event, label: str, level: ev.Level, text: str) -> list[str]:
    first, *rest = fmt.lines(text)
    label = phrases.source(event, label)
    clock = _date(event.time).partition(" ")[2]
    opening = " ".join([painted(clock, "dim"), painted(fmt.one_line(label), _LEVEL_STYLES[level]), first])
    return [opening, *(f"    {line}" for line in rest)]


def sample(event: ev.Sample) -> list[str]:
    given, output = (fmt.one_line(fmt.clip(text, words.LONGEST_TEXT)) for text in (event.input, event.output))
    if event.expected is not None:
        output = " ".join(map(_word, words.compare(event.output, event.expected)))
    lines = [_labelled("input", given), _labelled("output", output)]
    if event.expected is not None and event.expected.split() != event.output.split():
        lines.append(_labelled("expected", fmt.one_line(fmt.clip(event.expected, words.LONGEST_TEXT))))
    return lines


def _word(word: words.Word) -> str:
    if word.is_right:
        return painted(word.text, "green")
    return painted(word.text, "red") + painted(f"[{word.expected}]", "yellow")


def summary(end: ev.RunEnd, state: RunState, width: int, *, unicode: bool) -> list[str]:
    ending = painted(phrases.ENDINGS[end.status], _STATUS_STYLES.get(end.status, "bold yellow"))
    position = f" at step {fmt.out_of(state.step, state.total_steps)} after {fmt.duration(state.total_elapsed)}"
    pace = f" ({fmt.rate(state.rate)})" if state.rate else ""
    lines = [painted(fmt.one_line(state.name), "bold cyan") + f" {ending}{position}{pace}"]
    lines += [_trend(line, state, width, unicode) for line in curves.leading_lines(state)]
    if state.best is not None and state.trains:
        lines.append(_labelled("best", phrases.best(state.best, state)))
    elif state.start.monitor and state.results and state.start.monitor not in state.latest:
        lines.append(_labelled("best", f"unknown, as {fmt.one_line(state.start.monitor)} was never logged", "yellow"))
    lines += _wrapped("last", phrases.pairs(ranking.latest(state)[:24]), width)
    lines += _wrapped("ranks", phrases.partial_latest(state), width)
    troubles = [f"{alert.rule} at step {alert.step}" for alert in state.alerts if alert.level in ("warning", "error")]
    lines += _wrapped("alerts", [fmt.short(each, 60) for each in troubles], width)
    lines += _wrapped("system", phrases.system(time_spent.figures_beside(state)), width)
    lines += _time(state, width)
    lines += [_labelled("lost", f"{count:,} events by {sink}") for sink, count in state.lost.items()]
    if end.error is not None:
        lines.append(_labelled("error", fmt.short(phrases.error_line(end.error), 1000), "red"))
    return lines


def _time(state: RunState, width: int) -> list[str]:
    if (spent := time_spent.closing(state)) is None:
        return []
    if not spent.remarks:
        return _wrapped("time", spent.parts, width)
    remarks = textwrap.wrap(" ".join(spent.remarks[:-1]), _room(width)) + textwrap.wrap(spent.remarks[-1], _room(width))
    return _wrapped("time", [f"{spent.total}:", *spent.parts], width) + [_labelled("", row) for row in remarks]


def _trend(line: curves.Line, state: RunState, width: int, unicode: bool) -> str:
    first, last = line.buckets[0], line.buckets[-1]
    opening = fmt.number(first.mean if first.size else math.nan)
    if first.size > 1:
        opening += f" (mean of {first.size})"
    spark = sparkline(line.buckets, max(8, min(40, width - 55)), unicode)
    newest = dict(ranking.latest(state)).get(line.name, last.mean)
    return _labelled(fmt.one_line(line.name), f"{opening} {spark} {fmt.number(newest)}")


def traceback(error: ev.ErrorInfo) -> list[str]:
    return [f"    {line}" for line in fmt.lines(error.traceback) if line]


def _labelled(label: str, text: str, style: str = "dim") -> str:
    return painted(f"  {label} ".ljust(_LABEL_WIDTH + 2), style) + text


def _wrapped(label: str, items: list[str], width: int) -> list[str]:
    # NUL holds each item together; `one_line` has removed any of the user's own.
    joined = "  ".join(item.replace(" ", "\0") for item in items)
    rows = textwrap.wrap(joined, _room(width), break_long_words=False, break_on_hyphens=False)
    return [_labelled("" if index else label, row.replace("\0", " ")) for index, row in enumerate(rows)]


def _room(width: int) -> int:
    return max(20, width - _LABEL_WIDTH - 3)


def _date(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_time))
