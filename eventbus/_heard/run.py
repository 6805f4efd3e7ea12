"""One run as a program's own logger has it. It begins at its first value, when its settings are likely to be known."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping
from typing import Any

from eventbus import events as ev
from eventbus._heard.session import HeardSession
from eventbus._run.options import RunOptions
from eventbus._run.status import DescribedError
from eventbus._support.config import plain_config
from eventbus._support.inherited import id_from_environment, inherited

_MOST_STEPS = 2**62


class HeardRun:
    session_type = HeardSession

    def __init__(self, source: str, options: RunOptions, began: float) -> None:
        """`source` names the logger. Values that come from it again after `finish` are the run's next attempt."""
        self.source = source
        self.options = dataclasses.replace(options, id=id_from_environment() or options.id or id_of(source))
        self.session: HeardSession | None = None
        self.has_begun = False
        self.start_fields: dict[str, Any] = {"time": began}
        self.origin_fields: dict[str, Any] = {"source": source}
        self.arguments: dict[str, Any] = {}
        """For its sessions."""
        self._stepless_attempts: list[dict[str, str]] = []
        """Its last session, if that made no step. Nothing else would join that to the training that follows."""
        self._has_given_steps = False
        self._names_at_step: set[str] = set()

    def begin(self) -> HeardSession:
        if self.session is None:
            arguments = {"follows": self._stepless_attempts, **self.arguments}
            self.session = self.session_type(self.options, self.start_fields, self.origin_fields, **arguments)
            if self.has_begun:
                self.session.go_on()
            self.has_begun = True
            self.start_fields.pop("time", None)
        return self.session

    def add(self, values: Mapping[str, float], step: int | None) -> None:
        session = self.begin()
        if step is not None:
            self._has_given_steps = True
        elif self._has_given_steps or self._names_at_step.isdisjoint(values):
            # Step 1 would say that the run begins afresh, which a value with no step does not show.
            step = session.step if self._has_given_steps or session.earlier_steps else max(1, session.step)
            self._names_at_step.update(values)
        else:  # a loop that gives no steps has come round again
            step, self._names_at_step = session.step + 1, set(values)
        session.record(values, step)

    def update_settings(self, settings: Mapping[str, Any]) -> None:
        known = plain_config(self.options.config)
        news = {name: value for name, value in plain_config(settings).items() if known.get(name, self) != value}
        if news:
            self.options = dataclasses.replace(self.options, config=known | news)
            if self.session is not None:
                self.session.update_config(news)

    def finish(self, status: ev.Status | None = None, error: BaseException | ev.ErrorInfo | None = None) -> None:
        session, self.session = self.session, None
        if session is not None:
            self._stepless_attempts = [] if session.step else [session.lineage]
            session.finish(status, DescribedError(error) if isinstance(error, ev.ErrorInfo) else error)


def id_of(source: str) -> str:
    """The same in every process of one job, so that all that log to one place find one run."""
    parent = inherited()
    return hashlib.sha256(ascii((parent and parent.attempt, source)).encode()).hexdigest()[:12]


def number_in(value: Any) -> float | None:
    """None for text, media and arrays. The logger has just read the value itself, so this waits for no device."""
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    except (TypeError, ValueError, RuntimeError):
        return None


def step_in(value: Any) -> int | None:
    """None if it cannot be one. A fraction is cut off, as TensorBoard does."""
    number = value if type(value) is int else number_in(value)
    if number is None or not -_MOST_STEPS < number < _MOST_STEPS:
        return None
    return max(0, int(number))
