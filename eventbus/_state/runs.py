"""Groups attempts into runs. This reads no file and no clock."""

from collections import Counter
from collections.abc import Iterable

from eventbus import events as ev
from eventbus._state.attempts import Attempt, RunRecord, shortened, suffixed
from eventbus._state.identity import decide, decided, has_only, lacks_record, may_carry_on, previews_of
from eventbus._state.settings import fingerprint

_CLOCK_SKEW_SECONDS = 60.0


class Runs:
    def __init__(self, attempts: Iterable[Attempt]) -> None:
        self._in_order: list[RunRecord] = []
        self._attempts: dict[str, Attempt] = {}
        self._by_first: dict[str, RunRecord] = {}
        self._by_id: dict[str, list[RunRecord]] = {}
        self._by_settings: dict[str, dict[RunRecord, None]] = {}
        self._unindexed: list[Attempt] = []
        self.attempts = _in_order(attempts)
        for attempt in self.attempts:
            self._add(attempt)
        self.all = [run for run in self._in_order if run.attempts]
        """In the order of their starts."""
        for run in self.all:
            self._find_parent(run)
            run.settle()
            run.short_id = self._short_id(run)

    def attempt(self, run: str) -> Attempt | None:
        return self._attempts.get(run)

    def with_id(self, id: str) -> list[RunRecord]:
        return [run for run in self._by_id.get(id, ()) if run.attempts]

    def with_settings(self, start: ev.RunStart) -> list[RunRecord]:
        # Indexed only now, since most listings never ask.
        for attempt in self._unindexed:
            self._by_settings.setdefault(fingerprint(attempt.start), {})[attempt.run] = None
        self._unindexed = []
        return [run for run in self._by_settings.get(fingerprint(start), ()) if run.attempts]

    def _add(self, attempt: Attempt) -> None:
        start = attempt.start
        named = self._by_first.get(start.first_attempt or "")
        if start.awaits_step and named is not None and named.attempts and not may_carry_on(attempt, named):
            start = start.model_copy(update={"first_attempt": start.run})
        if start.first_attempt is None or lacks_record(start):
            run = self._decided_now(attempt)
        else:
            run = self._by_first.get(start.first_attempt) or self._new_run(start, start.id or start.run)
        for preview in previews_of(start, self):
            if preview.run is not run:
                preview.run.remove(preview)
                run.add(preview)
        run.add(attempt)
        self._attempts[start.run] = attempt
        self._by_first[start.first_attempt or start.run] = run
        if start.id == start.run != run.id:  # its checkpoints have this id
            self._by_id.setdefault(start.run, []).append(run)
        if attempt.trains:
            self._unindexed.append(attempt)

    def _decided_now(self, attempt: Attempt) -> RunRecord:
        start = attempt.start
        made_no_steps = attempt.status is not None and not attempt.has_steps
        asked = start.model_copy(update={"awaits_step": True}) if made_no_steps else start
        decision = decide(asked, self, lambda other: _spoke_after(other, start))
        if decision.run is not None:
            return decision.run
        run = self._new_run(start, decided(start, decision).id or start.run)
        run.parent = decision.parent
        return run

    def _new_run(self, start: ev.RunStart, id: str) -> RunRecord:
        first = start.first_attempt or start.run
        previews = previews_of(start, self)  # they are about to leave their own run for this one
        taken = {run.unique_id for run in self.with_id(id) if run.name == start.name and not has_only(run, previews)}
        choices = id, suffixed(id, first), f"{id}-{len(self._in_order) + 1}"
        run = RunRecord(id, start.name, first, next(each for each in choices if each not in taken))
        self._in_order.append(run)
        for each in run.ids:
            self._by_id.setdefault(each, []).append(run)
        return run

    def _short_id(self, run: RunRecord) -> str:
        if run.unique_id != run.first_attempt:  # the user gave it
            return run.unique_id
        short = shortened(run.unique_id)
        is_shared = any(each is not run and short in each.own_ids for each in self.with_id(short))
        return run.unique_id if is_shared else short

    def _find_parent(self, run: RunRecord) -> None:
        named = run.first_start.parent_attempt if run.parent_id else None
        if named is not None and (parent := self.attempt(named)) is not None and parent.run is not run:
            run.parent = parent


def distinct_names(runs: list[RunRecord]) -> dict[RunRecord, str]:
    """Each run's name, with a number if an earlier run has that name."""
    labels: dict[RunRecord, str] = {}
    names = {run.shown_name for run in runs}
    uses: Counter[str] = Counter()
    for run in runs:
        name = run.shown_name
        uses[name] += 1
        while uses[name] > 1 and f"{name} ({uses[name]})" in names:
            uses[name] += 1
        labels[run] = name if uses[name] == 1 else f"{name} ({uses[name]})"
    return labels


def _in_order(attempts: Iterable[Attempt]) -> list[Attempt]:
    """By their starts. Within a run their numbers decide, since two hosts' clocks may disagree."""
    latest: dict[object, float] = {}
    times: dict[Attempt, float] = {}
    for attempt in sorted(attempts, key=lambda each: (each.start.number or 0, each.start.time)):
        run = attempt.start.first_attempt or attempt
        times[attempt] = latest[run] = max(attempt.start.time, latest.get(run, 0.0))
    return sorted(times, key=times.__getitem__)


def _spoke_after(earlier: Attempt, start: ev.RunStart) -> bool:
    """Whether the record shows that an attempt was still alive when another began."""
    skew = 0.0 if earlier.start.host == start.host else _CLOCK_SKEW_SECONDS
    return earlier.time > start.time + skew
