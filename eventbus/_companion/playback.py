"""A cursor on the record for some sinks: it sends them each attempt's events, and the ends that were never written."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic

from eventbus import events as ev
from eventbus._bus.context import SinkContext
from eventbus._bus.outlets import Outlets, open_sinks
from eventbus._bus.publisher import Publisher
from eventbus._bus.sink import Sink
from eventbus._companion.inputs import Inputs
from eventbus._record.cursor import Cursor
from eventbus._record.folds import Folds
from eventbus._record.stop_requests import HEEDED
from eventbus._state.attempts import Attempt, Key
from eventbus._state.fold import RunFold
from eventbus._state.rows import Item
from eventbus._state.saved import Past, Recent

CLOSE_SECONDS = 30.0
_ANSWER_SECONDS = 3.0
_CHUNKS_A_TURN = 32
_STARTED_AGAIN = "the run was started again before it had reported an end"


def wants_history(sink: Sink) -> bool:
    return sink.overflow == "wait" if sink.wants_history is None else sink.wants_history


def in_groups(sinks: Iterable[Sink]) -> list[list[Sink]]:
    """Sinks that can share a cursor. Each service has its own, so that one's outage holds up no other."""
    groups: dict[object, list[Sink]] = {}
    for sink in sinks:
        groups.setdefault(id(sink) if sink.is_remote else wants_history(sink), []).append(sink)
    return sorted(groups.values(), key=lambda group: group[0].is_remote)


@dataclass(eq=False)
class _Played:
    cursor: Cursor
    fold: RunFold | None
    """None if it was passed over, and once its true end has been sent."""
    has_ended: bool = False
    alerts_in_record: Counter[object] = field(default_factory=Counter)
    alerts_on_line: Counter[object] = field(default_factory=Counter)


class Playback:
    """Used on one thread. It waits for the sinks, however slow they are, and so reads no further than they have got."""

    def __init__(
        self, sinks: Sequence[Sink], context: SinkContext, clock: Callable[[], float], inputs: Inputs | None = None
    ) -> None:
        """With `context.is_replay`, what a sink raises is raised here. Otherwise it is a warning."""
        self.sinks = sinks
        self._inputs = inputs or Inputs()
        self.open: dict[Key, Attempt] = {}
        """The attempts that the sinks have seen start, and not end."""
        self._strict = context.is_replay
        self._played: dict[Key, _Played] = {}
        self._open_by_id: dict[str, Attempt] = {}
        self._folds, self._outlets = Folds(), Outlets()
        self._publisher = Publisher(self._outlets, clock)
        displays = sum(sink.replaces_progress_bar for sink in sinks)
        context = replace(context, close_seconds=CLOSE_SECONDS, displays=displays, _stop=self._request_stop)
        self._outlets.add(open_sinks(sinks, context, strict=self._strict, lossless=True))

    def has_met(self, attempt: Attempt) -> bool:
        return attempt.key in self._played

    def play_in_order(self, attempts: Iterable[Attempt], on_error: Callable[[OSError], None]) -> bool:
        """Give each a turn, unless an earlier attempt at its run is still behind. Returns whether one wants another."""
        behind: set[object] = set()
        has_more = False
        for attempt in attempts:
            if attempt.key in self.open:  # it is a new object if its file was away for a moment
                self.open[attempt.key] = self._open_by_id[attempt.start.run] = attempt
            if attempt.run in behind or not self.is_behind(attempt):
                continue
            try:
                has_more |= self.play(attempt)
            except OSError as error:
                on_error(error)
            if self.is_behind(attempt):
                behind.add(attempt.run)
        return has_more

    def is_behind(self, attempt: Attempt) -> bool:
        played = self._played.get(attempt.key)
        return played is None or played.cursor.has_more(attempt)

    def pass_over(self, attempt: Attempt) -> None:
        """Tell nothing of what it has done so far. If it speaks again, it is told from there."""
        self._played[attempt.key] = _Played(Cursor.after(attempt), None, has_ended=attempt.status is not None)

    def begin_at_present(self, attempt: Attempt) -> None:
        """Tell only the state that it has come to, and its end if it has one."""
        fold, cursor = self._folds.whole(attempt)
        end, fold.progress.end = fold.end, None
        self._begin(attempt, _Played(cursor, fold), fold)
        if end is not None:
            self.add(attempt, end)

    def play(self, attempt: Attempt) -> bool:
        """Send its next events. Returns whether it wants another turn: a long one must let the others have theirs."""
        if (played := self._played.get(attempt.key)) is None:
            fold = RunFold(attempt.start, self._folds.past_of(attempt))
            self._begin(attempt, played := _Played(Cursor(), fold), fold)
        elif played.fold is not None and played.fold.start.awaits_step and _has_moved(played.fold, attempt):
            self._publisher.revise(attempt.start, self._folds.past_of(attempt))
        for turn, items in enumerate(played.cursor.read(attempt), 1):
            for item in items:
                self.add(attempt, item)
            if turn == _CHUNKS_A_TURN:
                return True
        return False

    def add(self, attempt: Attempt, item: Item, *, is_from_line: bool = False) -> None:
        """An alert or an end may come both on the line and in the record. Whichever comes second is dropped."""
        played = self._played[attempt.key]
        if type(item) is ev.Alert:
            this_way, other_way = played.alerts_in_record, played.alerts_on_line
            if is_from_line:
                this_way, other_way = other_way, this_way
            this_way[mark := (item.time, item.text)] += 1
            if this_way[mark] <= other_way[mark]:
                return
        if attempt.key not in self.open and not played.has_ended:
            self._go_on_after_all(attempt, played, item)
        if attempt.key in self.open or item.__traits__.is_remark or item.__traits__.measures:
            self._publisher.add(item)
        if type(item) is ev.RunEnd:
            played.fold, played.has_ended = None, True
            self._forget(attempt)

    def _go_on_after_all(self, attempt: Attempt, played: _Played, item: Item) -> None:
        """An attempt that was taken for dead was only silent, so it goes on as a resume."""
        before = played.fold
        if before is None:
            step, time = item.step, item.time
            past = Past(attempt.run.id, attempt.run.first_attempt, known_from=step if attempt.trains else 0)
        else:
            saved, step, time = before.save(), before.progress.step, before.progress.time
            seconds = before.past.seconds + time - before.start.time
            past = replace(before.past, seconds=seconds, lineage="itself", figures=saved.figures)
            past.recent, past.account = saved.recent or Recent(), before.ledger.life(before.start, time)
        update = {"step": step, "time": max(time, math.nextafter(attempt.start.time, math.inf))}
        played.fold = RunFold(attempt.start.model_copy(update=update), past)
        self._begin(attempt, played, played.fold)

    def _begin(self, attempt: Attempt, played: _Played, fold: RunFold) -> None:
        for sink in self.sinks:
            self._inputs.check(sink, attempt.start)
        replaced = [self._open_by_id.get(attempt.start.run), attempt.main_before if attempt.trains else None]
        for earlier in replaced:
            if earlier is not None and earlier.key in self.open and (earlier.status is None or earlier is replaced[0]):
                self.end_without_word(earlier, _STARTED_AGAIN)
        self._played[attempt.key] = played
        self.open[attempt.key] = self._open_by_id[attempt.start.run] = attempt
        for worker in self._outlets.workers:
            if not worker.sink.is_remote:
                worker.writer.guarded(partial(worker.sink.prepare_run, attempt.start.run))
        self._publisher.begin(fold, has_start=not attempt.parts or any(part.has_start for _, part in attempt.parts))

    def end_without_word(self, attempt: Attempt, cause: str) -> None:
        self._forget(attempt)
        self._publisher.add(attempt.end_without_word(cause))

    def _forget(self, attempt: Attempt) -> None:
        if self.open.pop(attempt.key, None) is not None:
            self._open_by_id.pop(attempt.start.run, None)

    def _request_stop(self, run: str) -> str | None:
        if (attempt := self._open_by_id.get(run)) is None:
            return "It has ended."
        try:
            answer: str | None = attempt.source.ask_to_stop(run, _ANSWER_SECONDS)
        except (OSError, IndexError) as error:
            return f"It cannot be told: {getattr(error, 'strerror', 'it has no record')}."
        return None if answer == HEEDED else answer or "It has not answered yet."

    def end_round(self) -> None:
        """Hand over what has been played, and let time pass."""
        self._publisher.end_round()
        self._raise_any_error()

    def close(self, *, is_hurried: bool = False) -> None:
        """Unless it `is_hurried`, wait until the sinks have everything, and raise what they raised."""
        self._publisher.publish()
        seconds = _ANSWER_SECONDS if is_hurried else 1e9
        self._outlets.close(monotonic() + seconds, seconds)
        if not is_hurried:
            self._raise_any_error()

    def _raise_any_error(self) -> None:
        if self._strict and (error := self._outlets.take_error()) is not None:
            raise error


def _has_moved(fold: RunFold, attempt: Attempt) -> bool:
    """Whether its first step, or its end, has shown where an attempt belongs."""
    return not attempt.start.awaits_step or fold.past.first_attempt != attempt.run.first_attempt
