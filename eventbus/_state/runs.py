"""Decides which attempts make up one run. The live bus, the file sinks and every command ask this, and so agree."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from eventbus import events as ev
from eventbus._state.attempts import Attempt, Key, RunRecord
from eventbus._support.text import flatten

LONGEST_GAP_IN_A_SWEEP_SECONDS = 600.0
_NO_VALUE = object()


class Runs:
    """Groups attempts into runs. Add them in the order of their starts. This class reads no file or clock."""

    def __init__(self, on_guess: Callable[[Key, str], object] = lambda key, text: None) -> None:
        self._on_guess = on_guess
        self._by_name: dict[str, list[RunRecord]] = {}
        self._in_order: dict[RunRecord, None] = {}
        self._ids: set[str] = set()
        self._by_id: dict[tuple[str, str | None], list[Attempt]] = {}
        """The attempts by name and id, under both their own id and their run's.

        A sweep may have thousands of runs of one name.
        """

    @property
    def all(self) -> list[RunRecord]:
        return list(self._in_order)

    def labels(self) -> dict[RunRecord, str]:
        """Each run's name, with a number if an earlier run has that label."""
        labels: dict[RunRecord, str] = {}
        uses: Counter[str] = Counter()
        for run in self._in_order:
            uses[run.name] += 1
            while uses[run.name] > 1 and f"{run.name} ({uses[run.name]})" in self._by_name:
                uses[run.name] += 1
            labels[run] = run.name if uses[run.name] == 1 else f"{run.name} ({uses[run.name]})"
        return labels

    def add(self, attempt: Attempt, is_going: Callable[[Attempt], bool] = lambda other: False) -> RunRecord:
        """Put an attempt in the run that it continues, or in a new one.

        `is_going` says whether an attempt with no end is alive now. Pass it if you cannot wait for the record to show
        that.
        """

        def is_alive(run: RunRecord) -> bool:
            trainers = (each for each in run.attempts if each.trains)
            return any(each.was_alive_at(attempt) or (each.status is None and is_going(each)) for each in trainers)

        previews = self._previews_of(attempt)
        run = self._continued_by(attempt, is_alive, previews) or next(iter(previews), None)
        for preview in previews:
            if run is not None and preview is not run:
                self.forget(preview)
                self._join(run, preview.attempts)
        return self._join(run or self._new_run(attempt), [attempt])

    def restore(self, attempts: list[Attempt]) -> RunRecord:
        """Add attempts that are already known to be one run."""
        return self._join(self._new_run(attempts[0]), attempts)

    def forget(self, run: RunRecord) -> None:
        if run not in self._in_order:
            return
        self._ids.discard(run.id)
        del self._in_order[run]
        for key in {key for attempt in run.attempts for key in _keys_of(attempt)}:
            self._by_id[key] = [each for each in self._by_id[key] if each.run is not run]
            if not self._by_id[key]:
                del self._by_id[key]
        self._by_name[run.name].remove(run)
        if not self._by_name[run.name]:
            del self._by_name[run.name]

    def candidates_for(self, attempt: Attempt) -> list[RunRecord]:
        """The runs that `attempt` could continue, provided that they are no longer running."""
        start, namesakes = attempt.start, self._by_name.get(attempt.start.name, [])
        if not attempt.may_continue:
            return []
        named = self._runs_with(start.name, start.continues, lambda each: each.run in start.continues)
        found = [run for run in named if run.has_steps]
        # An id that an evaluation made up just before says nothing about the checkpoint that was loaded since.
        is_made_up = any(not run.has_steps and run.attempts[0].start.run == start.id for run in named)
        if not found and attempt.given_id is not None and not is_made_up:
            found = self._runs_with(start.name, [start.id], lambda each: each.id == start.id)
        elif not found and start.step:
            found = [run for run in namesakes if run.trains] or ([] if attempt.trains else namesakes)
        return [run for run in found if not _would_hide_all_of(run, attempt)]

    def _runs_with(self, name: str, ids: Iterable[str | None], fits: Callable[[ev.RunStart], bool]) -> list[RunRecord]:
        """The runs of this name that have an attempt with one of the `ids` that `fits`, oldest first."""
        found = {each.run: None for id in ids for each in self._by_id.get((name, id), ()) if fits(each.start)}
        return [run for run in self._by_name[name] if run in found] if len(found) > 1 else list(found)

    def _previews_of(self, attempt: Attempt) -> list[RunRecord]:
        """Runs with no steps that lead up to this attempt, such as an evaluation before it knew its checkpoint."""
        start = attempt.start

        if not attempt.trains and start.step and not start.continues:
            return []
        if start.id is not None:
            named = self._runs_with(start.name, start.continues, lambda each: each.run in start.continues)
            return [run for run in named if not run.has_steps and run.attempts[-1].start.run in start.continues]

        def leads_to_it(earlier: ev.RunStart) -> bool:
            return earlier.task != "train" and (earlier.host, earlier.pid, earlier.step) == (start.host, start.pid, 0)

        namesakes = self._by_name.get(start.name, [])
        return [run for run in namesakes if leads_to_it(run.attempts[-1].start) and not run.has_steps]

    def _continued_by(
        self, attempt: Attempt, is_alive: Callable[[RunRecord], bool], previews: list[RunRecord]
    ) -> RunRecord | None:
        candidates = [run for run in self.candidates_for(attempt) if run not in previews]
        fits = {run: _fit(attempt, run.main) for run in candidates} if len(candidates) > 1 else {}
        best = [run for run in candidates if not fits or fits[run] == max(fits.values())]
        # If the best fit is a run that is still alive, the attempt is a fork of it, and must not join a poorer match.
        free = [run for run in best if not (attempt.trains and is_alive(run))]
        if not free:
            return None
        chosen = max(reversed(free), key=lambda run: _likelihood(attempt, run.main))
        if len(free) > 1 and attempt.given_id is None:
            self._on_guess(
                attempt.key,
                f"{len(free)} runs named {attempt.start.name!r} fit an attempt from step {attempt.start.step} equally "
                f"well, and it is taken to continue the one with the id {chosen.id}; pass id= to say which it is",
            )
        return chosen

    def _new_run(self, first: Attempt) -> RunRecord:
        start = first.start
        unused = (each for each in (start.id, start.run) if each is not None and each not in self._ids)
        run = RunRecord(next(unused, f"{start.run}-{len(self._in_order) + 1}"), start.name)
        self._ids.add(run.id)
        self._in_order[run] = None
        self._by_name.setdefault(run.name, []).append(run)
        return run

    def _join(self, run: RunRecord, attempts: Iterable[Attempt]) -> RunRecord:
        for attempt in attempts:
            attempt.run = run
            run.attempts.append(attempt)
            for key in _keys_of(attempt):
                self._by_id.setdefault(key, []).append(attempt)
        return run


def _keys_of(attempt: Attempt) -> set[tuple[str, str | None]]:
    return {(attempt.start.name, id) for id in (attempt.start.run, attempt.start.id) if id is not None}


def _would_hide_all_of(run: RunRecord, attempt: Attempt) -> bool:
    """Whether the attempt would repeat every step of the run, and so has to start a new run instead.

    That is so if it trains from where the run began, usually step 0. An attempt that makes no steps may join.
    """
    makes_steps = attempt.trains and (attempt.has_steps or attempt.status is None)
    began = min((each.start.step for each in run.attempts if each.has_steps), default=-1)
    return makes_steps and attempt.start.step <= (began if attempt.given_id is None else min(began, 0))


def last_sitting(in_one_file: list[Attempt]) -> set[RunRecord]:
    """The run that wrote last to a file.

    If it was part of a sweep, whose jobs ran side by side, all the sweep's runs.
    """
    attempts = sorted((each for each in in_one_file if not each.only_looked), key=lambda each: each.began_at)
    sitting: set[RunRecord] = set()
    is_sweep, spoke_at, time = False, -1, -math.inf
    for attempt in attempts:
        overlaps = attempt.began_at <= spoke_at
        # Between two jobs of a sweep there can be a gap, while the next ones start up or wait in the queue.
        if not (
            overlaps
            or attempt.run in sitting
            or (is_sweep and attempt.start.time - time < LONGEST_GAP_IN_A_SWEEP_SECONDS)
        ):
            sitting, is_sweep = set(), False
        sitting.add(attempt.run)
        is_sweep, spoke_at, time = is_sweep or overlaps, max(spoke_at, attempt.spoke_at), max(time, attempt.time)
    return sitting


def _fit(attempt: Attempt, earlier: Attempt) -> tuple[bool, bool, int]:
    """A sort key for how well two attempts match: the same file, then the same scheduler job, then similar settings."""
    job, other_job = (each.start.origin and each.start.origin.job_id for each in (attempt, earlier))
    mine, theirs = _comparable(attempt.settings), _comparable(earlier.settings)
    differences = sum(mine.get(name, _NO_VALUE) != theirs.get(name, _NO_VALUE) for name in mine.keys() | theirs.keys())
    return attempt.source == earlier.source, bool(job) and job == other_job, -differences


def _comparable(settings: dict[str, Any]) -> dict[str, Any]:
    """Flatten settings into numbers and strings, since a record such as TensorBoard's holds nothing else."""
    return {name: value if isinstance(value, int | float) else str(value) for name, value in flatten(settings).items()}


def _likelihood(attempt: Attempt, earlier: Attempt) -> tuple[bool, ...]:
    """A sort key that breaks ties of `_fit`. If these tie too, the newest run wins.

    It prefers an earlier attempt that reached the step at which `attempt` starts, then one that had more to do, and
    then one that stopped at exactly that step.
    """
    reached, stopped_there = earlier.step >= attempt.start.step, earlier.step == attempt.start.step
    if attempt.given_id is not None:  # a job that started over with its id has left the earlier run behind
        return (reached,)
    return reached, stopped_there or (attempt.trains and earlier.status != "finished"), stopped_there
