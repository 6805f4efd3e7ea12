"""Opens an attempt's record: decides which run it belongs to, takes its file, and reads what it goes on from."""

import contextlib
import errno
import itertools
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from eventbus import events as ev
from eventbus._record.attempt_file import AttemptFile
from eventbus._record.catalog import file_of, quiet_catalog
from eventbus._record.folders import (
    attempt_path,
    folder_of_run,
    folders_with_ids,
    folders_with_settings,
)
from eventbus._record.folds import Folds
from eventbus._record.liveness import is_alive, process_lives
from eventbus._record.timing import HEARTBEAT_SECONDS
from eventbus._state.attempts import Attempt, RunRecord, suffixed
from eventbus._state.identity import Decision, decide, decided, has_id, meant_among, namesakes_among
from eventbus._state.runs import Runs
from eventbus._state.saved import Past
from eventbus._state.steps_made import StepsMade
from eventbus._support.warn import warn
from eventbus._view.paths import spare_folder

_SECONDS_FOR_A_SIGN = HEARTBEAT_SECONDS + 3
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TRIES_FOR_A_NUMBER, _SECONDS_BETWEEN_TRIES = 20, 0.05

_own_trials: dict[Path, str] = {}
"""The folders that this process has made for its loggers. A sweep under one id need not read them at each trial."""


@dataclass
class Opened:
    start: ev.RunStart
    """With the decision in it."""
    past: Past | None = None
    root: Path | None = None
    file: AttemptFile | None = None
    related: list[Path] = field(default_factory=list)
    """The folders of the attempts that lead up to this one."""
    steps_made: StepsMade = field(default_factory=StepsMade)
    """Set while it awaits its step."""


class Opening:
    def __init__(self, start: ev.RunStart, ids: Sequence[str], now: float, *, is_id_given: bool) -> None:
        """`ids` has those of the runs that the start's `continues` are of."""
        self._asked, self._now, self._is_id_given = start, now, is_id_given
        self._ids = [*ids, str(start.id)] if has_id(start) else list(ids)
        self._alive_elsewhere: set[str] = set()

    def open(self, root: Path, url: str | None = None) -> Opened:
        """If no place can be written, the attempt stays undecided, for its readers to place.

        `url` is the store that the folder is sent to, and that has the attempts of other machines.
        """
        if url is not None:
            from eventbus._record.stores.fetching import fetch_candidates

            self._alive_elsewhere = fetch_candidates(url, root, self._asked, self._ids)
        try:
            return self._open_in(root)
        except OSError as error:
            cause, is_full = f"{root} cannot be written ({error.strerror})", error.errno in _NO_ROOM
        try:
            opened = self._open_in(spare_folder(root))
        except (OSError, RuntimeError):  # the second if the user has no home
            outcome = "recorded only once there is room" if is_full else "not recorded"
            warn(f"{cause}, nor can your data folder, so this run is {outcome}")
            return Opened(self._asked, root=root if is_full else None)
        warn(f"{cause}, so this run is recorded in {opened.root}")
        return opened

    def _open_in(self, root: Path) -> Opened:
        for tries in itertools.count():
            self._look_in(root)
            start, is_untold = self._asked, self._asked.task == "train" and not self._asked.step
            if is_untold and self._is_id_given and self._trained_namesake() is not None:
                start = start.model_copy(update={"awaits_step": True})
            decision = self._decide(root, start)
            start = decided(start, decision)
            folder = self._folder_for(root, start, decision)
            number = self._next_number(decision) + max(0, tries - _TRIES_FOR_A_NUMBER)
            start = start.model_copy(update={"number": number})
            with contextlib.suppress(FileExistsError):
                file = AttemptFile(attempt_path(folder, number), start, self._now)
                break
            time.sleep(_SECONDS_BETWEEN_TRIES)  # another job has just taken the run, and is about to say so
        if start.origin is not None and start.origin.source is not None and decision.run is None:
            _own_trials[folder] = start.origin.source
        if decision.run is not None:
            with contextlib.suppress(OSError):
                os.utime(root)  # whoever follows the record sees that at once
        self._tell(decision, start)
        return self._opened(root, start, file)

    def revise(self, opened: Opened, first_step: int) -> Opened:
        """Decide for an attempt that awaited its step. It begins afresh if it would repeat the run's every step."""
        assert opened.root is not None
        self._look_in(opened.root)
        run = self._trained_namesake()
        step = first_step - 1 if run is not None and first_step > _first_step_of(run) else 0
        start = self._asked.model_copy(update={"step": step})
        start = decided(start, decision := self._decide(opened.root, start, is_step_told=False))
        has_moved = start.first_attempt != opened.start.first_attempt
        number = self._next_number(decision) if has_moved else opened.start.number
        self._tell(decision, start)
        return self._opened(opened.root, start.model_copy(update={"number": number}), opened.file)

    def _look_in(self, root: Path, more: Sequence[Path] = ()) -> None:
        start = self._asked
        folders = [*folders_with_ids(root, self._ids), *more]
        if (source := start.origin and start.origin.source) and not start.continues:
            folders = [each for each in folders if _own_trials.get(each, source) == source]
        self._catalog = quiet_catalog(folders)
        self._others = [each for each in self._catalog.known.attempts if each.start.run != start.run]
        self._known = Runs(self._others)

    def _trained_namesake(self) -> RunRecord | None:
        runs = [run for run in namesakes_among(self._known.with_id(str(self._asked.id)), self._asked) if run.chain]
        return meant_among(runs, self._asked) if runs else None

    def _decide(self, root: Path, start: ev.RunStart, *, is_step_told: bool = True) -> Decision:
        decision = decide(
            start, self._known, self._is_still_alive, is_id_given=self._is_id_given, is_step_told=is_step_told
        )
        if decision.rivals is None:
            return decision
        self._look_in(root, folders_with_settings(root, start))
        return decide(start, self._known, self._is_still_alive)

    def _is_still_alive(self, attempt: Attempt) -> bool:
        """A resume cannot sit out the two minutes that readers give a silent job, so it waits for one heartbeat."""
        if attempt.start.run in self._alive_elsewhere:
            return True
        if attempt.status is not None or process_lives(attempt.start) is not None:
            return is_alive(attempt, time.time())
        last_line = attempt.time
        deadline = min(time.time(), max(last_line, os.path.getmtime(file_of(attempt)))) + _SECONDS_FOR_A_SIGN
        while attempt.time == last_line and attempt.status is None and time.time() < deadline:
            time.sleep(0.1)
            self._catalog.refresh()
        # If it has finished meanwhile, we did not come to carry it on.
        return attempt.time != last_line and (attempt.status == "finished" or is_alive(attempt, time.time()))

    def _folder_for(self, root: Path, start: ev.RunStart, decision: Decision) -> Path:
        if decision.run is not None:
            return file_of(decision.run.attempts[-1]).parent
        return folder_of_run(root, start.name, str(start.id), start.run)

    def _next_number(self, decision: Decision) -> int:
        """A preview keeps its file's number, even if it has turned out to be of another run."""
        if (run := decision.run) is None:
            return 1
        named_so = [each for each in self._others if each.start.first_attempt == run.first_attempt]
        return 1 + max(each.start.number or 0 for each in (*run.attempts, *named_so))

    def _opened(self, root: Path, start: ev.RunStart, file: AttemptFile | None) -> Opened:
        # Until it makes a step, the job treats an attempt that awaits one as a look at the run.
        own = Attempt(start, start.step, start.time, "finished" if start.awaits_step else None)
        Runs([*self._others, own])
        related = [*own.run.attempts[:-1], *(attempt for attempt, _ in own.run.ancestors())]
        folders = list(dict.fromkeys(file_of(each).parent for each in related if each is not own))
        past = None
        with contextlib.suppress(OSError, ValueError):  # views then say that their best is since the resume
            past = Folds(may_reread=False).past_of(own)
        if file is not None:
            file.figures_at_start = None if past is None else past.figures
        opened = Opened(start, past, root, file, folders)
        if start.awaits_step and (run := self._trained_namesake()) is not None:
            steps = range(_first_step_of(run) + 1, run.chain[-1].step + 1)
            last_recorded = next(each.step for each in reversed(run.chain) if each.has_steps)
            with contextlib.suppress(OSError, ValueError):
                figures = Folds().figures_of(run.chain[-1]).scores.figures
                opened.steps_made = StepsMade.of(steps, last_recorded, figures)
        del self._catalog, self._others, self._known  # a program may keep each of its runs
        return opened

    @staticmethod
    def _tell(decision: Decision, start: ev.RunStart) -> None:
        if decision.rivals is not None and start.task == "train":
            found = f"{decision.rivals} runs have" if decision.rivals else "no unfinished run has"
            warn(
                f"{start.name} starts from step {start.step} as a new run, because {found} its name and settings "
                "and may have come that far; to continue a run, pass its id as id= or EVENTBUS_ID (`eventbus runs` "
                "lists them)"
            )
        if decision.parents:
            ids = ", ".join(suffixed(run.id, run.first_attempt) for run in decision.parents)
            warn(
                f"{start.name} starts from step {start.step} as a new run with no parent, because several runs with "
                f"the id {start.id} have come that far; to name one, pass its own id: {ids}"
            )


def _first_step_of(run: RunRecord) -> int:
    return next(each.first_step for each in run.chain if each.first_step is not None)
