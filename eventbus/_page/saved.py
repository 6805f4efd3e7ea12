"""The page as one file that works offline."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from eventbus._browse.comparing import Comparison
from eventbus._browse.entry import Entry
from eventbus._browse.listing import Listing
from eventbus._page import details, galleries
from eventbus._page.curves import outline, superseded_curves
from eventbus._page.heat_maps import heat_maps
from eventbus._page.overview import Overview, key_of
from eventbus._page.templating import render_page
from eventbus._page.thinning import BYTES_A_POINT, MOST_POINTS, curve
from eventbus._page.values import RunValues
from eventbus._record.column_cache import ColumnCache
from eventbus._state.names import bulk_among

_MOST_BYTES = 20_000_000
_CURVE_BYTES, _OTHER_BYTES = 10_000_000, 7_000_000  # the charting library takes another 1.4 MB
_SHARES_TO_TRY = (1.0, 0.6, 0.3, 0.1)
_FEWEST_POINTS = 50
_ATTEMPTS_OPEN = 100


def saved_page(listing: Listing, title: str, *, with_output: bool = False, with_code: bool = False) -> str:
    """The curves' size is an estimate, which many NaNs or long names exceed. The page is then made again with less."""
    entries = listing.refresh()
    (overview := Overview()).update(entries)
    private: dict[str, Callable[[Entry], object]] = {}
    if with_output:
        private["output"] = details.output
    if with_code:
        private["code"] = details.code
    for share in _SHARES_TO_TRY:
        data = {"overview": overview.since() | {"askedFor": list(private)}}
        room = _Room(_OTHER_BYTES - len(json.dumps(data)))
        data |= _parts(_by_need(Comparison(entries)), int(share * _CURVE_BYTES), room, private)
        page = render_page(title, time.time(), data)
        if len(page.encode()) < _MOST_BYTES:
            break
    return page


def _parts(
    entries: list[Entry], curve_bytes: int, room: "_Room", private: Mapping[str, Callable[[Entry], object]]
) -> dict[str, Any]:
    count = sum(1 + len(each.metrics) - len(bulk_among(tuple(each.metrics))) for each in entries)
    points = max(_FEWEST_POINTS, min(curve_bytes // BYTES_A_POINT // max(1, count), MOST_POINTS))
    is_crowded = count * points * BYTES_A_POINT > curve_bytes
    most_curves = max(1, curve_bytes // (BYTES_A_POINT * points * len(entries)) - 1) if is_crowded else None
    data, cache = dict[str, Any](), ColumnCache(_ATTEMPTS_OPEN)
    for at, entry in enumerate(entries):
        key, values = key_of(entry.run), RunValues(entry.run, cache)
        data[f"curves-{key}"] = _curves(entry, values, points, most_curves)
        if room.left > 0 and room.takes(about := details.details(entry, values)):
            data[f"details-{key}"] = about
        for name, part_of in private.items():
            if room.takes(part := part_of(entry)):
                data[f"{name}-{key}"] = part
        if room.left > _OTHER_BYTES / 4 and room.takes(layers := heat_maps(values)):
            data[f"layers-{key}"] = layers
        elif not bulk_among(tuple(entry.metrics)):
            data[f"layers-{key}"] = []
        # At most half of what is left, so that one run's pictures leave room for the next run's error.
        share = _Room(room.left // 2 if at == 0 else room.left // (len(entries) - at + 1))
        if slides := _slides(values, share):
            room.takes(slides)
            data[f"slides-{key}"] = slides
    return data


def _curves(entry: Entry, values: RunValues, points: int, most_curves: int | None) -> dict[str, Any]:
    found = outline(entry, values)
    metrics = found["metrics"][:most_curves]
    for each in metrics:
        each["curve"] = curve(values.points(each["name"]), most=points)
        each["superseded"] = superseded_curves(values, each["name"], most=max(2, points // 4))
    left_out = len(found["metrics"]) - len(metrics)
    return found | {
        "metrics": metrics,
        "bulk": [],
        "leftOut": left_out,
        "seconds": curve(values.seconds(), most=points),
    }


def _slides(values: RunValues, room: "_Room") -> list[dict[str, Any]]:
    """Each gallery's last step, and then in turns more of its steps, spread evenly."""
    found, by_name = [], galleries.galleries(values)
    turns = [
        (turn, at, key, step) for at, key in enumerate(by_name) for turn, step in enumerate(_spread(list(by_name[key])))
    ]
    is_full = set()
    for _, _, key, step in sorted(turns):
        if key not in is_full:
            slide = {"kind": key[0], "name": key[1], "step": step, **galleries.slide(values, by_name[key][step])}
            if room.takes(slide):
                found.append(slide)
            else:
                is_full.add(key)
    return found


def _spread(steps: Sequence[int]) -> Iterator[int]:
    """The last, the first, and then ever more between them."""
    strides = [2**power for power in reversed(range(len(steps).bit_length()))]
    return iter(dict.fromkeys([steps[-1], *(step for stride in strides for step in steps[::stride])]))


def _by_need(comparison: Comparison) -> list[Entry]:
    """If there is not room for all, the best run and those that went wrong have their details."""
    return comparison.runs[:1] + sorted(comparison.runs[1:], key=lambda each: each.error is None)


class _Room:
    def __init__(self, size: int) -> None:
        self.left = size

    def takes(self, part: object) -> bool:
        text = json.dumps(part)
        size = len(text) + 5 * sum(map(text.count, "<>&'"))  # each is escaped in the page
        if fits := size <= self.left:
            self.left -= size
        return fits
