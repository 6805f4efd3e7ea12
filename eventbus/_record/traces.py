"""Finds a new attempt's run among what a sink has kept of earlier ones."""

from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import Path
from time import monotonic, sleep, time
from typing import NamedTuple

from eventbus import events as ev
from eventbus._record.liveness import may_be_going, process_lives
from eventbus._record.timing import HEARTBEAT_SECONDS
from eventbus._state.attempts import Attempt, Key
from eventbus._state.runs import Runs
from eventbus._support.warn import WarnOnce

SECONDS_FOR_A_SIGN = HEARTBEAT_SECONDS + 2

warn_of_guess = WarnOnce()
"""Shared, so that the user is warned once when several sinks make the same guess."""


class Trace(NamedTuple):
    """What a sink has kept of one attempt."""

    path: Path
    """The place of its run. Attempts with the same path are one run."""
    start: ev.RunStart
    """With the configuration as of its first step."""
    step: int
    """The furthest that it got."""
    time: float
    """Of its last sign of life. A sink should leave one at least every five seconds."""
    status: ev.Status | None
    """None if it has no end."""


def silent_after_waiting(attempt: Attempt, read_traces: Callable[[], Iterable[Trace]]) -> set[Key]:
    """The attempts on other hosts that this one could continue, that have no end, and that give no sign of life."""
    if not (attempt.may_continue and attempt.trains):
        return set()
    candidates = _runs_among(read_traces())[0].candidates_for(attempt)
    elsewhere = [
        each for run in candidates for each in run.attempts if may_be_going(each) and process_lives(each.start) is None
    ]
    silent = {each.key: each.time for each in elsewhere}
    # One that has been silent for that long already, as after a real requeue, costs no wait.
    deadline = monotonic() + min(SECONDS_FOR_A_SIGN, max(silent.values(), default=0.0) + SECONDS_FOR_A_SIGN - time())
    while silent and monotonic() < deadline:
        sleep(0.25)
        silent = {each.key: each.time for each in map(_attempt_of, read_traces()) if silent.get(each.key) == each.time}
    return set(silent)


def find_earlier(
    attempt: Attempt, read_traces: Callable[[], Iterable[Trace]], silent: Container[Key], recorded: Container[Key] = ()
) -> list[Trace]:
    """The traces of the run that an attempt continues. Those with the `recorded` keys are known to be of other runs."""
    if not attempt.may_continue and attempt.start.id is not None:
        return []
    runs, traces = _runs_among(each for each in read_traces() if _key_of(each) not in recorded)
    run = runs.add(attempt, lambda each: may_be_going(each) and each.key not in silent)
    return _home_last(traces[each] for each in run.attempts[:-1])


def traces_of(keys: Container[Key], traces: Iterable[Trace]) -> list[Trace]:
    """Of an attempt that has been kept twice, as by two replays, the later copy counts."""
    return _home_last({_key_of(each): each for each in traces if _key_of(each) in keys}.values())


def _home_last(traces: Iterable[Trace]) -> list[Trace]:
    return sorted(traces, key=lambda each: (each.start.task == "train", each.step > each.start.step))


def _runs_among(traces: Iterable[Trace]) -> tuple[Runs, Mapping[Attempt, Trace]]:
    found = {_attempt_of(each): each for each in sorted(traces, key=lambda each: each.start.time)}
    places: dict[Path, list[Attempt]] = {}
    for attempt, trace in found.items():
        places.setdefault(trace.path, []).append(attempt)
    runs = Runs(warn_of_guess)
    for attempts in places.values():
        runs.restore(attempts)
    return runs, found


def _attempt_of(trace: Trace) -> Attempt:
    return Attempt(trace.start, trace.step, trace.time, trace.status, has_steps=trace.step > trace.start.step)


def _key_of(trace: Trace) -> Key:
    return trace.start.run, trace.start.time
