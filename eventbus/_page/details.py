"""Everything else about one run: a fragment of HTML, and the data of its small charts."""

import base64
import math
from collections.abc import Iterator, Mapping
from typing import Any

from eventbus import events as ev
from eventbus._browse.entry import Entry
from eventbus._page import templating
from eventbus._page.curves import curve
from eventbus._page.digest import MOST_NOTES, MOST_SAMPLES, Digest
from eventbus._page.rank_maps import RankMap, rank_map
from eventbus._state.attempts import Attempt
from eventbus._state.history import Bucket
from eventbus._state.rank_figures import WORST, WORST_RANK
from eventbus._view import format as fmt
from eventbus._view import ranking, time_spent, words
from eventbus._view.png import png_of

_MOST_METRICS, _MOST_RESULTS, _MOST_OF_A_RESULT = 60, 30, 12


def details(entry: Entry, digests: Mapping[Attempt, Digest], picture_bytes: float = math.inf) -> dict[str, Any]:
    def gathered(part: str) -> list[Any]:
        return [each for digest in digests.values() for each in getattr(digest, part)]

    events = {name: each for digest in digests.values() for name, each in digest.pictures.items()}
    pictures = list(_pictures(list(events.values()), picture_bytes))
    html = templating.render(
        "details.html",
        run=entry,
        spent=time_spent.told(entry.account),
        ends={attempt: digest.end for attempt, digest in digests.items()},
        metrics=entry.ranked_metrics[:_MOST_METRICS],
        results=[(each, _leading(each, entry)) for each in gathered("passes")[-_MOST_RESULTS:]],
        alerts=gathered("alerts")[-MOST_NOTES:],
        messages=gathered("messages")[-MOST_NOTES:],
        samples=[(each, _compared(each)) for each in gathered("samples")[-MOST_SAMPLES:]],
        pictures=pictures,
        pictures_left_out=len(events) - len(pictures),
    )
    return {"html": html, "system": _system(digests), "ranks": _ranks(digests), "histograms": _histograms(digests)}


def _leading(result: ev.EvalEnd | ev.PredictEnd, entry: Entry) -> list[tuple[str, float]]:
    names = ranking.ranks(result.metrics, entry.preference, result.split)
    return [(name, result.metrics[name]) for name in names][:_MOST_OF_A_RESULT]


def _compared(sample: ev.Sample) -> list[words.Word] | None:
    return None if sample.expected is None else words.compare(sample.output, sample.expected)


def _pictures(events: list[ev.Image | ev.Matrix], room: float) -> Iterator[tuple[ev.Event, str]]:
    for event in events if room > 0 else ():
        if (png := png_of(event)) is not None and len(png) * 4 / 3 <= room:
            room -= len(png) * 4 / 3
            yield event, base64.b64encode(png).decode()


def _system(digests: Mapping[Attempt, Digest]) -> list[dict[str, Any]]:
    found: dict[str, list[Bucket]] = {}
    for attempt, digest in digests.items():
        before = round(attempt.seconds_before)
        for name, each in digest.system.items() if not attempt.only_looked else ():
            found.setdefault(name, []).extend(bucket._replace(step=bucket.step + before) for bucket in each.frozen())
    return [
        {"name": fmt.one_line(name), **curve(buckets), **_worst(name, found)}
        for name, buckets in found.items()
        if len(buckets) > 1 and not name.startswith((WORST, WORST_RANK))
    ]


def _worst(name: str, found: Mapping[str, list[Bucket]]) -> dict[str, Any]:
    """The worst rank's curve. A point that stands for several samples names a rank only if they agree."""
    worst, whose = found.get(WORST + name), found.get(WORST_RANK + name)
    if not worst or not whose:
        return {}
    ranks = {each.step: each.low for each in whose if each.size and each.low == each.high and math.isfinite(each.low)}
    return {"worst": {**curve(worst, len(worst)), "ranks": [ranks.get(each.step) for each in worst]}}


def _ranks(digests: Mapping[Attempt, Digest]) -> list[dict[str, Any]]:
    found: dict[str, list[tuple[float, RankMap]]] = {}
    for attempt, digest in digests.items():
        for name, each in digest.rank_maps.items():
            if each.columns and not attempt.only_looked:
                found.setdefault(name, []).append((attempt.seconds_before, each))
    return [rank_map(name, attempts) for name, attempts in found.items()]


def _histograms(digests: Mapping[Attempt, Digest]) -> list[dict[str, Any]]:
    found: dict[str, list[dict[str, Any]]] = {}
    for digest in digests.values():
        for name, events in digest.histograms.items():
            fields = {"step", "low", "high", "counts", "nonfinite"}
            drawable = (each for each in events if math.isfinite(each.high - each.low))
            found.setdefault(name, []).extend(each.model_dump(include=fields) for each in drawable)
    return [{"name": name, "snapshots": snapshots} for name, snapshots in found.items() if snapshots]
