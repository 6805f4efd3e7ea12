"""`eventbus replay` and `eventbus watch`."""

import contextlib
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from eventbus._bus.playback import Playback
from eventbus._bus.registry import Sinks, make_sinks
from eventbus._bus.sink import Sink
from eventbus._cli.files import no_events, progress
from eventbus._record.finding import Finder
from eventbus._record.follow_many import Followers
from eventbus._record.histories import Recording
from eventbus._view.format import one_line

_POLL_SECONDS = 0.5
_NO_END = "the file has no end for this run: it died, or is still going"


def _usable(sinks: Sinks) -> list[Sink]:
    """There is no training to protect here, so a sink that cannot work is an error."""
    made = make_sinks(sinks)
    for sink in made:
        sink.check_environment()
    return made


def replay(paths: Sequence[Path], sinks: Sinks) -> int:
    usable = _usable(sinks)
    has_display = any(sink.replaces_progress_bar for sink in usable)
    with contextlib.ExitStack() as stack:
        sources = [stack.enter_context(_rereadable(path)) for path in paths]
        finder = Finder(sources)
        on_progress = stack.enter_context(progress("replaying", sources, passes=2, shown=not has_display))
        recording = Recording(finder.files(), on_progress, skip=finder.skip)
        if not recording.attempts:
            raise no_events(paths)
        # The clock stands still, so that sinks see the recorded times alone.
        playback = stack.enter_context(Playback(usable, recording.paths, clock=lambda: 0.0))
        for path in recording.paths:
            for attempt, events in recording.events_in(path):
                playback.play(attempt, events)
            for attempt in list(playback.open):
                playback.end_without_word(attempt, _NO_END)
        playback.flush()
    return 0


@contextlib.contextmanager
def _rereadable(path: Path) -> Iterator[Path]:
    """A pipe, as in `replay <(zcat run.jsonl.gz)`, can be read only once."""
    if not path.is_fifo():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        with path.open("rb") as pipe, Path(folder, path.name).open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        yield Path(folder, path.name)


def watch(paths: Sequence[Path], sinks: Sinks, timeout: float, *, forever: bool) -> int:
    with Playback(_usable(sinks), paths, time.time) as playback:
        followers = Followers(Finder(paths, may_be_absent=True), playback, timeout, time.time)
        for path in (path for path in paths if not path.exists()):
            print(f"eventbus: waiting for {one_line(str(path))}", file=sys.stderr)
        with progress("catching up", paths, passes=2) as on_progress:
            followers.catch_up(on_progress)
        while True:
            followers.poll()
            playback.end_round()
            if not forever and (went_well := followers.outcome()) is not None:
                playback.flush()
                return 0 if went_well else 1
            time.sleep(_POLL_SECONDS)
