"""What a run recorded at some of its steps, for a slider: images, matrices, samples and histograms."""

import base64
import math
from typing import Any, NamedTuple

from eventbus import events as ev
from eventbus._page import templating
from eventbus._page.values import Piece, RunValues, cells, matrix
from eventbus._record.columns import STEP
from eventbus._state.attempts import Attempt
from eventbus._view import words
from eventbus._view.png import png_of

KINDS = ("sample", "image", "matrix", "histogram")
_MOST_AT_A_STEP = 200


class Kept(NamedTuple):
    """Where a whole event lies in its attempt's columns."""

    attempt: Attempt
    begin: float
    end: float
    step: int
    kind: str
    label: str

    def read(self, values: RunValues) -> Any:
        return values.columns_of(self.attempt).event_at(self.begin, self.end)


def kept_events(values: RunValues, *kinds: str, superseded: bool = False) -> list[Kept]:
    """In the order in which they were recorded."""
    found: list[Kept] = []
    for attempt in values.run.attempts:
        piece, own = Piece(attempt, 0, math.inf if superseded else attempt.limit), []
        for columns, shape, table in values.tables(piece, *kinds):
            rows = zip(*matrix(columns, shape, table).tolist(), cells(columns, table, STEP).tolist(), strict=True)
            for begin, end, step in rows:
                if step <= piece.last:
                    own.append(Kept(attempt, begin, end, step, shape.kind, shape.label))
        found += sorted(own, key=lambda each: each.begin)
    return found


def galleries(values: RunValues, kinds: tuple[str, ...] = KINDS) -> dict[tuple[str, str], dict[int, list[Kept]]]:
    """By kind and name, and then by step."""
    found: dict[tuple[str, str], dict[int, list[Kept]]] = {}
    for each in sorted(kept_events(values, *kinds), key=lambda each: KINDS.index(each.kind)):
        found.setdefault((each.kind, each.label), {}).setdefault(each.step, []).append(each)
    return {key: dict(sorted(steps.items())) for key, steps in found.items()}


def slide(values: RunValues, kept: list[Kept]) -> dict[str, Any]:
    """All of one gallery at one step."""
    events = [each.read(values) for each in kept[-_MOST_AT_A_STEP:]]
    if kept[0].kind == "histogram":
        drawable = [each for each in events if each.counts and math.isfinite(each.high - each.low)]
        return {"histograms": [each.model_dump(include={"low", "high", "counts", "nonfinite"}) for each in drawable]}
    html = templating.render(
        "slide.html",
        samples=[(each, _compared(each)) for each in events if isinstance(each, ev.Sample)],
        pictures=[(each, _base64_of(each)) for each in events if not isinstance(each, ev.Sample)],
        left_out=len(kept) - len(events),
    )
    return {"html": html}


def _compared(sample: ev.Sample) -> list[words.Word] | None:
    """Only for one short line, since it would cut and join any other."""
    if sample.expected is None:
        return None
    is_short = all(len(text) <= words.LONGEST_TEXT and "\n" not in text for text in (sample.output, sample.expected))
    return words.compare(sample.output, sample.expected) if is_short else None


def _base64_of(picture: ev.Event) -> str:
    return base64.b64encode(png_of(picture) or b"").decode()
