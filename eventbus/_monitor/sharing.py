"""The gate of a rank other than 0: it posts the rank's values, and holds nothing back."""

from array import array
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from time import monotonic
from typing import Any

from eventbus import events as ev
from eventbus._monitor.packing import Rows, pack
from eventbus._monitor.posts import Poster, gap_seconds
from eventbus._monitor.reports import short_error
from eventbus._monitor.tally import CUT_SHORT, PASS_END, Names, Place, Places, is_shared, metrics_among
from eventbus._state.rows import Block, Item, Layout, shared_layout, time_and_step

_MOST_ROWS_WAITING = 50_000
_LONGEST_BATCH_SECONDS = 60.0
_SHORTEST_ROUND_SECONDS, _LONGEST_ROUND_SECONDS = 0.2, 0.75


def round_seconds(world_size: int) -> float:
    """A checkpoint on rank 0 waits for the others' next round, so a small job has short ones."""
    return min(max(_SHORTEST_ROUND_SECONDS, gap_seconds(world_size)), _LONGEST_ROUND_SECONDS)


def place_of_row(places: Places, layout: Layout, row: bytes) -> Place:
    kind = "step" if layout.kind is ev.Step else "log"
    time, step = time_and_step(row)
    if kind == "step":
        places.stepped_at = time
    return places.of(kind, "", step, metrics_among(layout.names))


def place_of_result(places: Places, result: ev.EvalEnd | ev.PredictEnd) -> Place:
    """A pass is merged as a whole, and a result that was reported with no pass goes name by name."""
    if result.seconds is None:
        return places.of(result.kind, result.split, result.step, metrics_among(tuple(result.metrics)))
    return places.of(f"{result.kind} of a pass", result.split, result.step, [CUT_SHORT])


def without_weights(block: Block) -> Block:
    if all(len(metrics_among(layout.names)) == len(layout.names) for layout in block.distinct):
        return block
    layouts, data = [], []
    for layout, row in zip(block.layouts, block.data, strict=True):
        time, step, *values = layout.unpack(row)
        names, cells = metrics_among(layout.names), dict(zip(layout.names, values, strict=True))
        layouts.append(shared_layout(layout.kind, layout.run, layout.epoch, layout.rank, names, layout.totals))
        data.append(layouts[-1].pack(time, step, *map(cells.__getitem__, names)))
    return Block(layouts, data)


class Sharing:
    is_holding = False

    def __init__(self, start: ev.RunStart, run_key: str, work: Callable[[], Mapping[str, float]]) -> None:
        self.round_seconds = round_seconds(start.world_size)
        self._start, self._work = start, work
        self._places = Places(start.step)
        self._rows: deque[tuple[Place, Names, bytes]] = deque(maxlen=_MOST_ROWS_WAITING)
        self._state: dict[str, Any] = {"rank": start.rank, "reached": start.step, "in_pass": False, "end": None}
        """Is replaced after the rows have been added, so that a post never claims more than it has."""
        self._counts_from_zero = start.step == 0
        """Whether it counts its steps from 0, so that they come on top of a `start_step` that rank 0 alone has."""
        self._moved_at = 0.0
        self._poster = Poster(run_key, start.rank, start.world_size, self._next_post)

    def take(self, item: Item) -> Iterable[Item]:
        changes: dict[str, Any] = {}
        self._moved_at = monotonic()
        if isinstance(item, Block):
            for layout, row in zip(item.layouts, item.data, strict=True):
                is_first = self._places.reached == 0
                place = place_of_row(self._places, layout, row)
                if is_first and place.step > 1:  # the program gives the numbers
                    self._counts_from_zero = False
                self._rows.append((place, layout.names, row[16:]))
            item, changes = without_weights(item), {"reached": self._places.reached}
        elif isinstance(item, ev.EvalEnd | ev.PredictEnd):
            cells = dict(item.metrics)
            if item.seconds is not None:
                cells[PASS_END] = self._places.end_of_pass(item.time, item.seconds)
            names, values = tuple(cells), array("d", cells.values())
            self._rows.append((place_of_result(self._places, item), names, values.tobytes()))
            metrics = {name: item.metrics[name] for name in metrics_among(names)}
            item, changes = type(item)(**{**dict(item), "metrics": metrics}), {"in_pass": False}
        elif item.__traits__.marks_a_pass:
            changes = {"in_pass": True}
        elif isinstance(item, ev.RunEnd):
            error = item.error and short_error(item.error)
            changes = {"end": {"status": item.status, "host": self._start.host, "error": error}}
        if changes:
            self._state = self._state | changes
            self._poster.wake()
        return [item]

    def release(self) -> Iterable[Item]:
        # Rank 0 waits for a pass for as long as it hears of it. One that hangs must fall silent.
        if self._state["in_pass"] and monotonic() - self._moved_at < _LONGEST_BATCH_SECONDS:
            self._poster.wake()
        return ()

    def flush(self, seconds: float) -> Iterable[Item]:
        return ()

    def close(self) -> Iterable[Item]:
        self._poster.close()
        return ()

    def _next_post(self, only_results: bool) -> bytes:
        state = self._state
        tables: dict[Names, list[tuple[Place, bytes]]] = {}
        for _ in range(len(self._rows)):
            place, names, values = self._rows.popleft()
            if place.kind not in ("step", "log") or not only_results:
                tables.setdefault(names, []).append((place, values))
        post = {**state, "counts_from_zero": self._counts_from_zero, "work": self._work()}
        return pack(post, _shared_columns(tables))


def _shared_columns(tables: Mapping[Names, Rows]) -> dict[Names, Rows]:
    shared: dict[Names, Rows] = {}
    for names, rows in tables.items():
        kept = [at for at, name in enumerate(names) if is_shared(name)]
        if len(kept) < len(names):
            rows = [(place, b"".join(values[8 * at : 8 * at + 8] for at in kept)) for place, values in rows]
        names = tuple(names[at] for at in kept)
        shared[names] = [*shared.get(names, ()), *rows]
    return shared
