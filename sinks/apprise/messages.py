"""What the notifications say, as plain text. The most important comes first, since a service may cut the rest."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from eventbus import RunState
from eventbus import events as ev
from eventbus._view import format as fmt
from eventbus._view import phrases, ranking, time_spent
from eventbus._view.curves import Line, leading_charts
from eventbus._view.series import series_of
from eventbus.sinks._remote.outbox import Newest

_MOST_ALERTS, _MOST_METRICS, _TRACEBACK_LINES = 6, 8, 12
_Kind = Literal["info", "success", "warning", "failure"]
_KINDS: dict[ev.Status, _Kind] = {"finished": "success", "stopped": "success", "interrupted": "warning"}


class Message(NamedTuple):
    kind: _Kind
    title: str
    lines: list[str]
    charts: Sequence[Sequence[Line]] = ()


def alerts(waiting: Sequence[ev.Alert], state: RunState) -> Message:
    levels = {alert.level for alert in waiting}
    title = waiting[0].rule if len(waiting) == 1 else f"{len(waiting):,} alerts"
    lines = [*_alert_lines(waiting), *_progress(state)]
    kind: _Kind
    if "error" in levels:
        kind = "failure"
    elif levels <= {"debug", "info"}:
        kind = "info"
    else:
        kind = "warning"
    return Message(kind, f"{_name(state)}: {fmt.short(title, 40)}", lines)


def results(waiting: Sequence[tuple[str, Newest]], state: RunState) -> Message:
    return Message("info", f"{_name(state)}: results", [*_result_lines(waiting, state), *_progress(state)])


def ending(
    waiting: Sequence[ev.Alert], last: Sequence[tuple[str, Newest]], state: RunState, *, with_chart: bool
) -> Message:
    assert state.end is not None
    error, status = state.end.error, state.end.status
    lines = [fmt.short(phrases.error_line(error), 600)] if error else []
    lines.append(f"{phrases.closing_position(state)}{_where(state)}.")
    lines += [*_scores(state), *_result_lines(last, state), *_alert_lines(waiting)]
    if error and error.traceback:
        lines += ["", *(fmt.clip(line, 200) for line in fmt.lines(error.traceback)[-_TRACEBACK_LINES:])]
    if (spent := time_spent.closing(state)) is not None:
        lines += ["", *spent.lines]
    title = f"{_name(state)} {phrases.ENDINGS[status]}"
    return Message(_KINDS.get(status, "failure"), title, lines, leading_charts(state) if with_chart else ())


def _alert_lines(waiting: Sequence[ev.Alert]) -> list[str]:
    half = _MOST_ALERTS // 2
    shown = waiting if len(waiting) <= _MOST_ALERTS else [*waiting[:half], *waiting[-half:]]
    lines = [
        f"{fmt.short(phrases.source(each, each.rule), 50)} at step {each.step}: "
        f"{fmt.short(fmt.lines(each.text)[0], 300)}"
        for each in shown
    ]
    if len(waiting) > len(shown):
        lines.append(f"{len(waiting) - len(shown):,} more alerts are left out.")
    return lines


def _result_lines(waiting: Sequence[tuple[str, Newest]], state: RunState) -> list[str]:
    lines = []
    for split, (event, _) in waiting:
        pairs = ranking.by_importance(getattr(event, "metrics", {}), state, split)[:_MOST_METRICS]
        lines.append(f"{fmt.short(series_of(split), 40)} at step {event.step}: {', '.join(phrases.pairs(pairs))}")
        lines += phrases.partial(getattr(event, "ranks", None), state.start.world_size)
    return lines


def _progress(state: RunState) -> list[str]:
    return [f"Now at {', '.join(phrases.progress(state))}{_where(state)}.", *_scores(state)]


def _scores(state: RunState) -> list[str]:
    latest = phrases.pairs(ranking.latest(state)[:_MOST_METRICS])
    lines = [f"Best: {fmt.clip(phrases.best(state.best, state), 200)}"] if state.best else []
    if latest:
        lines.append(f"Latest: {', '.join(latest)}")
    return lines + phrases.partial_latest(state)


def _where(state: RunState) -> str:
    return f" on {fmt.short(state.start.host, 80)}" if state.start.host else ""


def _name(state: RunState) -> str:
    return fmt.short(state.name, 80)
