"""Decides which run an attempt belongs to.

A session asks once, and writes the answer into its `RunStart`. Readers ask only for an attempt that has no answer.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from eventbus import events as ev
from eventbus._state.attempts import Attempt, RunRecord, suffixed
from eventbus._state.settings import fingerprint, names_other_weights
from eventbus.events import WENT_WELL


class Known(Protocol):
    """The runs that began before the attempt. Lists go from the oldest."""

    def attempt(self, run: str) -> Attempt | None: ...
    def with_id(self, id: str) -> list[RunRecord]: ...
    def with_settings(self, start: ev.RunStart) -> list[RunRecord]: ...


class Decision(NamedTuple):
    """With neither a run nor a parent, the attempt begins a new run."""

    run: RunRecord | None = None
    parent: Attempt | None = None
    rivals: int | None = None
    """Set if the attempt resumes something and nothing says what: how many runs it could be."""
    drops_id: bool = False
    """Whether the id that it came with is its parent's."""
    parents: Sequence[RunRecord] = ()
    """Set if it is a branch and nothing says of what: the runs with its id that it could be of."""


def has_id(start: ev.RunStart) -> bool:
    """Whether the user or a checkpoint gave it. Otherwise the attempt's own id stands in."""
    return start.id not in (None, start.run)


def may_carry_on(attempt: Attempt, run: RunRecord) -> bool:
    """Whether an attempt that has not learnt its step can count as the run's. It may as well be a start from 0."""
    if attempt.has_steps or attempt.status == "finished":  # then it only evaluated
        return True
    if run.main.status == "finished":
        return False
    return attempt.start.is_starting or fingerprint(attempt.start) == fingerprint(run.main.start)


def lacks_record(start: ev.RunStart) -> bool:
    """Whether it resumes a run whose earlier attempts it could not find, as in a new container."""
    return start.first_attempt == start.run and start.step > 0 and has_id(start) and start.parent is None


def previews_of(start: ev.RunStart, known: Known) -> list[Attempt]:
    """The attempts that led up to this one without knowing their run, and so belong to whichever it does."""
    found: dict[Attempt, None] = {}
    unseen = list(start.continues)
    while unseen:
        each = known.attempt(unseen.pop())
        if each is not None and each.is_preview and each not in found:
            found[each] = None
            unseen += each.start.continues
    return list(reversed(found))


def has_only(run: RunRecord, previews: list[Attempt]) -> bool:
    return all(each in previews for each in run.attempts)


def decide(
    start: ev.RunStart,
    known: Known,
    is_alive: Callable[[Attempt], bool],
    *,
    is_id_given: bool = False,
    is_step_told: bool = True,
) -> Decision:
    """`is_id_given` says that the id comes from the user, and not from a checkpoint.

    Without `is_step_told`, the start's step is only the one before the first that was logged.
    """
    previews = previews_of(start, known)
    saver = next((each for each in map(known.attempt, start.continues) if each and not each.is_preview), None)
    # An id that a preview made up says nothing about the checkpoint that was loaded since.
    id = start.id if has_id(start) and all(each.start.run != start.id for each in previews) else None
    with_id = [] if id is None else [run for run in known.with_id(id) if not has_only(run, previews)]
    with_id = [run for run in with_id if id in run.own_ids or _may_have_saved(run, start, saver)]
    namesakes = [run for run in namesakes_among(with_id, start) if id in run.own_ids or saver or _fits(run, start)]
    unused = [each.run for each in previews if has_only(each.run, previews) and each.run.name == start.name]
    if start.origin is not None and start.origin.source is not None:  # a worker may log before the training does
        unused += [run for run in namesakes if not run.trains and _source_of(run.main.start) == _source_of(start)]
    # A resume must not pass for part of its previews' run, or no reader could join it to the run that it resumes.
    new_run = Decision(unused[-1] if unused and not start.step else None)

    if not start.step and start.task == "train" and not start.awaits_step:
        return new_run
    if saver is not None and not is_id_given and start.id in (*saver.run.ids, saver.start.id):
        return _from_checkpoint(start, saver, is_alive)
    if saver is not None and saver.run in namesakes:
        if _is_superseded(saver, start):
            return Decision(parent=saver)  # it keeps the id, which the job will pass again when it is requeued
        return _unless_alive(start, saver.run, is_alive)
    if saver is not None and not namesakes:
        return Decision(parent=saver)
    if namesakes:
        run = meant_among(namesakes, start)
        if is_step_told and (undone := _undone_saver(run, start)) is not None:
            return Decision(parent=undone)
        return _unless_alive(start, run, is_alive)
    if not start.step:
        return new_run
    if id is None:
        return _from_settings(start, known, is_alive)
    return _branch_among(with_id, id, start.step) if with_id else new_run


def _may_have_saved(branch: RunRecord, start: ev.RunStart, saver: Attempt | None) -> bool:
    """For a start under the id of the branch's parent. From the parent's own checkpoint, it is another branch."""
    if saver is not None:
        return saver.run is branch
    return start.task != "train" or not start.step or start.step > branch.parent_step


def _fits(branch: RunRecord, start: ev.RunStart) -> bool:
    """Its parent's id does not say that a start continues it, so it has to fit as for a start with no id."""
    if start.task != "train" or not start.step:
        return True
    return fingerprint(branch.first_start) == fingerprint(start) and could_go_on_from(branch, start.step)


def _branch_among(with_id: list[RunRecord], id: str, step: int) -> Decision:
    """The parent is the run whose own id it is, unless a branch that began under that id has come nearer the step."""

    def fit(run: RunRecord) -> tuple[int, bool]:
        return min(run.step, step), id in run.own_ids

    best_fit = max(map(fit, with_id))
    fittest = [run for run in with_id if fit(run) == best_fit]
    if len(fittest) > 1:
        return Decision(parents=fittest)
    base = fittest[0].base_at(step)
    only_began_there = base is not None and base.known_from == step
    return Decision(parent=None if only_began_there else base)


def namesakes_among(with_id: list[RunRecord], start: ev.RunStart) -> list[RunRecord]:
    """The runs of its name. The trials of one job share a name and an id, and are told apart by their loggers."""
    named = [run for run in with_id if run.name == start.name]
    if start.origin is None or start.origin.source is None:
        return named
    origins = {run: run.main.start.origin or ev.Origin() for run in named}
    if same := [run for run in named if origins[run].source == start.origin.source]:
        return same
    # A logger's folder may have the time in its name, so a job that was started again has a new one.
    return [
        run for run in named if origins[run].launch != start.origin.launch or run.main.status not in (None, *WENT_WELL)
    ]


def meant_among(namesakes: list[RunRecord], start: ev.RunStart) -> RunRecord:
    """Of runs that share a name and an id, as a job's folds do: the newest with steps, and with its settings if any."""
    trained = [run for run in namesakes if run.chain] or namesakes
    if len(trained) == 1:
        return trained[0]
    return ([run for run in trained if fingerprint(run.main.start) == fingerprint(start)] or trained)[-1]


def decided(start: ev.RunStart, decision: Decision) -> ev.RunStart:
    """The start, with the decision written into it."""
    run, parent = decision.run, decision.parent
    if run is not None:
        first = run.first_start
        branch = {"parent": first.parent, "parent_attempt": first.parent_attempt}
        return start.model_copy(update={"id": run.id, "first_attempt": run.first_attempt, **branch})
    fields = {"id": start.id or start.run, "first_attempt": start.run, "parent": None, "parent_attempt": None}
    if parent is not None:
        fields |= {"parent": parent.run.unique_id, "parent_attempt": parent.start.run}
        takes_its_place = parent.run.name == start.name and start.id in parent.run.own_ids
        # Otherwise their checkpoints would look alike. An id that has been written stays.
        if start.id in parent.run.ids and not takes_its_place and start.first_attempt is None:
            fields["id"] = suffixed(str(start.id), start.run)
    if decision.drops_id or decision.rivals is not None:
        fields["id"] = start.run
    return start.model_copy(update=fields)


def _from_checkpoint(start: ev.RunStart, saver: Attempt, is_alive: Callable[[Attempt], bool]) -> Decision:
    """Trainers save when they are asked to stop. So to go back in a stopped run is a choice, as in a finished one."""
    run = saver.run
    would_undo = start.task == "train" and run.main.status in WENT_WELL and run.step > start.step
    if run.name != start.name or would_undo or _is_superseded(saver, start):
        return Decision(parent=saver, drops_id=True)
    return _unless_alive(start, run, is_alive)


def _is_superseded(saver: Attempt, start: ev.RunStart) -> bool:
    """Whether it trains from a checkpoint that the run's curves no longer lead to, as the run has since gone back."""
    later = saver.run.attempts[saver.run.attempts.index(saver) + 1 :]
    return start.task == "train" and any(each.has_steps and each.start.step < start.step for each in later)


def _undone_saver(run: RunRecord, start: ev.RunStart) -> Attempt | None:
    """The attempt that made the start's step, if the run has since gone back and is known to have ended short of it."""
    if start.task != "train" or not run.chain:
        return None
    last = run.chain[-1]
    counts_each_step = last.first_step == last.start.step + 1
    if last.status is None or not counts_each_step or start.step <= last.step + 1:  # it may save, and then report
        return None
    made_it = (each for each in reversed(run.attempts) if each.has_steps and each.start.step < start.step <= each.step)
    return next(made_it, None)


def _from_settings(start: ev.RunStart, known: Known, is_alive: Callable[[Attempt], bool]) -> Decision:
    runs = [run for run in known.with_settings(start) if could_go_on_from(run, start.step)]
    runs = [run for run in runs if not names_other_weights(start, run.first_start)]
    for trait in (_job_of, _command_of):
        if trait(start):
            runs = [run for run in runs if trait(run.main.start) == trait(start)] or runs
    if len(runs) != 1:
        return Decision(rivals=len(runs))
    return _unless_alive(start, runs[0], is_alive)


def could_go_on_from(run: RunRecord, step: int) -> bool:
    """For a resume with no id. A run that ended far short of the step is unlikely to have saved its checkpoint."""
    if run.base_at(step) is None:
        return False
    if run.main.status == "finished":
        return run.step == step
    # A killed run's record lacks its last steps, and a program may log less often than it saves.
    return any(each.status is None or 2 * each.step >= step for each in run.attempts)


def _source_of(start: ev.RunStart) -> object:
    return start.origin and (start.origin.launch, start.origin.source)


def _job_of(start: ev.RunStart) -> object:
    return start.origin and start.origin.job_id


def _command_of(start: ev.RunStart) -> object:
    return start.origin and start.origin.command


def _unless_alive(start: ev.RunStart, run: RunRecord, is_alive: Callable[[Attempt], bool]) -> Decision:
    is_led_up_to = run.main.start.run in start.continues and run.main.is_preview
    if start.task == "train" and run.trains and not is_led_up_to and is_alive(run.main):
        return Decision(parent=run.base_at(start.step) or run.main, drops_id=True) if start.step else Decision()
    return Decision(run)
