"""What docs/runs.md promises, said as plainly as possible. It keeps every value, and reads no file."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Value(NamedTuple):
    step: int
    name: str
    value: float
    """No two are the same, so it shows who logged it."""


@dataclass(eq=False, repr=False)
class Attempt:
    name: str
    lr: int
    start: int = 0
    trains: bool = True
    given_id: str | None = None
    saver: "Attempt | None" = None
    """The attempt that its checkpoint names."""
    previews: list["Attempt"] = field(default_factory=list)
    id: str = ""
    run: "Run" = None
    base: "Attempt | None" = None
    """The attempt of its run that it goes on from."""
    awaits_step: bool = False
    is_step_told: bool = True
    goes_on: bool = False
    """Whether it began at its run's last step."""
    is_short: bool = False
    """Whether the run had steps, and so for all we know more to make."""
    apart_from: "Run | None" = None
    """The run that it joins if it turns out only to evaluate."""
    status: str = "running"
    steps: list[int] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    superseded: set[Value] = field(default_factory=set)
    is_undone: bool = False
    """A later attempt went back to before its start."""
    saved: dict[str, tuple[int, list[Value]]] = field(default_factory=dict)
    """By path: the step, and the values that came before."""

    @property
    def step(self):
        return max([self.start, *self.steps])

    @property
    def only_looked(self):
        return not self.trains or (self.is_short and not self.steps and self.status == "finished")

    @property
    def counts(self):
        """Whether its values are among those that give the run's best."""
        return not self.is_undone and bool(self.steps or (self.goes_on and not self.only_looked))

    @property
    def known_from(self):
        if self.base is not None:
            return self.base.known_from
        return 0 if self.run.parent else self.start

    def values_until(self, step, *, with_parents=False):
        before = self.base or (self.run.parent if with_parents else None)
        earlier = before.values_until(min(step, self.start), with_parents=with_parents) if before else []
        return earlier + [each for each in self.values if each.step <= step]

    def checkpoints(self):
        """A file holds what was saved to it last."""
        earlier = self.base.checkpoints() if self.base else {}
        return {path: each for path, each in earlier.items() if each[0] <= self.start} | self.saved


@dataclass(eq=False, repr=False)
class Run:
    name: str
    given_id: str | None
    first: Attempt
    parent: Attempt | None = None
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def id(self):
        if self.is_under_parents_id:
            return f"{self.given_id}-{self.first.id[:6]}"
        return self.given_id or self.first.id

    @property
    def is_under_parents_id(self):
        parent = self.parent and self.parent.run
        if not (parent and self.given_id and parent.answers_to(self.given_id)):
            return False
        return (parent.name, parent.id) != (self.name, self.given_id)

    def answers_to(self, id):
        return id in (self.id, self.given_id)

    @property
    def trainings(self):
        return [each for each in self.attempts if not each.only_looked]

    @property
    def main(self):
        return (self.trainings or self.attempts)[-1]

    @property
    def last(self):
        """The attempt at the end of its curves."""
        return next((each for each in reversed(self.attempts) if each.counts), None)

    @property
    def step(self):
        return self.last.step if self.last and not self.main.steps else self.main.step

    @property
    def first_step(self):
        return min(each.steps[0] for each in self.attempts if each.steps and not each.is_undone)

    @property
    def parent_step(self):
        """A branch that went back to before its own start has that much less of its parent."""
        return min(each.start for each in self.attempts if each.steps or each is self.first)

    def at(self, step):
        return next((each for each in reversed(self.attempts) if step and each.counts and each.start <= step), None)

    @property
    def first_training(self):
        return next(each for each in self.attempts if each.start or each.steps)

    def could_go_on_from(self, step):
        if not self.at(step) or (self.main.status == "finished" and self.step != step):
            return False
        return any(each.status in ("running", "dead") or 2 * each.step >= step for each in self.attempts)

    def judged(self):
        return (self.last or self.main).values_until(float("inf"))

    def kept(self):
        return [value for each in self.attempts for value in each.values if value not in each.superseded]

    def drawn(self):
        inherited = self.parent.values_until(self.parent_step, with_parents=True) if self.parent else []
        own = [value for each in self.trainings for value in each.values if value not in each.superseded]
        return inherited + own

    def best_checkpoints(self):
        """Each is judged by the last result at its step before it was saved, or else by the first one after."""
        judged = {}
        for path, (step, before) in (self.last or self.main).checkpoints().items():
            results = [each for each in (*before[::-1], *self.judged()) if (each.name, each.step) == ("val/loss", step)]
            if results:
                judged[path] = results[0].value
        return [path for path in judged if judged[path] == min(judged.values())] or [None]


def best_of(values):
    return min(((each.value, each.step) for each in values if each.name == "val/loss"), default=None)


class World:
    def __init__(self):
        self.attempts, self._runs = [], []
        self.warnings = 0
        """How often a resume had to start a new run, for want of anything to go by."""

    @property
    def runs(self):
        return sorted((run for run in self._runs if run.attempts), key=lambda run: self.attempts.index(run.first))

    def listed_id(self, run):
        is_first = run is next(each for each in self.runs if (each.name, each.id) == (run.name, run.id))
        return run.id if is_first else f"{run.id}-{run.first.id[:6]}"

    def begin(self, attempt):
        self.attempts += [*attempt.previews, attempt]
        is_untold = attempt.trains and not attempt.start
        attempt.awaits_step = is_untold and self._newest_trained(attempt) is not None
        self._place(attempt)

    def step(self, attempt, step):
        if attempt.awaits_step:
            for each in (*attempt.previews, attempt):
                each.run.attempts.remove(each)
            its_first = self._newest_trained(attempt).first_step
            attempt.start, attempt.awaits_step = step - 1 if step > its_first else 0, False
            attempt.is_step_told = False
            self._place(attempt)
        if not attempt.steps:
            for earlier in attempt.run.attempts[: attempt.run.attempts.index(attempt)]:
                earlier.is_undone |= earlier.start > attempt.start
                earlier.superseded |= {
                    each for each in earlier.values if earlier.is_undone or each.step > attempt.start
                }
        attempt.steps.append(step)

    def has_made(self, attempt, step):
        """Whether results at this step only add to the run whose id the attempt has."""
        run = self._newest_trained(attempt)
        return (
            attempt.awaits_step and run in (attempt.run, attempt.apart_from) and run.first_step < step <= run.last.step
        )

    def _namesakes(self, attempt):
        def fits(run):
            if run.id == attempt.given_id or attempt.saver or not (attempt.trains and attempt.start):
                return True
            return run.first_training.lr == attempt.lr and run.could_go_on_from(attempt.start)

        return [run for run in self._with_id(attempt) if run.name == attempt.name and fits(run)]

    def _with_id(self, attempt):
        """Under its parent's id, a branch counts only for a checkpoint that can be its own."""

        def may_be_its_own(branch):
            if attempt.saver is not None:
                return attempt.saver.run is branch
            return not attempt.trains or not attempt.start or attempt.start > branch.parent_step

        runs = [run for run in self.runs if attempt.given_id and run.answers_to(attempt.given_id)]
        return [run for run in runs if run.id == attempt.given_id or may_be_its_own(run)]

    def _newest_trained(self, attempt):
        trained = [run for run in self._namesakes(attempt) if run.last]
        return next(reversed([run for run in trained if run.main.lr == attempt.lr] or trained), None)

    def _place(self, attempt):
        (run, parent), id = self._decide(attempt), attempt.given_id
        if run is not None and attempt.trains and run.main.trains and run.main.status == "running":
            run, parent = None, (run.at(attempt.start) or run.main) if attempt.start else None
            id = None if parent else id
        if run is None:
            is_begun_by_preview = attempt.previews and not attempt.start and not self._namesakes(attempt)
            run = Run(attempt.name, id, attempt.previews[0] if is_begun_by_preview else attempt, parent)
            self._runs.append(run)
        attempt.base = run.at(attempt.start) if attempt.trains else None
        attempt.goes_on = run.last is not None and attempt.start >= run.last.step
        reached = [each.step for each in (run.last, *run.trainings[-1:]) if each]
        attempt.is_short = max(reached, default=0) > 0
        attempt.apart_from = None
        if attempt.awaits_step and run.attempts and (run.main.status == "finished" or run.main.lr != attempt.lr):
            attempt.apart_from, run = run, Run(attempt.name, run.id, attempt)
            self._runs.append(run)
        self._join(run, attempt)

    def end(self, attempt, status):
        attempt.status = status
        if status == "finished" and attempt.apart_from is not None:
            attempt.run.attempts.clear()
            self._join(attempt.apart_from, attempt)

    def _join(self, run, attempt):
        for each in (*attempt.previews, attempt):
            each.run = run
            run.attempts.append(each)
        run.attempts.sort(key=self.attempts.index)

    def _decide(self, attempt):
        """The run that it continues, or else the attempt that it branches from."""
        saver, step, namesakes = attempt.saver, attempt.start, self._namesakes(attempt)
        if not step and attempt.trains and not attempt.awaits_step:
            return None, None
        later = saver.run.attempts[saver.run.attempts.index(saver) + 1 :] if saver else []
        has_gone_back = attempt.trains and any(each.steps and each.start < step for each in later)
        if saver is not None and saver.run in namesakes:
            return (None, saver) if has_gone_back else (saver.run, None)
        if namesakes:
            run = self._newest_trained(attempt) or namesakes[-1]
            last, made_it = run.last, [each for each in run.attempts if each.steps and each.start < step <= each.step]
            counts_each_step = last is not None and last.steps[:1] == [last.start + 1]
            fell_short = counts_each_step and last.status not in ("running", "dead") and last.step + 1 < step
            if attempt.trains and attempt.is_step_told and fell_short and made_it:
                return None, made_it[-1]
            return run, None
        if saver is not None:
            run = saver.run
            ended_well_beyond = run.main.status in ("finished", "stopped") and run.step > step
            is_renamed = attempt.name != run.name or attempt.given_id is not None
            if is_renamed or has_gone_back or (attempt.trains and ended_well_beyond):
                return None, saver
            return run, None
        if attempt.given_id is not None:
            fits = {run: (min(run.step, step), run.id == attempt.given_id) for run in self._with_id(attempt)}
            others = [run for run in fits if fits[run] == max(fits.values())]
            is_unknown = step > 0 and len(others) > 1
            self.warnings += is_unknown
            parent = others[-1].at(step) if others and not is_unknown else None
            return None, parent if parent and parent.known_from != step else None
        alike = [
            run
            for run in self.runs
            if run.name == attempt.name and any(each.trains and each.lr == attempt.lr for each in run.attempts)
            if run.could_go_on_from(step)
        ]
        self.warnings += len(alike) != 1 and attempt.trains
        return alike[0] if len(alike) == 1 else None, None
