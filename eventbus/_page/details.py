"""Everything else about one run: fragments of HTML, and the data of its small charts."""

from typing import Any, NamedTuple

from eventbus import events as ev
from eventbus._browse.entry import Entry
from eventbus._page import templating
from eventbus._page.galleries import Kept, galleries, kept_events
from eventbus._page.system import rank_maps, system_curves
from eventbus._page.values import RunValues
from eventbus._record.around import chosen_beside
from eventbus._record.code import DIFF, SCRIPT, kept_text
from eventbus._record.output_file import read_output
from eventbus._view import ranking, time_spent

LISTED_AT_FIRST = 200
_MOST_OF_A_RESULT, _MOST_PRINTED_LINES = 12, 5000


class Listed(NamedTuple):
    """Some items of a list, and how many it has."""

    shown: list[Any]
    total: int


def details(entry: Entry, values: RunValues, most: int = LISTED_AT_FIRST) -> dict[str, Any]:
    """`most` is the length of each list."""

    def newest(found: list[Kept]) -> Listed:
        return Listed([each.read(values) for each in found[-most:]], len(found))

    alerts = kept_events(values, "alert", superseded=True)
    messages = [each for each in kept_events(values, "message", superseded=True) if each.label != "debug"]
    errors = [each for each in (*alerts, *messages) if each.label == "error" and each.attempt is entry.main]
    metrics = list(dict.fromkeys([*entry.ranked_metrics, *entry.metrics]))
    results = newest(kept_events(values, "eval_end", "predict_end"))
    html = templating.render(
        "details.html",
        run=entry,
        spent=time_spent.told(entry.account),
        ends=dict.fromkeys(entry.run.attempts)
        | {each.attempt: each.read(values) for each in kept_events(values, "run_end", superseded=True)},
        last_error=max(errors, key=lambda each: each.begin).read(values) if errors else None,
        metrics=Listed(metrics[:most], len(metrics)),
        at_best=_at_best(entry, values),
        results=results._replace(shown=[(each, _leading(each, entry)) for each in results.shown]),
        alerts=newest(alerts),
        messages=newest(messages),
    )
    return {
        "html": html,
        "system": system_curves(values),
        "ranks": rank_maps(values),
        "galleries": [
            {"kind": kind, "name": name, "steps": list(steps)} for (kind, name), steps in galleries(values).items()
        ],
    }


def _at_best(entry: Entry, values: RunValues) -> dict[str, float]:
    if entry.best is None:
        return {}
    return chosen_beside(values.at_step(entry.best.step), entry.best.criterion.metric, entry.best.value)


def _leading(result: ev.EvalEnd | ev.PredictEnd, entry: Entry) -> Listed:
    names = list(ranking.ranks(result.metrics, entry.preference, result.split))[:_MOST_OF_A_RESULT]
    return Listed([(name, result.metrics[name]) for name in names], len(result.metrics))


def output(entry: Entry) -> dict[str, str]:
    kept = {number: read_output(each) or [] for number, each in enumerate(entry.run.attempts, 1)}
    room, shown = _MOST_PRINTED_LINES, {}
    for number, lines in reversed(kept.items()):
        if lines and room:
            shown[number] = [each.text for each in lines[-room:]]
            room -= len(shown[number])
    left_out = sum(map(len, kept.values())) - sum(map(len, shown.values()))
    return {"html": templating.render("output.html", run=entry, attempts=sorted(shown.items()), left_out=left_out)}


def code(entry: Entry) -> dict[str, str]:
    script, diff = (kept_text(entry.main, suffix) for suffix in (SCRIPT, DIFF))
    return {"html": templating.render("code.html", script=script, diff=diff)}
