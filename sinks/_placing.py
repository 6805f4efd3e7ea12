"""Helps a sink to decide where a run goes."""

from pathlib import Path

from eventbus import RunState
from eventbus import events as ev
from eventbus._view.paths import url_warning
from eventbus.extending import warn

_SECONDS_TO_SHOW_ITS_KIND = 60.0


def local_path(target: Path | str) -> Path:
    """Absolute, because the program may change directory later."""
    if warning := url_warning(target):
        warn(warning)
    return Path(target).expanduser().absolute()


def may_still_change_run(state: RunState) -> bool:
    """Whether the attempt's run is undecided. Before its first step, a resume may change settings or only evaluate."""
    start = state.start
    if start is None or state.end is not None or state.step > start.step:
        return False
    goes_on = bool(start.step or start.continues) or start.id not in (None, start.run)
    return goes_on and not (state.latest and state.elapsed > _SECONDS_TO_SHOW_ITS_KIND)


def start_of(state: RunState) -> ev.RunStart:
    """The attempt's `RunStart`, or a made-up one if that was lost."""
    return state.start or ev.RunStart(run=state.run, name=state.name, time=state.time - state.elapsed)
