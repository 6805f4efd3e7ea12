"""Joins one run's rules, system figures and other ranks to its stream of events."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from eventbus import events as ev
from eventbus._monitor.custom import CheckOptions, Checks
from eventbus._monitor.laggards import Position
from eventbus._monitor.layers import LayerNotes
from eventbus._monitor.missing_metric import MissingMetric
from eventbus._monitor.options import BUILTIN
from eventbus._monitor.relay import Relay
from eventbus._monitor.rule import Finding, Rule
from eventbus._monitor.spread import rows, spread
from eventbus._monitor.straggler import Straggler, Totals
from eventbus._monitor.system import Figures, SystemSampler
from eventbus._monitor.timing import Jumps, Stall
from eventbus._monitor.waits import Waits
from eventbus._monitor.work import Work
from eventbus._state.rank_figures import STRAGGLER_SECONDS
from eventbus._state.rows import Item, place_of
from eventbus._state.snapshot import RunState
from eventbus._support.warn import warn

_MOST_FOLDERS = 8
_RANKS_SHARE_OF_THE_END = 0.8
"""Of `close_seconds`, for all the waiting for other ranks together. The rest is kept for the sinks."""
# The ranks move in step, so rank 0 speaks for all about the pace.
_RANK_ZERO_ONLY = ("stall", "slowdown", "straggler")
_ABOUT_VALUES = ("nonfinite", "spike")


class Monitor:
    """Watches one run. It is made on the training thread, and after that only the dispatcher calls it.

    The dispatcher adds the events that the methods return to the run.
    """

    def __init__(
        self,
        start: ev.RunStart,
        run_key: str,
        close_seconds: float,
        rules: Mapping[str, Rule.Options],
        clock: Callable[[], float],
        request_stop: Callable[[], object],
        waits: Waits,
        abort: Callable[[str], None],
    ) -> None:
        self._start, self._waits, self._close_seconds = start, waits, close_seconds
        self._newest: Item = start
        self._shown: Item | None = None
        """What was newest when this rank last showed its position."""
        self._abort = abort if getattr(rules.get("stall"), "abort", False) else None
        self._has_missed_leader = False
        self._figures: Figures = {}
        self._comparisons: deque[Finding] = deque(maxlen=100)
        self._jumps, self._layers, self._missing = Jumps(clock), LayerNotes(), MissingMetric(start)
        self._options, self._clock, self._request_stop = rules, clock, request_stop
        self._rules: dict[str, Rule] = {name: BUILTIN[name](rules[name]) for name in BUILTIN if name in rules}
        stall = self._rules.get("stall")
        self._stall = stall if isinstance(stall, Stall) else None
        if start.rank:
            self._rules = {name: rule for name, rule in self._rules.items() if name not in _RANK_ZERO_ONLY}
        checks = {name: each.check for name, each in rules.items() if isinstance(each, CheckOptions)}
        # A user's rule judges the job's state, which rank 0 alone has.
        self._checks = Checks(checks) if checks and not start.rank else None
        self.wants_each_result = self._checks is not None
        self._arrived: deque[tuple[type[ev.Event], dict[str, Any]]] = deque(maxlen=1000)
        self._sampler: SystemSampler | None = None
        self._relay: Relay | None = None
        if start.world_size > 1 and "straggler" in rules:
            waits.time_phases()
        self._phases = waits.phases
        if start.world_size > 1:
            stall_seconds = getattr(rules.get("stall"), "seconds", math.inf)
            self._relay = Relay(
                start,
                run_key,
                stall_seconds,
                position=self._position,
                deliver=lambda *draft: self._arrived.append(draft),
                compare=self._compare,
                abort=self._abort,
            )

    def sample_system(self, seconds: float, work: Work, paths: Callable[[], set[Path]]) -> None:
        self._sampler = SystemSampler(seconds, work, self._phases, paths, self._note_figures)

    def _note_figures(self, figures: Figures) -> None:
        self._figures = {name: float(f"{value:.5g}") for name, value in figures.items()}  # quicker for rank 0 to read
        self._arrived.append((ev.SystemStats, {"metrics": figures}))

    def _position(self) -> Position:
        """Called on the relay's thread, as is `_compare`."""
        shown, self._shown = self._shown, self._newest
        position: Position = {"step": self._shown.step, "figures": self._figures}
        if self._stall is not None and shown is self._shown:
            position.update(place=self._stall.place(), stack=self._stall.stack()[-2000:])
        if self._phases is not None:
            waits = self._waits
            position["phases"] = Totals(self._clock(), waits.batches, waits.seconds or 0.0, *self._phases.passes)
        return position

    def _compare(self, positions: Mapping[int, Position]) -> None:
        if isinstance(rule := self._rules.get("straggler"), Straggler):
            self._comparisons += rule.compare(positions)

    def observe(self, events: Sequence[Item], state: Callable[[], RunState]) -> list[ev.Event]:
        # A remark can overtake steps that wait for their device, and must not move the position past them.
        self._newest = next((each for each in reversed(events) if not each.__traits__.is_remark), self._newest)
        self._layers.observe(events)
        self._missing.observe(events, state)
        added = [self._event(kind, fields) for kind, fields in (self._arrived.popleft() for _ in tuple(self._arrived))]
        seen = [*events, *added] if added else events
        kinds = {None, *map(type, seen)}
        for name, rule in self._rules.items():
            if rule.only in kinds:
                added += self._alerts((name, finding) for finding in rule.observe(seen))
        if self._start.rank and self._stall is not None:  # it raises no alert here, but tells when to look for rank 0
            list(self._stall.observe(events))
        added += self._alerts(("straggler", self._comparisons.popleft()) for _ in tuple(self._comparisons))
        if self._checks is not None:
            added += self._alerts(self._checks.ask(state()))
        if ev.Checkpoint in kinds and self._sampler is not None and len(self._sampler.folders) < _MOST_FOLDERS:
            self._sampler.folders.update(Path(e.path).absolute().parent for e in events if type(e) is ev.Checkpoint)
        if self._relay is not None:
            self._relay.send([*events, *added])
        # The rules have judged this rank's own figures. The sinks get the job's.
        return [self._of_the_job(each) if type(each) is ev.SystemStats else each for each in added]

    def _of_the_job(self, own: ev.SystemStats) -> ev.SystemStats:
        if self._relay is None or self._start.rank:
            return own
        ranks = {0: own.metrics, **self._relay.figures()}
        fields = {
            "metrics": {**own.metrics, **self._job_figures(ranks)},
            "by_rank": rows(ranks, self._start.world_size),
        }
        return ev.SystemStats(**{**dict(own), **fields})

    def _job_figures(self, ranks: Mapping[int, Mapping[str, float]]) -> Figures:
        figures = spread(ranks)
        if isinstance(rule := self._rules.get("straggler"), Straggler) and rule.lost_seconds:
            figures[STRAGGLER_SECONDS] = rule.lost_seconds
        return figures

    def check_silence(self, now: float) -> list[ev.Event]:
        """Call it only when every event up to `now` has been observed."""
        if self._stall is None:
            return []
        if self._jumps.has_jumped():
            self._stall.count_from(self._clock())
            return []
        if self._start.rank:
            self._look_for_leader(is_stalled=self._stall.overdue(now) >= 1)
            return []
        found = list(self._stall.check(now, str if self._relay is None else self._relay.laggards))
        if found:
            self._abort_if_wanted(found[0].text.partition("\n")[0])
        return self._alerts(("stall", finding) for finding in found)

    def _look_for_leader(self, *, is_stalled: bool) -> None:
        leader = self._relay.silent_leader() if is_stalled and self._relay is not None else ""
        if leader and not self._has_missed_leader:
            warn(text := f"no progress after step {self._newest.step}, and no sign of life from {leader}")
            self._abort_if_wanted(text)
        self._has_missed_leader = bool(leader)

    def _abort_if_wanted(self, reason: str) -> None:
        """The end that this queues comes after the alert, which the dispatcher already holds."""
        if self._abort is not None:
            if self._relay is not None:
                self._relay.abort_all()
            self._abort(reason)

    def rest(self) -> None:
        if self._stall is not None:
            self._stall.count_from(None)

    def close(self, end: ev.RunEnd) -> ev.RunEnd:
        """Return the end with its closing figures and true cause.

        Call `observe` once more afterwards, to collect the other ranks' last reports.
        """
        self._newest = end
        if self._checks is not None:
            self._checks.close()
            self._checks = None
        if self._sampler is not None:
            end = ev.RunEnd(**{**dict(end), "system": self._sampler.closing_figures()})
        if self._relay is None:
            return end
        spent = max(0.0, self._clock() - end.time)
        end = self._relay.close(end, _RANKS_SHARE_OF_THE_END * self._close_seconds - spent)
        if end.system and not self._start.rank:
            ranks = {0: end.system, **self._relay.figures(closing=True)}
            end = ev.RunEnd(**{**dict(end), "system": {**end.system, **self._job_figures(ranks)}})
        return end

    def _alerts(self, found: Iterable[tuple[str, Finding]]) -> list[ev.Event]:
        alerts = []
        for rule, (text, level, step) in found:
            if level != "info" and self._options[rule].stop:
                self._request_stop()
            step = self._newest.step if step is None else step
            if rule in _ABOUT_VALUES and level != "info":
                text += self._layers.about(step)
            if self._relay is None or self._relay.is_news(rule, level, step):
                alerts.append(self._event(ev.Alert, {"rule": rule, "level": level, "text": text, "step": step}))
        return alerts

    def _event(self, kind: type[ev.Event], fields: dict[str, Any]) -> ev.Event:
        newest = self._newest
        time = newest.time if isinstance(newest, ev.RunEnd) else self._clock()
        return kind(**{**place_of(newest), "time": time, **fields})
