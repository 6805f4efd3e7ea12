"""The gate of rank 0: it holds each value back until the other ranks' have come, and passes on the job's."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from time import monotonic, sleep
from typing import Any, NamedTuple

from eventbus import events as ev
from eventbus._monitor.packing import unpack
from eventbus._monitor.peers import Peers
from eventbus._monitor.posts import Collector, gap_seconds
from eventbus._monitor.sharing import place_of_result, place_of_row, round_seconds, without_weights
from eventbus._monitor.tally import CUT_SHORT, Place, Places, metrics_among
from eventbus._monitor.work import Work
from eventbus._state.rows import Block, Item, Layout, block_of, place_of, shared_layout

PATIENCE_SECONDS = 4.0
_SECONDS_TO_JOIN = 2.0
_SECONDS_AFTER_A_FAILURE = 1.0
_RESULTS: dict[str, Any] = {"eval_end": ev.EvalEnd, "predict_end": ev.PredictEnd}
_RESULTS |= {f"{kind} of a pass": event for kind, event in _RESULTS.items()}


class _Row(NamedTuple):
    layout: Layout
    data: bytes


class _Held(NamedTuple):
    what: _Row | ev.Event
    place: Place | None
    since: float
    begun: float
    """For the result of a pass, when the pass began."""
    end_of_pass: float = math.inf


class Merging:
    def __init__(self, start: ev.RunStart, run_key: str, close_seconds: float, work: Work) -> None:
        self._peers, self._work = Peers(start.step), work
        work.include(self._peers.work, start.world_size)
        self.round_seconds = round_seconds(start.world_size)
        self._world_size = start.world_size
        self._seconds_at_the_end = min(PATIENCE_SECONDS, 0.4 * close_seconds)
        self._transit_seconds = max(0.5, self.round_seconds) + 1.25 * gap_seconds(start.world_size)
        self._places = Places(start.step)
        self._held: deque[_Held] = deque()
        self._joined_by: float | None = None
        """A rank that has not been heard of by this time is taken not to track."""
        self._pass_began = 0.0
        self._last_pass: _Held | None = None
        """While it is held."""
        self._own_splits: set[str] = set()
        self._has_told_of_drift = self._is_ending = False
        self._collector = Collector(run_key, start.world_size)

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def awaits_a_pass(self) -> bool:
        """Whether other ranks may still be at work on the last result. Any thread may ask."""
        if (held := self._last_pass) is None:
            return False
        return monotonic() < held.begun + self._transit_seconds or self._is_worked_on(held)

    def take(self, item: Item) -> Iterator[Item]:
        now = monotonic()
        if self._joined_by is None:
            self._joined_by = now + _SECONDS_TO_JOIN + gap_seconds(self._world_size)
        if isinstance(item, Block):
            for row in map(_Row, item.layouts, item.data):
                self._held.append(_Held(row, place_of_row(self._places, *row), now, now))
        elif isinstance(item, ev.EvalEnd | ev.PredictEnd):
            held = _Held(item, place_of_result(self._places, item), now, now)
            if item.seconds is not None:
                end_of_pass = self._places.end_of_pass(item.time, item.seconds)
                held = held._replace(begun=self._pass_began, end_of_pass=end_of_pass)
            self._held.append(held)
            self._last_pass = held
            self._own_splits.add(item.split)
        elif isinstance(item, ev.RunEnd):
            yield from self._end(item)
        else:
            if item.__traits__.marks_a_pass:
                self._pass_began = now
            self._held.append(_Held(item, None, now, now))

    def release(self) -> Iterator[Item]:
        return self._release(math.inf)

    def flush(self, seconds: float) -> Iterator[Item]:
        deadline = monotonic() + seconds
        self._collector.hurry()
        try:
            yield from self._release(deadline)
            while self._held and (self._is_ending or monotonic() < deadline):
                sleep(0.01)
                yield from self._release(deadline)
        finally:
            self._collector.is_hurried = False

    def close(self) -> Iterator[Item]:
        self._is_ending = True
        yield from self.flush(0.0)
        self._collector.close()

    def _end(self, end: ev.RunEnd) -> Iterator[Item]:
        self._is_ending = True
        seconds, self._work.ended_at = self._seconds_at_the_end, end.time
        if end.status in ev.WENT_WELL:
            deadline = monotonic() + seconds
            self._collector.hurry()
            while self._hear() < math.inf and monotonic() < deadline:
                yield from self.release()
                sleep(0.02)
            yield from self.flush(0.0)
        else:
            yield from self.flush(min(seconds, _SECONDS_AFTER_A_FAILURE))
        yield from self._of_others_alone(math.inf, place_of(end))
        yield self._peers.job_end(end, can_hear=self._collector.has_store)

    def _hear(self) -> float:
        """Read the new posts. Returns the step that all ranks which may still post have reached."""
        has_store, received = self._collector.has_store, self._collector.received
        self._peers.read(post for _ in range(len(received)) for post in unpack(received.popleft()))
        if not has_store:
            return math.inf
        if self._awaits_ranks():
            return -1
        return min(self._peers.reached.values(), default=math.inf)

    def _awaits_ranks(self) -> bool:
        return len(self._peers.reached) < self._world_size - 1 and monotonic() < (self._joined_by or math.inf)

    def _release(self, deadline: float) -> Iterator[Item]:
        """A finite `deadline` means that the training thread is waiting."""
        reached, held = self._hear(), self._held
        rows: list[tuple[_Row, Place]] = []
        while held and self._may_go(held[0], reached, deadline):
            if held[0] is self._last_pass:
                self._last_pass = None
            what, place, _, _, end_of_pass = held.popleft()
            if isinstance(what, _Row) and place is not None:
                rows.append((what, place))
            elif isinstance(what, ev.Event):
                yield from self._merged_rows(rows)
                rows = []
                yield what if place is None else self._merged_result(what, place, end_of_pass)
        yield from self._merged_rows(rows)

    def _may_go(self, held: _Held, reached: float, deadline: float) -> bool:
        place, now = held.place, monotonic()
        if place is None or reached > place.reached or (place.kind == "step" and reached == place.reached):
            return True
        if place.kind != "step" and reached >= 0 and self._has_all_ranks(held.what, place):
            return True
        if self._is_worked_on(held) and not self._is_ending:
            return False
        if now >= held.since + PATIENCE_SECONDS:
            self._peers.late |= self._peers.behind(place.reached)
            return True
        if deadline == math.inf:
            return False
        return now >= deadline or (now >= held.begun + self._transit_seconds and not self._is_on_its_way(place))

    def _is_worked_on(self, held: _Held) -> bool:
        """A rank with a larger shard is not late, for as long as it goes on evaluating."""
        if held.place is None or held.place.kind not in _RESULTS:
            return False
        return self._peers.is_pass_going_on(held.place.reached, monotonic() - PATIENCE_SECONDS)

    def _has_all_ranks(self, what: _Row | ev.Event, place: Place) -> bool:
        names: tuple[str, ...] = ()
        if isinstance(what, _Row):
            names = what.layout.names
        elif isinstance(what, ev.EvalEnd | ev.PredictEnd) and what.seconds is None:
            names = tuple(what.metrics)
        tally = self._peers.tallies.get(place)
        return tally is not None and tally.ranks_with(metrics_among(names)) >= len(self._peers.reached)

    def _is_on_its_way(self, place: Place) -> bool:
        """Whether there is a reason to expect more. The others may be waiting while rank 0 alone evaluates."""
        if self._awaits_ranks() or self._peers.behind(place.reached) - self._peers.late:
            return True
        if place.kind not in _RESULTS:
            return False
        pending = self._peers.behind(place.reached + 1) - self._peers.late
        return bool(pending if place.split in self._peers.shared_splits else pending & self._peers.in_pass.keys())

    def _merge(self, place: Place, own: Mapping[str, float], *, takes_all: bool) -> dict[str, Any]:
        """The fields `metrics` and `ranks`. The tally stays, so that a late value is not taken for a new one."""
        merged = self._peers.tally_at(place).merge(own, takes_all=takes_all)
        ranks = {name: count for name, (_, count) in merged.items() if count is not None and count < self._world_size}
        return {"metrics": {name: value for name, (value, _) in merged.items()}, "ranks": ranks or None}

    def _merged_result(self, result: Any, place: Place, end_of_pass: float) -> ev.Event:
        fields = self._merge(place, result.metrics, takes_all=result.seconds is not None)
        if not self._peers.tallies[place].rows:
            self._peers.shared_splits.discard(place.split)
        if CUT_SHORT in result.metrics:
            fields = {"metrics": {}}
        if (lag := self._peers.tallies[place].last_end_of_pass() - end_of_pass) > 0:
            fields |= {"seconds": result.seconds + lag, "lag_seconds": lag}
        merged: ev.Event = type(result)(**{**dict(result), **fields})
        return merged

    def _merged_rows(self, rows: list[tuple[_Row, Place]]) -> Iterator[Item]:
        if not rows:
            return
        layouts, data = [], []
        for (own, row), place in rows:
            time, step, *values = own.unpack(row)
            fields = self._merge(place, dict(zip(own.names, values, strict=True)), takes_all=place.kind == "step")
            metrics, ranks = fields["metrics"], tuple((fields["ranks"] or {}).items())
            layouts.append(shared_layout(own.kind, own.run, own.epoch, own.rank, tuple(metrics), own.totals, ranks))
            data.append(layouts[-1].pack(time, step, *metrics.values()))
        block = Block(layouts, data)
        block.own = without_weights(Block([row.layout for row, _ in rows], [row.data for row, _ in rows]))
        yield block
        yield from self._of_others_alone(rows[-1][1].reached, place_of(block))

    def _of_others_alone(self, before: float, position: dict[str, Any]) -> Iterator[Item]:
        """What other ranks reported and rank 0 did not, once it has gone past that step."""
        tallies = self._peers.tallies
        if before <= self._peers.done_before:
            return
        self._peers.done_before = before
        for place in sorted(each for each in tallies if each.reached < before):
            if place in tallies and tallies[place].untaken():
                fields = {**position, "step": place.step, **self._merge(place, {}, takes_all=True)}
                if place.kind in _RESULTS:
                    yield from self._result_of_others(place, fields, position)
                else:
                    block = block_of([ev.Log(**fields)])
                    block.own = block_of([ev.Log(**position, metrics={})])
                    yield block
            tallies.pop(place, None)

    def _result_of_others(self, place: Place, fields: dict[str, Any], position: dict[str, Any]) -> Iterator[Item]:
        """If rank 0 has this split at other steps, these may be shards of one evaluation, and must not be its best."""
        split = place.split
        if split in self._own_splits:
            split += "_other_ranks"
            if not self._has_told_of_drift:
                self._has_told_of_drift = True
                text = (
                    f"other ranks have a result for {place.split!r} at step {place.step}, and rank 0 has it at other "
                    f"steps, so theirs is kept apart as {split!r}. Ranks that make different numbers of steps, as "
                    "under DDP's join(), need run.evaluation(reduce=True)"
                )
                yield ev.Message(**position, level="warning", text=text)
        yield _RESULTS[place.kind](split=split, **fields)
