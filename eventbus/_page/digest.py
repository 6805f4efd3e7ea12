"""What the page draws of one attempt: thinned curves, and the newest of everything else."""

from collections import deque
from collections.abc import Iterable, Mapping

from eventbus import events as ev
from eventbus._page.rank_maps import RankMap
from eventbus._state.history import Curve
from eventbus._state.names import bulk_among
from eventbus._state.rank_figures import MAPPED
from eventbus._state.rows import Block, Column, Item
from eventbus._view.series import series_of

FINE_BUCKETS, COARSE_BUCKETS = 1000, 64
MOST_FINE_CURVES, MOST_CURVES = 300, 10_000
MOST_NOTES, MOST_SAMPLES, MOST_SNAPSHOTS = 200, 20, 8
_MOST_OF_A_KIND = 64
"""Names of pictures, of histograms and of system figures."""


class Digest:
    def __init__(self, start: ev.RunStart) -> None:
        self.end: ev.RunEnd | None = None
        self.curves: dict[str, Curve] = {}
        """By the name that views give the metric."""
        self.system: dict[str, Curve] = {}
        """Against the seconds since the start, since a job may make no steps."""
        self.rank_maps: dict[str, RankMap] = {}
        self.seconds = Curve(most=FINE_BUCKETS // 4)
        """When each step was made."""
        self.epochs: dict[int, int] = {}
        """How many epochs were complete, by step."""
        self.messages: deque[ev.Message] = deque(maxlen=MOST_NOTES)
        self.alerts: deque[ev.Alert] = deque(maxlen=MOST_NOTES)
        self.samples: deque[ev.Sample] = deque(maxlen=MOST_SAMPLES)
        self.passes: deque[ev.EvalEnd | ev.PredictEnd] = deque(maxlen=MOST_NOTES)
        self.pictures: dict[str, ev.Image | ev.Matrix] = {}
        self.histograms: dict[str, list[ev.Histogram]] = {}
        self._start, self._fine_curves = start, 0
        self._pending: dict[str, Column] = {}

    def add(self, event: Item) -> None:
        if type(event) is Block:
            for name, column in event.columns(lambda names: range(len(names))).items():
                self._gather(name, *column)
            times, steps = event.updates
            self.seconds.extend(steps, times)
        elif type(event) is ev.RunEnd:
            self.end = event
        elif type(event) is ev.Alert:
            self.alerts.append(event)
        elif type(event) is ev.Message and event.level != "debug":
            self.messages.append(event)
        elif type(event) is ev.SystemStats:
            self._add_system(event.time, event.metrics)
            for name in filter(event.by_rank.__contains__, MAPPED):
                found = self.rank_maps.setdefault(name, RankMap(name, self._start.world_size))
                found.add(event.time - self._start.time, event.by_rank[name])
        elif type(event) is ev.EvalEnd or type(event) is ev.PredictEnd:
            for name, value in event.metrics.items():
                self._gather(f"{series_of(event.split)}/{name}", [event.step], [value])
            self.passes.append(event)
        elif (type(event) is ev.EpochStart or type(event) is ev.EpochEnd) and event.epoch is not None:
            self._note_epoch(event, event.epoch)
        elif type(event) is ev.Sample:
            self.samples.append(event)
        elif type(event) is ev.Image or type(event) is ev.Matrix:
            if event.name in self.pictures or len(self.pictures) < _MOST_OF_A_KIND:
                self.pictures[event.name] = event
        elif type(event) is ev.Histogram and (event.name in self.histograms or len(self.histograms) < _MOST_OF_A_KIND):
            kept = self.histograms.setdefault(event.name, [])
            kept.append(event)
            if len(kept) > MOST_SNAPSHOTS:  # the one whose neighbours are closest goes, so the rest stay spread out
                del kept[min(range(1, len(kept) - 1), key=lambda at: kept[at + 1].step - kept[at - 1].step)]

    def _note_epoch(self, event: ev.EpochStart | ev.EpochEnd, epoch: int) -> None:
        # A resume can begin in the middle of an epoch.
        began = event.totals.steps_before_epoch if type(event) is ev.EpochStart and event.totals else None
        self.epochs[event.step if began is None else began] = epoch - (type(event) is ev.EpochStart)
        if len(self.epochs) > FINE_BUCKETS:
            self.epochs = dict(list(self.epochs.items())[::2])

    def _gather(self, name: str, steps: Iterable[int], values: Iterable[float]) -> None:
        """Values wait until `settle`, since a thousand cost little more to fold in than one."""
        column = self._pending.get(name) or self._pending.setdefault(name, ([], []))
        column[0].extend(steps)
        column[1].extend(values)

    def _add_system(self, time: float, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            if name in self.system or len(self.system) < _MOST_OF_A_KIND:
                curve = self.system.setdefault(name, Curve(most=2 * COARSE_BUCKETS))
                curve.extend([max(0, round(time - self._start.time))], [value])

    def settle(self) -> None:
        """Bring the curves up to date with what has been added."""
        pending, self._pending = self._pending, {}
        bulk = bulk_among(tuple(pending))
        for name, column in pending.items():
            if curve := self._curve(name, is_bulk=name in bulk):
                curve.extend(*column)

    def _curve(self, name: str, *, is_bulk: bool) -> Curve | None:
        is_fine = not is_bulk and self._fine_curves < MOST_FINE_CURVES
        if name not in self.curves and (is_fine or len(self.curves) < MOST_CURVES):
            self.curves[name] = Curve(most=FINE_BUCKETS if is_fine else COARSE_BUCKETS)
            self._fine_curves += is_fine
        return self.curves.get(name)
