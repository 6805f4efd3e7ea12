"""Gets an attempt's fold, and its past, with as little reading as the summaries allow."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from time import monotonic
from typing import NamedTuple

from eventbus._record import summaries
from eventbus._record.cursor import Cursor
from eventbus._record.ledgers import Ledgers
from eventbus._record.marks import last_mark
from eventbus._record.source import Source
from eventbus._record.summaries import Part
from eventbus._state.account import Account
from eventbus._state.attempts import Attempt, Key, kept_part
from eventbus._state.figures import Figures
from eventbus._state.fold import RunFold
from eventbus._state.rows import Item
from eventbus._state.saved import Past, Recent, Saved

_BYTES_WORTH_CACHING = 2**14
_SECONDS_BETWEEN_SAVES = 60.0
_MOST_CUTS = 16


class Folded(NamedTuple):
    """A fold, and a cursor that stands after its last event."""

    fold: RunFold
    cursor: Cursor


class _Cut(NamedTuple):
    """What a run had come to at some step."""

    figures: Figures
    recent: Recent


class Folds:
    def __init__(self, *, may_reread: bool = True) -> None:
        """`may_reread` is as for `Ledgers`. A job that starts has no time for that."""
        self._ledgers = Ledgers(may_reread=may_reread)
        self._growing: dict[Key, tuple[object, Folded]] = {}
        self._cuts: dict[object, _Cut] = {}
        self._unsaved: set[Source] = set()
        self._saved_at: dict[str, float] = {}

    def figures_of(self, attempt: Attempt) -> RunFold:
        """For a listing. Its curves and results may be missing."""
        source, part = attempt.parts[0]
        grounds, folded = self._growing.pop(attempt.key, (None, None))
        if folded is None or grounds != (part, attempt.start, attempt.lineage):
            folded = self._restored(attempt, part, part) or Folded(
                RunFold(attempt.start, self._scores_before(attempt)), Cursor()
            )
        if _catch_up(folded, attempt) and len(attempt.parts) == 1:
            is_stale = part.fold is None or part.fold.lineage != attempt.lineage
            if part.end.offset - (part.begin if is_stale else part.folded_to).offset > _BYTES_WORTH_CACHING:
                self._unsaved.add(source)
            part.fold, part.folded_to = replace(folded.fold.save(), recent=None), part.end
        if attempt.status is None or len(attempt.parts) > 1:
            self._growing[attempt.key] = (part, attempt.start, attempt.lineage), folded
        return folded.fold

    def keep_in_cache(self) -> None:
        """Spare the next listing what this one had to read."""
        for source in list(self._unsaved):
            saved_at = self._saved_at.get(source.path)
            if saved_at is None or not source.is_open or monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                source.keep_in_cache()
                self._unsaved.remove(source)
                self._saved_at[source.path] = monotonic()

    def whole(self, attempt: Attempt) -> Folded:
        """With its curves and results. It is the caller's own."""
        folded = self._from_writers_summary(attempt) or Folded(RunFold(attempt.start, self.past_of(attempt)), Cursor())
        _catch_up(folded, attempt)
        self._ledgers.keep(attempt, folded.fold.ledger.copy())
        folded.fold.progress.ledger = self._ledgers.of(attempt)
        return folded

    def account_of(self, attempt: Attempt) -> Account:
        """Of its run, up to the attempt's last sign of life."""
        self._ledgers.keep(attempt, self.figures_of(attempt).ledger.copy())
        return self._ledgers.of(attempt).life(attempt.start, attempt.time)

    def _from_writers_summary(self, attempt: Attempt) -> Folded | None:
        source, part = attempt.parts[0]
        stored = None
        if source.has_writers_summary:
            with contextlib.suppress(OSError):
                stored = summaries.load_with_recent(source.read_summary() or b"")
        if stored is None or stored.key != part.key:
            return None
        return self._restored(attempt, part, stored)

    def _restored(self, attempt: Attempt, part: Part, stored: Part) -> Folded | None:
        if len(attempt.parts) > 1 or stored.fold is None or stored.fold.lineage != attempt.lineage:
            return None
        cursor = Cursor.at(part, stored.folded_to, stored.last if stored.folded_to >= stored.end else None)
        return Folded(RunFold(attempt.start, _bare_past(attempt), stored.fold), cursor)

    def past_of(self, attempt: Attempt) -> Past:
        past = self._scores_before(attempt)
        past.account = self._ledgers.before(attempt)
        return past

    def _scores_before(self, attempt: Attempt) -> Past:
        """Its past without the account, which a listing has no use for."""
        # A loop and not recursion, since a run may have been resumed thousands of times.
        unread: list[Attempt] = []
        cut, later = None, attempt
        while (earlier := _led_up_to_by(later)) is not None and len(unread) < 100_000:
            if (cut := self._known_cut(earlier, later.start.step)) is not None:
                break
            unread.append(later)
            later = earlier
        past = _past_with(later, cut)
        for successor in reversed(unread):
            fold = RunFold(later.start, past)
            _apply_until(fold, self._ledgers.overhear(later, Cursor().items(later)), successor.start.step)
            cut = self._keep_cut(later, successor.start.step, fold.scores.figures, fold.save())
            later, past = successor, _past_with(successor, cut)
        return past

    def _known_cut(self, attempt: Attempt, step: int) -> _Cut | None:
        if (cut := self._cuts.get(_cut_key(attempt, step))) is not None:
            return cut
        if (folded := self._from_writers_summary(attempt)) is None:
            return None
        _catch_up(folded, attempt)
        self._ledgers.keep(attempt, folded.fold.ledger.copy())
        saved = folded.fold.save()
        if attempt.step <= step:
            return self._keep_cut(attempt, step, saved.figures, saved)
        source, part = attempt.parts[0]
        if (mark := last_mark(source.path, step)) is None or mark.place > part.end:
            return None
        fold = RunFold(attempt.start, replace(_bare_past(attempt), figures=mark.figures))
        for items in Cursor.at(part, mark.place).read(attempt):
            _apply_until(fold, items, step)
            if items[-1].step > step and not saved.progress.has_late_values:
                break
        return self._keep_cut(attempt, step, fold.scores.figures, saved)

    def _keep_cut(self, attempt: Attempt, step: int, figures: Figures, whole: Saved) -> _Cut:
        # A checkpoint's file that was written again after the step no longer holds what it held before.
        checkpoints = {path: each for path, each in whole.figures.checkpoints.items() if each.step <= step}
        overwritten = tuple(each for each in whole.figures.overwritten if each.step <= step)
        figures = replace(figures, checkpoints=checkpoints, overwritten=overwritten)
        cut = _Cut(figures, (whole.recent or Recent()).until(step))
        self._cuts[_cut_key(attempt, step)] = cut
        if len(self._cuts) > _MOST_CUTS:
            del self._cuts[next(iter(self._cuts))]
        return cut


def _cut_key(attempt: Attempt, step: int) -> object:
    return attempt.key, attempt.lineage, attempt.time, step


def _led_up_to_by(attempt: Attempt) -> Attempt | None:
    if not attempt.trains or not attempt.start.step:
        return None
    return attempt.base or attempt.run.parent


def _bare_past(attempt: Attempt) -> Past:
    past = Past(attempt.run.id, attempt.run.first_attempt, seconds=attempt.seconds_before, lineage=attempt.lineage)
    past.reached, past.known_from = attempt.reached_before, attempt.known_from
    if (before := attempt.main_before) is not None and before.trains:
        past.status, past.goal = before.status or "unknown", attempt.goal_before
    if not attempt.trains:
        past.seconds = 0.0
    return past


def _past_with(attempt: Attempt, cut: _Cut | None) -> Past:
    past = _bare_past(attempt)
    if cut is not None and attempt.base is not None:
        past.figures, past.recent = cut
    elif cut is not None:  # a branch is drawn from its parent's curves, and judged by its own values
        past.recent = Recent(cut.recent.training_curves, cut.recent.evaluated_curves)
    return past


def _catch_up(folded: Folded, attempt: Attempt) -> bool:
    """Returns whether there was anything new."""
    had_more = folded.cursor.has_more(attempt)
    for item in folded.cursor.items(attempt):
        folded.fold.apply(item)
    return had_more


def _apply_until(fold: RunFold, items: Iterable[Item], step: int) -> None:
    for item in items:
        if (kept := kept_part(item, step)) is not None:
            fold.apply(kept)
