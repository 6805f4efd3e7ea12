"""What the messages say. Any one embed fits a message, whatever its text."""

from typing import Any

from eventbus import RunState
from eventbus import events as ev
from eventbus._view import format as fmt
from eventbus._view import phrases, ranking, time_spent, words
from eventbus.sinks.discord.text import code, escaped, plain, timestamp

Embed = dict[str, Any]

_BLUE, _GREEN, _AMBER, _RED = 0x3B82F6, 0x16A34A, 0xF59E0B, 0xEF4444
_STATUSES = {"running": ("⏳", _BLUE), "finished": ("✅", _GREEN), "failed": ("❌", _RED)}
_LEVELS = {"warning": ("⚠️", _AMBER), "error": ("🚨", _RED)}
_BAR_WIDTH = 20
_NAME_WIDTH = 20  # with its value, a line of code that a phone does not wrap
_MOST_FIELDS = 24
_MOST_LATEST = 10


def live(state: RunState) -> Embed:
    lines = []
    if state.trains:
        progress = phrases.progress(state, eta=False)
        lines += [*_bar(state.fraction), " · ".join(progress)]
    if state.eta is not None:
        lines.append(f"Finishes {timestamp(state.time + state.eta, 'R')}, {timestamp(state.time + state.eta, 'f')}")
    if (activity := state.activity) is not None:
        lines.append(
            f"{escaped(phrases.activity(activity), 80)} {fmt.out_of(activity.batches, activity.total_batches)}"
        )
    lines.append(f"Last updated {timestamp(state.time, 'R')}")
    fields = _scores(state)
    if state.epoch_seconds:
        fields.append(_field("Recent epochs", " · ".join(map(fmt.duration, state.epoch_seconds[-5:]))))
    if state.alerts:
        fields.append(_field("Last alert", escaped(state.alerts[-1].text.partition("\n")[0], 200)))
    return {**_status_embed(state), "description": "\n".join(lines), "fields": fields}


def ending(state: RunState) -> Embed:
    description = f"{phrases.closing_position(state)}."
    if state.end is not None and (error := state.end.error) is not None:
        description += f"\n**{escaped(error.type, 80)}** {escaped(error.message, 400)}"
        if error.traceback:
            description += "\n" + code("\n".join(error.traceback.splitlines()[-14:]), 1200, keep_end=True)
    system = " · ".join(phrases.system(time_spent.figures_beside(state)))
    fields = _scores(state)
    if system:
        fields.append(_field("System", plain(system, 300)))
    if (spent := time_spent.closing(state)) is not None:
        fields.append(_field("Time", "\n".join(spent.lines)))
    return {**_status_embed(state), "description": description, "fields": fields}


def result(title: str, event: ev.EvalEnd | ev.PredictEnd | ev.Log, merged: int, state: RunState) -> Embed:
    """`merged` counts the results that this one stands for."""
    step, pairs = event.step, ranking.by_importance(event.metrics, state, title)
    fields = [{**_field(name, fmt.number(value)), "inline": True} for name, value in pairs[:_MOST_FIELDS]]
    notes = [f"{escaped(each, 200)}." for each in phrases.partial(event.ranks, state.start.world_size)]
    if state.best is not None and state.best.step == step and state.best.name.startswith(f"{title}/"):
        notes.append(f"🏆 Best {escaped(state.best.name, 80)} so far.")
    if merged > 1:
        notes.append(f"The newest of {merged:,} results.")
    if len(pairs) > _MOST_FIELDS:
        notes.append(f"{len(pairs) - _MOST_FIELDS:,} more metrics are left out.")
    return {**_embed(title, _BLUE, step, state), "description": " ".join(notes), "fields": fields}


def alert(event: ev.Alert, state: RunState) -> Embed:
    icon, colour = _LEVELS.get(event.level, ("ℹ️", _BLUE))
    first, _, rest = event.text.partition("\n")
    description = escaped(first, 700)
    if rest.strip():
        description += f"\n{code(rest, 1200, keep_end=True)}"
    title = f"{icon} {phrases.source(event, fmt.clip(event.rule, 40))}"
    return {**_embed(title, colour, event.step, state), "description": description}


def sample(event: ev.Sample, state: RunState) -> Embed:
    texts = {"Input": event.input, "Output": event.output, "Expected": event.expected}
    fields = [_field(name, code(text, 700)) for name, text in texts.items() if text is not None]
    embed = {**_embed("Sample", _BLUE, event.step, state), "fields": fields}
    if event.expected is not None:
        compared = words.compare(event.output, event.expected)
        embed["description"] = f"{sum(word.is_right for word in compared)} of {len(compared)} words are right."
    return embed


def length(embed: Embed) -> int:
    """As Discord counts it against a message's limit."""
    texts = [embed["title"], embed.get("description", ""), embed["footer"]["text"]]
    return sum(map(len, texts)) + sum(len(each["name"]) + len(each["value"]) for each in embed.get("fields", ()))


def _embed(title: str, colour: int, step: int, state: RunState) -> Embed:
    footer = f"step {step} · {plain(state.name, 80)}"
    return {"title": escaped(title, 120), "color": colour, "footer": {"text": footer}}


def _status_embed(state: RunState) -> Embed:
    icon, colour = _STATUSES.get(state.status, ("⏹️", _AMBER))
    status = "" if state.status == "running" else f" {phrases.ENDINGS[state.status]}"
    host = state.start.host
    title = f"{icon} {escaped(state.name, 120)}{status}"
    return {"title": title, "color": colour, "footer": {"text": plain(host, 80)}}


def _bar(fraction: float | None) -> list[str]:
    if fraction is None:
        return []
    filled = int(fraction * _BAR_WIDTH)
    return [f"`{'█' * filled}{'░' * (_BAR_WIDTH - filled)}` **{fmt.percent(fraction)}**"]


def _scores(state: RunState) -> list[dict[str, Any]]:
    pairs = ranking.latest(state)
    shown = [(fmt.short(name, _NAME_WIDTH), value) for name, value in pairs[:_MOST_LATEST]]
    width = max((len(name) for name, _ in shown), default=0)
    lines = [f"{name:{width}} {fmt.number(value):>9}" for name, value in shown]
    if len(pairs) > len(shown):
        lines.append(f"and {len(pairs) - len(shown):,} more")
    fields = [_field("Latest", code("\n".join(lines), 600))] if lines else []
    if partial := phrases.partial_latest(state):
        fields.append(_field("Not the whole job", escaped("; ".join(partial), 300)))
    if state.best:
        fields.append(_field("Best", escaped(phrases.best(state.best, state), 200)))
    return fields


def _field(name: str, value: str) -> dict[str, Any]:
    return {"name": escaped(name, 60), "value": value}
