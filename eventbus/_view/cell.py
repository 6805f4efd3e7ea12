"""Lays out a run as the output of a notebook's cell."""

from eventbus import events as ev
from eventbus._state.saved import Recent
from eventbus._state.snapshot import RunState
from eventbus._view import format as fmt
from eventbus._view import html, phrases, ranking

CHART_INCHES = (6.6, 2.4)
WIDTH = 640
_FRESH_SECONDS = 3.0
_LIVE_ROWS, _FINAL_ROWS = 15, 200


def render(
    state: RunState, chart: bytes | None, charted: RunState | None = None, *, started: float | None = None
) -> dict[str, str]:
    """The output by MIME type. `charted` is the state that the chart shows, if that is an earlier one.

    `started` is when the run's first attempt did, if that is known.
    """
    notes = (state._saved.recent or Recent()).notes  # noqa: SLF001
    progress = _progress(state)
    parts = [html.block(html.heading(state))]
    if state.trains:
        parts.append(_bar(state.fraction, html.STATUS_COLOURS.get(state.status, html.AMBER)))
    parts.append(html.block(f"{' · '.join(progress)}<br>{html.faint(_times(state, started))}"))
    if (activity := state.activity) is not None:
        fraction = activity.batches / activity.total_batches if activity.total_batches else None
        label = f"{phrases.activity(activity)} {fmt.out_of(activity.batches, activity.total_batches)}"
        parts += [_bar(fraction, html.AMBER), html.block(html.text(label))]
    latest = phrases.pairs(ranking.by_importance(state.training, state)[:8])
    parts.append(html.block(html.faint(" &nbsp; ".join(map(html.text, latest)))))
    if state.end is not None and state.end.error is not None:
        parts.append(html.error(state.end.error))
    parts += map(html.notice, state.alerts[-5:])
    if chart:
        parts.append(html.block(html.image(chart, "curves of the run", WIDTH)))
    if chart and charted is not None and (age := state.time - charted.time) > _FRESH_SECONDS:
        parts.append(html.block(html.faint(f"The curves are from step {charted.step}, {fmt.duration(age)} ago.")))
    parts.append(html.results(state, _LIVE_ROWS if state.end is None else _FINAL_ROWS))
    if state.sample:
        parts.append(html.sample(state.sample))
    parts += [html.notice(note) if isinstance(note, ev.Message) else html.finished_prediction(note) for note in notes]
    parts += [html.system(state), html.time(state)]
    markup = f'<div class="eventbus" style="font-size:13px;line-height:1.5">{"".join(parts)}</div>'
    results = phrases.pairs(ranking.results(state)[:8])
    lines = [f"{fmt.one_line(state.name)} {state.status}: {', '.join(progress)}", "  ".join([*latest, *results])]
    return {"text/html": markup, "text/plain": "\n".join(lines)}


def _progress(state: RunState) -> list[str]:
    parts = phrases.progress(state) if state.trains else []
    return [*parts, f"{fmt.duration(state.total_elapsed)} elapsed"]


def _times(state: RunState, started: float | None) -> str:
    """A cell whose kernel has died looks like one that is busy, except for this."""
    verb = "resumed" if started is None and state.trains and state.start.step else "started"
    updated = f" · updated {fmt.date(state.time)}" if state.end is None else ""
    return f"{verb} {fmt.date(state.start.time if started is None else started)}{updated}"


def _bar(fraction: float | None, colour: str) -> str:
    if fraction is None:
        return ""
    filled = f'<div style="width:{fraction * 100:.1f}%;height:8px;border-radius:4px;background-color:{colour}"></div>'
    return html.block(filled, f"max-width:{WIDTH}px;border-radius:4px;background-color:rgba(128,128,128,0.25)")
