"""The page as one file that works offline."""

import json
import time
from typing import Any

from eventbus._browse.comparing import Comparison
from eventbus._browse.entry import Entry
from eventbus._browse.listing import Listing
from eventbus._page.curves import BYTES_A_POINT, RunCurves
from eventbus._page.details import details
from eventbus._page.digest import FINE_BUCKETS
from eventbus._page.digests import Digests
from eventbus._page.overview import key_of, overview
from eventbus._page.templating import render_page
from eventbus._state.names import bulk_among

_MOST_BYTES = 20_000_000
_CURVE_BYTES, _OTHER_BYTES = 10_000_000, 7_000_000  # the charting library takes another 1.4 MB
_SHARES_TO_TRY = (1.0, 0.6, 0.3, 0.1)
_FEWEST_POINTS = 50


def saved_page(listing: Listing, title: str) -> str:
    """The curves' size is an estimate, which many NaNs or long names exceed. The page is then made again with less."""
    comparison, digests = Comparison(listing.refresh()), Digests()
    for share in _SHARES_TO_TRY:
        page = render_page(title, time.time(), _data(digests, comparison, int(share * _CURVE_BYTES)))
        if len(page.encode()) < _MOST_BYTES:
            break
    return page


def _data(all_digests: Digests, comparison: Comparison, curve_bytes: int) -> dict[str, Any]:
    data: dict[str, Any] = {"overview": overview(comparison)}
    count = sum(len(each.metrics) - len(bulk_among(tuple(each.metrics))) for each in comparison.runs)
    points = max(_FEWEST_POINTS, min(curve_bytes // BYTES_A_POINT // max(1, count), FINE_BUCKETS))
    is_crowded = count * points * BYTES_A_POINT > curve_bytes
    curves_a_run = max(1, curve_bytes // (BYTES_A_POINT * points * len(comparison.runs)) - 1) if is_crowded else None
    room = _Room(_OTHER_BYTES - len(json.dumps(data)))
    for entry in _by_need(comparison):
        key, digests = key_of(entry), all_digests.of(entry.run)
        curves = RunCurves(entry, digests)
        data[f"curves-{key}"] = curves.curves(points, curves_a_run)
        # Half of what is left, so that one run's pictures leave room for the next run's error.
        if room.left > 0 and room.takes(about := details(entry, digests.own, room.left / 2)):
            data[f"details-{key}"] = about
        if room.left > _OTHER_BYTES / 4 and room.takes(layers := curves.layers()):
            data[f"layers-{key}"] = layers
        elif not bulk_among(tuple(entry.metrics)):
            data[f"layers-{key}"] = []
    return data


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
